"""Settings of LM-LSTM and SA-LSTM, which differ only in their pre-training head."""

from ...base.configuration_base import RecurrentConfig


class SequenceLstmConfig(RecurrentConfig):
    """These are the settings of LM-LSTM and SA-LSTM.

    The defaults are the paper's, or the authors' later code's where it is silent.

    Attributes:
        embedding_size: Width of the embedding matrix.
        hidden_size: Cells in each layer.
        cell_clip: Keep cells within plus or minus this. It needs a slow loop, and the paper gives no value.
        embedding_dropout: On the embedded input, one mask per sequence.
        word_dropout: Drops single occurrences of words.
        bptt: Gradients go back this many words from a sequence's end. The state is never cut.
        softmax_samples: Draws for the sampled training softmax; 0 trains with the full one.
        segment_length: The longest piece that the autoencoder was trained to reconstruct, and is scored on.
        label_gain: Train the classifier at every step i of m, with weight i / (m - 1).
        autoencoder_weight: Joint training: the classifier's loss gains this times the autoencoder's.
        num_hidden_layers: The number of LSTM layers.
    """

    model_type = "sequence_lstm"
    keys_to_ignore_at_inference = ["cache"]
    embedding_size_field = "embedding_size"

    embedding_size: int = 512
    hidden_size: int = 1024
    num_hidden_layers: int = 1
    eos_token_id: int = 2
    cell_clip: float | None = None
    embedding_dropout: float = 0.5
    word_dropout: float = 0.0
    bptt: int = 400
    softmax_samples: int = 1024
    segment_length: int = 400
    label_gain: bool = False
    autoencoder_weight: float = 0.0

    classifier_pooling: str = "last"
    classifier_hidden_size: int = 30
    classifier_hidden_dropout: float = 0.5

    @property
    def layer_sizes(self) -> list[int]:
        return [self.embedding_size] + [self.hidden_size] * self.num_hidden_layers

    def check(self) -> None:
        super().check()
        self._check_at_least(1, "embedding_size", "num_hidden_layers", "bptt")
        self._check_at_least(0, "softmax_samples", "autoencoder_weight")
        if self.label_gain and self.classifier_pooling != "last":
            raise ValueError("label_gain predicts from each step's state, so it needs classifier_pooling='last'.")
