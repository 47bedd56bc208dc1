"""The settings of a sentence encoder from the Hub, and of this package's head on it."""

from dataclasses import field
from typing import Any

from ...base.configuration_base import EncoderConfig

SENTENCE_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


class SentenceEncoderConfig(EncoderConfig):
    """These are the settings of a sentence encoder. Poolings and dense layers have sentence-transformers' names.

    Attributes:
        encoder_config: The Transformer's own config, as a dict.
        window_size: The most tokens that it reads at once. A longer text is read in windows that overlap.
        frame: How many tokens the tokenizer puts before and after a text, and so around each window. Those before
            include any prompt.
        sentence_pooling: The poolings of a window's states, which are joined.
        unpooled_tokens: So many of a window's first tokens are left out of the pooling.
        dense_layers: The layers after the pooling. Each has `out_features`, `bias`, `activation`, `use_residual` and
            `normalizes_input`.
        reads_pairs: Each input is two texts, which `token_type_ids` tell apart. They are embedded one by one.
    """

    model_type = "sentence_encoder"

    encoder_config: dict[str, Any] = field(default_factory=lambda: {"model_type": "bert"})
    window_size: int = 512
    frame: list[int] = field(default_factory=lambda: [1, 1])
    sentence_pooling: list[str] = field(default_factory=lambda: ["mean"])
    unpooled_tokens: int = 0
    dense_layers: list[dict[str, Any]] = field(default_factory=list)
    reads_pairs: bool = False
    hidden_size: int = 768

    @property
    def embedding_sizes(self) -> list[int]:
        """Return the width of a text's vector after the pooling, and after each dense layer."""
        pooled_size = self.hidden_size * len(self.sentence_pooling)
        return [pooled_size, *(layer["out_features"] for layer in self.dense_layers)]

    def check(self) -> None:
        super().check()
        if not self.sentence_pooling or not set(self.sentence_pooling) <= set(SENTENCE_POOLINGS):
            raise ValueError(f"The pooling is {self.sentence_pooling}, and not of {', '.join(SENTENCE_POOLINGS)}.")
        for layer in self.dense_layers:
            if layer["activation"] not in ACTIVATIONS:
                raise ValueError(f"A dense layer has {layer['activation']}, and not one of {', '.join(ACTIVATIONS)}.")
        self._check_at_least(sum(self.frame) + 1, "window_size")
