"""The settings of a tagger that puts this package's head on an encoder from the Hub."""

from dataclasses import field
from typing import Any

from ...base.configuration_base import EncoderConfig


class PretrainedTaggerConfig(EncoderConfig):
    """These are the settings of a tagger with this package's head on an encoder from the Hub.

    Attributes:
        encoder_config: The encoder's own config, as a dict.
        encoder_layers: Which of its `hidden_states` the head reads.
        window_size: The most tokens that the encoder reads at once. A longer input is read in windows that overlap.
        frame: How many special tokens the tokenizer puts before and after a text, and so around each window.
    """

    model_type = "pretrained_tagger"

    encoder_config: dict[str, Any] = field(default_factory=lambda: {"model_type": "bert"})
    encoder_layers: list[int] = field(default_factory=lambda: [-1])
    window_size: int = 128
    frame: list[int] = field(default_factory=lambda: [1, 1])
    hidden_size: int = 768
    pool_all_layers: bool = True
    tagger_hidden_size: int = 0
    tagger_dropout: float = 0.1
    tagger_crf: bool = True

    @property
    def layer_sizes(self) -> list[int]:
        return [self.hidden_size] * len(self.encoder_layers)
