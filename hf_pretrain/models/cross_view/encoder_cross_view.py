"""The encoder that every task shares: words and their characters, then two BiLSTM layers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import initialization as init
from transformers.utils import ModelOutput

from ...base.arguments import model_forward
from ...base.characters import CHARACTERS, framed
from ...base.heads import mean_word_vector
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...layers.character_cnn import CharacterCnn, distinct_rows
from ...layers.dropout import dropout, unknown_dropout
from ...layers.exporting import is_exporting
from ...layers.recurrent import BiLstm
from .configuration_cross_view import CrossViewConfig

_EMBEDDING_STD = 0.3


class Views(NamedTuple):
    """These are the states of one pass, each (batch, words, size), after dropout with the probability `noise`."""

    embedded: Tensor
    first: Tensor
    second: Tensor
    mask: Tensor
    noise: float
    mean_vector: Tensor | None = None  # (batch, size), for `pool_embeddings`.
    word_features: Tensor | None = None  # (batch, words, columns), for a tagger's sparse features.

    @property
    def full(self) -> Tensor:
        return torch.cat([self.first, self.second], -1)

    @property
    def directions(self) -> tuple[Tensor, ...]:
        """Return layer 1's forward and backward states. Layer 2 has seen the whole sentence, so it hides nothing."""
        return self.first.chunk(2, -1)


@dataclass
class CrossViewEncoderOutput(ModelOutput):
    """This is the encoder's output, whose `both_layers` is what the primary heads read."""

    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: None = None
    both_layers: Tensor | None = None


class CrossViewPreTrainedModel(EncoderPreTrainedModel):
    config: CrossViewConfig
    extra_inputs = ("char_ids",)
    _keys_to_ignore_on_load_unexpected = [r"^heads\."]

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=_EMBEDDING_STD)
        elif hasattr(module, "initial_values"):
            for name, value in module.initial_values().items():  # type: ignore[operator]
                init.copy_(module.get_parameter(name), value)
        else:
            super()._init_weights(module)


class CrossViewEncoder(CrossViewPreTrainedModel):
    def __init__(self, config: CrossViewConfig) -> None:
        super().__init__(config)
        input_size, first_size, second_size = config.layer_sizes
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        self.word_scale = nn.Parameter(torch.ones(()))
        # The CNN's output lies beside the word's vector, or else is added to it and has its size.
        spelling_size = (input_size - config.embedding_size) or input_size
        self.characters = CharacterCnn(CHARACTERS, config.character_size, config.filters, "relu", 0, spelling_size)
        self.boundaries = nn.Embedding(2, input_size)
        self.layers = nn.ModuleList(
            [BiLstm(input_size, config.lstm_size, config.projection_size), BiLstm(first_size, second_size // 2)]
        )
        self.post_init()

    def initial_values(self) -> dict[str, Tensor]:
        return {"word_scale": torch.ones(())}

    def spell(self, char_ids: Tensor | None, mask: Tensor) -> Tensor:
        """Return the CNN's (batch, words, size), from one run on each distinct word."""
        if char_ids is None:
            raise ValueError("This model reads `char_ids`. Pass everything that its tokenizer returns.")
        if is_exporting():
            return self.characters(char_ids.flatten(0, 1)).unflatten(0, mask.shape)
        width = self.config.max_characters
        # An empty word stands in for padding.
        blank = torch.tensor([framed([], width)], device=mask.device)
        spellings = torch.cat([blank, char_ids[mask].reshape(-1, width).long()])
        distinct, inverse = distinct_rows(spellings)
        rows = inverse[0].repeat(mask.shape).masked_scatter(mask, inverse[1:])
        return nn.functional.embedding(rows, self.characters(distinct))

    def read(self, input_ids: Tensor, spelt: Tensor, mask: Tensor, noise: float) -> Views:
        """Return the views of a batch, given the result of `spell` and the dropout probability `noise`."""
        config = self.config
        mean_vector = None
        if config.pool_embeddings:
            mean_vector = mean_word_vector(self.embeddings, input_ids, mask, config.unk_token_id)
        word_dropout = config.word_dropout if noise else 0.0
        input_ids = unknown_dropout(input_ids.long(), word_dropout, config.unk_token_id)
        word_vectors = dropout(self.word_scale * self.embeddings(input_ids), noise)
        spelt = dropout(spelt, noise)
        if config.combine == "add":
            embedded = word_vectors + spelt
        else:
            embedded = torch.cat([word_vectors, spelt], -1)
        # The LSTMs skip padding wherever it lies, so the boundary tokens can go at the two edges.
        start, end = self.boundaries.weight.expand(mask.shape[0], 2, -1).chunk(2, 1)
        bounded = nn.functional.pad(mask, (1, 1), value=True)
        first = dropout(self.layers[0](torch.cat([start, embedded, end], 1), bounded), noise)
        second = dropout(self.layers[1](first, bounded)[:, 1:-1], noise)
        return Views(embedded, first[:, 1:-1], second, mask, noise, mean_vector)

    def views(self, input_ids: Tensor, attention_mask: Tensor | None, char_ids: Tensor | None) -> Views:
        """Return the views of a batch, with the dropout of a labelled one."""
        mask = real_tokens(input_ids, attention_mask)
        noise = self.config.labelled_dropout if self.training else 0.0
        return self.read(input_ids, self.spell(char_ids, mask), mask, noise)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        char_ids: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CrossViewEncoderOutput:
        """Encode `input_ids` (batch, words) and `char_ids` (batch, words, characters) as (batch, words, hidden)."""
        views = self.views(input_ids, attention_mask, char_ids)
        return CrossViewEncoderOutput(
            last_hidden_state=views.second,
            hidden_states=(views.embedded, views.first, views.second) if output_hidden_states else None,
            both_layers=views.full,
        )
