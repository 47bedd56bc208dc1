"""ULMFiT: Howard & Ruder 2018, https://arxiv.org/abs/1801.06146, on the AWD-LSTM of Merity et al. 2017.

A tied-weight LSTM language model with five dropouts, whose encoder then classifies from [h_last; max H; mean H].
Departures: padding never enters the state or the pools, and windows have a fixed length. The sampled softmax and
`pool_all_layers` are options that the paper does not have.
"""

import copy
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from ...base.arguments import is_embedded
from ...base.heads import EncoderOutput, SequenceClassification, TokenClassification
from ...base.language_modeling import RecurrentLanguageModel
from ...base.modeling_base import EncoderPreTrainedModel
from ...base.recurrent_base import RecurrentEncoder
from ...layers.dropout import locked_dropout, row_dropout, word_dropout
from ...layers.recurrent import Lstm, ReadingOrder
from .configuration_ulmfit import UlmfitConfig


def _mean_square(states: Tensor, mask: Tensor) -> Tensor:
    return (states.float().square().mean(-1) * mask).sum() / mask.sum().clamp(min=1)


def _penalties(config: UlmfitConfig, activations: Tensor, raw: Tensor, mask: Tensor) -> Tensor | float:
    """AR on `activations` plus TAR on `raw`, over real tokens."""
    if not config.activation_penalty and not config.temporal_penalty:
        return 0.0
    temporal = _mean_square(raw[:, 1:] - raw[:, :-1], mask[:, 1:] & mask[:, :-1])
    return config.activation_penalty * _mean_square(activations, mask) + config.temporal_penalty * temporal


class UlmfitPreTrainedModel(EncoderPreTrainedModel):
    config: UlmfitConfig
    _keys_to_ignore_on_load_unexpected = [r"^lm_head\."]

    def build_encoder(self) -> "UlmfitModel":
        return UlmfitModel(self.config)


class UlmfitModel(UlmfitPreTrainedModel, RecurrentEncoder):
    """The AWD-LSTM."""

    def __init__(self, config: UlmfitConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Lstm(*sizes, config.dropout("weight")) for sizes in pairwise(config.layer_sizes))
        self.post_init()

    def add_noise(self, inputs: Tensor, tokens: Tensor, layer: int) -> Tensor:
        if layer > 0:
            return locked_dropout(inputs, self.config.dropout("hidden"), self.training)
        if is_embedded(tokens):  # Vectors have no rows, so each is dropped by itself.
            inputs = word_dropout(inputs, self.config.dropout("embedding"), self.training)
        else:
            inputs = row_dropout(
                inputs, tokens, self.config.vocab_size, self.config.dropout("embedding"), self.training
            )
        return locked_dropout(inputs, self.config.dropout("input"), self.training)


class UlmfitForCausalLM(UlmfitPreTrainedModel, RecurrentLanguageModel):
    """The language model of the first two stages."""

    def regularize(self, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | float]:
        dropped = locked_dropout(states, self.config.dropout("output"), self.training)
        return dropped, _penalties(self.config, dropped, states, mask)


class UlmfitForSequenceClassification(UlmfitPreTrainedModel, SequenceClassification):
    """Concat pooling with BPT3C. Its `hidden_states` are in reading order, with padding last."""

    def __init__(self, config: UlmfitConfig) -> None:
        super().__init__(config)
        self.backward_member = None
        if config.direction == "both":
            backward_config = copy.deepcopy(config)
            backward_config.direction = "backward"
            self.backward_member = UlmfitForSequenceClassification(backward_config)

    @classmethod
    def from_directions(cls, forward: Self, backward: Self) -> Self:
        """One model that averages the probabilities of a forward and a backward classifier with one vocabulary."""
        directions = (forward.config.direction, backward.config.direction)
        if directions != ("forward", "backward"):
            raise ValueError(f"An ensemble needs a forward and a backward classifier; these read {directions}.")
        # These matter only in training, or not at all.
        free = ("direction", "name_or_path", "version", "dropout", "multiplier", "penalty", "l2", "samples", "map")
        ours, theirs = forward.config.to_dict(), backward.config.to_dict()
        if unequal := [key for key in ours if ours[key] != theirs.get(key) and not key.endswith(free)]:
            raise ValueError(f"The two classifiers differ in {', '.join(unequal)}. Train both with the same settings.")
        config = copy.deepcopy(forward.config)
        config.direction = "both"
        ensemble = cls(config)
        ensemble.load_state_dict(forward.state_dict() | backward.state_dict(prefix="backward_member."))
        return ensemble.eval()

    def read(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> EncoderOutput:
        bptt, order = self.config.bptt, ReadingOrder(mask, reverse=self.config.reads_backward)
        tokens, lengths = order.arrange(tokens), order.lengths[:, None]
        positions = torch.arange(tokens.shape[1], device=mask.device)
        pooled = (positions < lengths) & (positions // bptt * bptt >= lengths - self.config.max_pooled_tokens)
        if not self.training or tokens.shape[1] <= bptt:
            return EncoderOutput(self.model.read(tokens)[0], tokens, pooled)
        chunks, cache = [], None
        for part, wanted in zip(tokens.split(bptt, 1), pooled.split(bptt, 1), strict=True):
            with torch.set_grad_enabled(torch.is_grad_enabled() and bool(wanted.any())):
                layers, cache = self.model.read(part, cache)
            chunks.append(layers)
            cache = cache.detach()
        return EncoderOutput(tuple(torch.cat(layer, 1) for layer in zip(*chunks, strict=True)), tokens, pooled)

    def extra_loss(self, encoded: EncoderOutput, mask: Tensor) -> Tensor | float:
        top, real = encoded.hidden_states[-1], torch.arange(mask.shape[1], device=mask.device) < mask.sum(1)[:, None]
        return _penalties(self.config, top, top, real) + super().extra_loss(encoded, mask)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """An ensemble's logits are the log of its members' mean probabilities, and its loss is their mean loss."""
        output = super().forward(
            input_ids, attention_mask, labels, inputs_embeds=inputs_embeds, return_dict=True, **kwargs
        )
        if self.backward_member is None:
            return output
        if inputs_embeds is not None:
            raise ValueError("An ensemble has two embedding matrices, so it cannot take `inputs_embeds`.")
        other = self.backward_member(input_ids, attention_mask, labels, return_dict=True)
        both = torch.stack([output.logits, other.logits])
        logits = (
            both.mean(0)
            if self.config.is_regression or self.config.is_multi_label
            else F.log_softmax(F.log_softmax(both, -1).logsumexp(0), -1)
        )
        loss = None if labels is None else (output.loss + other.loss) / 2
        return SequenceClassifierOutput(loss=loss, logits=logits, hidden_states=output.hidden_states)


class UlmfitForTokenClassification(UlmfitPreTrainedModel, TokenClassification):
    """A BiLSTM tagger on the AWD-LSTM's states."""
