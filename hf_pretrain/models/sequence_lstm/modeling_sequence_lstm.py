"""Semi-supervised sequence learning: Dai & Le 2015, https://arxiv.org/abs/1511.01432.

One LSTM is pre-trained to predict the next word (LM-LSTM) or to read x1..xn EOS and write x1..xn EOS again
(SA-LSTM), and then becomes a classifier. Cell clipping is optional, since the paper gives no bound.
"""

import warnings
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import CausalLMOutput

from ...base.arguments import as_arguments, check_own_labels, model_forward, require_ids
from ...base.heads import EncoderOutput, SequenceClassification, TokenClassification, task_layers
from ...base.language_modeling import RecurrentLanguageModel, WordPrediction, predict_words
from ...base.losses import IGNORED, step_share
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...base.recurrent_base import RecurrentEncoder
from ...layers.dropout import locked_dropout, word_dropout
from ...layers.recurrent import Lstm, ReadingOrder
from ...layers.softmax import WordSoftmax
from .configuration_sequence_lstm import SequenceLstmConfig


def label_gains(mask: Tensor) -> Tensor:
    """(batch, words) weights i / (m - 1) for a row's m real tokens, 1 if m is 1, and 0 on padding."""
    lengths = mask.sum(1, keepdim=True)
    return torch.where(lengths > 1, (mask.cumsum(1) - 1) / (lengths - 1).clamp(min=1), 1.0) * mask


class SequenceLstmPreTrainedModel(EncoderPreTrainedModel):
    config: SequenceLstmConfig
    _keys_to_ignore_on_load_unexpected = [r"^lm_head\."]

    def build_encoder(self) -> "SequenceLstmModel":
        return SequenceLstmModel(self.config)


class SequenceLstmModel(SequenceLstmPreTrainedModel, RecurrentEncoder):
    """An embedding matrix and a left-to-right LSTM."""

    def __init__(self, config: SequenceLstmConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        self.layers = nn.ModuleList(Lstm(*sizes, cell_clip=config.cell_clip) for sizes in pairwise(config.layer_sizes))
        self.post_init()

    def add_noise(self, inputs: Tensor, tokens: Tensor, layer: int) -> Tensor:
        if layer > 0:
            return inputs
        inputs = word_dropout(inputs, self.config.word_dropout, self.training)
        return locked_dropout(inputs, self.config.embedding_dropout, self.training)

    def read_truncated(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """Every layer's states, with no gradient crossing into each row's last `bptt` tokens from before them."""
        early = mask & (mask.cumsum(1) <= mask.sum(1, keepdim=True) - self.config.bptt)
        options = {"output_hidden_states": True, "return_dict": True, **as_arguments(tokens)}
        if not self.training or not early.any():
            return self(attention_mask=mask, **options).hidden_states
        start = self(attention_mask=early, use_cache=True, **options)
        end = self(attention_mask=mask & ~early, cache=start.cache.detach(), **options)
        pairs = zip(start.hidden_states, end.hidden_states, strict=True)
        return tuple(torch.where(early[..., None], *pair) for pair in pairs)

    def reconstruct(
        self, softmax: WordSoftmax, input_ids: Tensor, mask: Tensor, return_logits: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The autoencoder's mean loss over each row's n + 1 outputs, and their logits if they were computed."""
        end_mark, real = input_ids.new_full((len(mask), 1), self.config.eos_token_id), mask.new_ones(len(mask), 1)
        order = ReadingOrder(mask)
        words, lengths = order.arrange(input_ids), order.lengths[:, None]
        present = order.arrange(mask)
        # Padding in the middle of a row is skipped, so the mark follows each row's own last word.
        states = self.read_truncated(torch.cat([words, end_mark, words], 1), torch.cat([present, real, present], 1))
        targets = F.pad(words.masked_fill(~present, IGNORED), (0, 1), value=IGNORED).scatter(1, lengths, end_mark)
        return predict_words(softmax, states[-1][:, words.shape[1] :], targets, return_logits)


class SequenceLstmForCausalLM(SequenceLstmPreTrainedModel, RecurrentLanguageModel):
    """LM-LSTM."""


class SequenceLstmForPreTraining(SequenceLstmPreTrainedModel, WordPrediction):
    """SA-LSTM: the same LSTM encodes and decodes."""

    accepts_loss_kwargs = True

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        return_loss: bool = True,
        return_logits: bool = True,
        **kwargs: Any,
    ) -> CausalLMOutput:
        """`input_ids` (batch, words) -> `logits` (batch, words + 1, vocab_size) for x1..xn EOS, from position 0.

        `return_logits=False` lets training use the sampled softmax, which makes no logits.
        """
        mask = real_tokens(input_ids, attention_mask)
        check_own_labels(input_ids, mask, kwargs.get("labels"))
        loss, logits = self.model.reconstruct(self.lm_head, input_ids.long(), mask, return_logits)
        loss = step_share(loss, mask, kwargs.get("num_items_in_batch"))
        return CausalLMOutput(loss=loss, logits=logits)


class SequenceLstmForSequenceClassification(SequenceLstmPreTrainedModel, SequenceClassification):
    """A classifier on the last state, optionally with linear label gain or joint training."""

    def __init__(self, config: SequenceLstmConfig) -> None:
        super().__init__(config)
        if config.autoencoder_weight:
            self.lm_head = WordSoftmax(config.hidden_size, config.vocab_size, config.softmax_samples)
            self.post_init()

    def read(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> EncoderOutput:
        return EncoderOutput(self.model.read_truncated(tokens, mask), tokens, mask)

    def _step_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.config.is_regression:
            return (logits - labels.view_as(logits)).square().mean(1)
        if labels.numel() == len(logits) and self.config.num_labels > 1:
            return F.cross_entropy(logits, labels.flatten().long(), reduction="none")
        if self.config.is_multi_label:
            return F.binary_cross_entropy_with_logits(logits, labels.float().view_as(logits), reduction="none").mean(1)
        return F.cross_entropy(logits, labels, reduction="none")

    def task_loss(self, logits: Tensor, labels: Tensor, encoded: EncoderOutput) -> Tensor:
        loss = super().task_loss(logits, labels, encoded)  # This also settles `problem_type`.
        if not (self.training and self.config.label_gain):
            return loss
        mask, gains = encoded.pooled, label_gains(encoded.pooled)
        shares = (gains / gains.sum(1, keepdim=True).clamp(min=1))[mask]
        logits = self.classifier(torch.cat(task_layers(self.config, encoded.hidden_states), -1)[mask])
        return (self._step_losses(logits.float(), labels[mask.nonzero()[:, 0]]) * shares).sum() / len(labels)

    def extra_loss(self, encoded: EncoderOutput, mask: Tensor) -> Tensor | float:
        if not (weight := self.config.autoencoder_weight):
            return super().extra_loss(encoded, mask)
        autoencoding, _ = self.model.reconstruct(self.lm_head, require_ids(encoded.tokens, "autoencoder_weight"), mask)
        return weight * autoencoding + super().extra_loss(encoded, mask)

    def add_loss(self, loss: Tensor | None, logits: Tensor, extra: Tensor | float) -> tuple[Tensor | None, Tensor]:
        if loss is None and self.config.label_gain:
            warnings.warn(
                "label_gain has no effect: the loss is made outside the model, from its logits.", stacklevel=1
            )
        return super().add_loss(loss, logits, extra)


class SequenceLstmForTokenClassification(SequenceLstmPreTrainedModel, TokenClassification):
    """A BiLSTM tagger on the LSTM's states."""
