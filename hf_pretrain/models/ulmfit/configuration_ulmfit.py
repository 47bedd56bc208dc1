"""ULMFiT's settings."""

from ...base.configuration_base import RecurrentConfig

_DROPOUT_PLACES = ("embedding", "input", "weight", "hidden", "output")


class UlmfitConfig(RecurrentConfig):
    """These are ULMFiT's settings. The defaults are the paper's.

    Attributes:
        hidden_size: Width of the embeddings and of the top layer, which the tied decoder makes equal.
        lstm_size: Cells in every layer but the top one.
        direction: `forward`, `backward`, or `both` for a classifier that averages one of each.
        embedding_dropout: Drops whole rows of the embedding matrix.
        input_dropout: On the embedded input, one mask per sequence.
        weight_dropout: On the hidden-to-hidden matrices, one mask per call.
        hidden_dropout: Between layers, one mask per sequence.
        output_dropout: Before the decoder, one mask per sequence. The classifier has `classifier_dropout` there.
        dropout_multiplier: Scales those five.
        activation_penalty: Weight of AR, the mean square of the top layer.
        temporal_penalty: Weight of TAR, the mean square of its change from word to word.
        bptt: Gradients go back at most this many words.
        max_pooled_tokens: The classifier reads all of a document, and pools the chunks within this many of its end.
        softmax_samples: Draws for the sampled training softmax; 0 trains with the full one.
        num_hidden_layers: The number of LSTM layers.
    """

    model_type = "ulmfit"
    keys_to_ignore_at_inference = ["cache"]

    vocab_size: int = 60000
    hidden_size: int = 400
    lstm_size: int = 1150
    num_hidden_layers: int = 3
    direction: str = "forward"
    embedding_dropout: float = 0.05
    input_dropout: float = 0.4
    weight_dropout: float = 0.5
    hidden_dropout: float = 0.3
    output_dropout: float = 0.4
    dropout_multiplier: float = 1.0
    activation_penalty: float = 2.0
    temporal_penalty: float = 1.0
    bptt: int = 70
    max_pooled_tokens: int = 1400
    softmax_samples: int = 0
    tie_word_embeddings: bool = True
    unk_token_id: int | None = 0
    pad_token_id: int | None = 1
    bos_token_id: int | None = 2

    classifier_pooling: str = "last+max+mean"
    classifier_norm: str = "batch"
    classifier_hidden_size: int = 50
    classifier_dropout: float = 0.4
    classifier_hidden_dropout: float = 0.1

    @property
    def layer_sizes(self) -> list[int]:
        inner_sizes = [self.lstm_size] * (self.num_hidden_layers - 1)
        return [self.hidden_size, *inner_sizes, self.hidden_size]

    @property
    def reads_backward(self) -> bool:
        return self.direction == "backward"

    def dropout(self, kind: str) -> float:
        """Return one of the five dropout probabilities, multiplier included."""
        return getattr(self, f"{kind}_dropout") * self.dropout_multiplier

    def check(self) -> None:
        super().check()
        self._check_choice("direction", "forward", "backward", "both")
        self._check_at_least(1, "lstm_size", "num_hidden_layers", "bptt")
        self._check_at_least(0, "softmax_samples", "dropout_multiplier")
        self._check_at_least(self.bptt, "max_pooled_tokens")
        if max(self.dropout(place) for place in _DROPOUT_PLACES) >= 1:
            raise ValueError(
                f"dropout_multiplier {self.dropout_multiplier} raises a dropout probability to 1 or more. Lower it."
            )
