"""ELMo's settings."""

from dataclasses import field

from ...base.configuration_base import EncoderConfig

_ELMO_FILTERS = ((1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024))


class ElmoConfig(EncoderConfig):
    """These are ELMo's settings. The defaults are the paper's.

    Attributes:
        vocab_size: The words that the softmax predicts, or that a task model has embeddings for. Any word can be read.
        hidden_size: Width of each layer's vectors, both directions together: twice the LSTM's projection.
        lstm_size: Cells in each layer and direction.
        max_characters: Ids per word. A word's UTF-8 is cut to two bytes fewer.
        filters: A [width, count] for each convolution over characters.
        skip_connections: Layers after the first add their input to their output.
        lm_dropout: On each LSTM's input and before the softmax.
        softmax_samples: Draws for the sampled training softmax; 0 trains with the full one.
        segment_length: Pre-training cut its texts into pieces of at most this many words, and so does `evaluate`.
        has_softmax: False for imported weights, which come without one, until they are trained further.
        warm_start: Begin each sentence from the fixed state saved in the model, instead of from zeros. Pre-training
            then carries state from batch to batch, as the authors did, and saves the mean state at its end.
        word_embedding_size: Task models: width of their own embedding matrix.
        word_dropout: Task models: the chance that the embedding matrix sees a word as unknown, which trains that row.
        task_hidden_size: Task models: cells per direction in their BiLSTM.
        task_dropout: Task models: on that BiLSTM's inputs.
        mix_inputs: Task models: join a learned mix of the layers to the BiLSTM's inputs.
        mix_outputs: Task models: join a second mix to the BiLSTM's outputs.
        mix_normalize: Normalise each layer before mixing.
        mix_penalty: The training loss gains this times the squared norm of the mixing weights.
        freeze_bilm: Task models leave the biLM as it is, and run it only once for each training sentence.
        cache_megabytes: The most memory for those results.
        num_hidden_layers: The number of LSTM layers in each direction.
        character_size: The width of a character's vector.
        activation: `relu` or `tanh`, after the convolutions.
        highways: The number of highway layers after the convolutions.
        cell_clip: Keep the LSTMs' cells within plus or minus this.
        projection_clip: Keep the LSTMs' outputs within plus or minus this.
    """

    model_type = "elmo"
    keys_to_ignore_at_inference = ["cache"]
    embedding_size_field = "word_embedding_size"

    hidden_size: int = 1024
    lstm_size: int = 4096
    num_hidden_layers: int = 2
    bos_token_id: int = 2
    eos_token_id: int = 3
    max_characters: int = 50
    character_size: int = 16
    filters: list[list[int]] = field(default_factory=lambda: [list(pair) for pair in _ELMO_FILTERS])
    activation: str = "relu"
    highways: int = 2
    cell_clip: float | None = 3.0
    projection_clip: float | None = 3.0
    skip_connections: bool = True
    lm_dropout: float = 0.1
    softmax_samples: int = 8192
    segment_length: int = 100
    has_softmax: bool = True
    warm_start: bool = False

    word_embedding_size: int = 50
    word_dropout: float = 0.1
    task_hidden_size: int = 200
    task_dropout: float = 0.5
    mix_inputs: bool = True
    mix_outputs: bool = False
    mix_normalize: bool = False
    mix_penalty: float = 0.001
    freeze_bilm: bool = True
    cache_megabytes: int = 4096
    tagger_hidden_size: int = 0
    classifier_pooling: str = "max+mean"

    @property
    def layer_sizes(self) -> list[int]:
        return [self.hidden_size] * (self.num_hidden_layers + 1)

    @property
    def task_size(self) -> int:
        """Return the width of the states that a task's head reads."""
        size = 2 * self.task_hidden_size
        if self.mix_outputs:
            size += self.hidden_size
        return size

    def check(self) -> None:
        super().check()
        self._check_choice("activation", "relu", "tanh")
        self._check_at_least(
            1, "lstm_size", "num_hidden_layers", "character_size", "word_embedding_size", "task_hidden_size"
        )
        self._check_at_least(0, "highways", "softmax_samples", "mix_penalty")
        if self.hidden_size % 2:
            raise ValueError(
                f"hidden_size is {self.hidden_size}; it is split between two directions, so it must be even."
            )
        self._check_filters()
