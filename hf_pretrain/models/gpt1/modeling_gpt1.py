"""GPT-1: Radford et al. 2018, "Improving Language Understanding by Generative Pre-Training".

A Transformer decoder is pre-trained to predict each next token. A task is then written as one sequence,
`<start> a <delimiter> b <extract>`, and learnt from the last state with L = L_task + lambda * L_lm.

Departures, shared with transformers: dropout falls on the embedded tokens and not on the embedding matrix, and the
softmax does not hold the position rows.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, DynamicCache
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast, TokenClassifierOutput
from transformers.utils import ModelOutput

from ...base.arguments import as_arguments, given_tokens, is_embedded, model_forward, require_ids
from ...base.heads import EncoderOutput, SequenceClassification, TokenClassification
from ...base.language_modeling import CausalLanguageModel, kept_positions
from ...base.losses import IGNORED, mean_cross_entropy, sequence_loss, step_share
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...layers.dropout import locked_dropout
from ...layers.exporting import is_exporting
from ...layers.linear import Linear, linear
from ...layers.pooling import pool
from ...layers.softmax import inclusion_probabilities, sampled_losses, zipf_shares
from .blocks_gpt1 import Gpt1Block, visible_keys
from .configuration_gpt1 import TASK_TOKENS, Gpt1Config

# Large, so that the column of the embeddings which it multiplies can stay small.
_BIAS_FEATURE = 20


@dataclass
class Gpt1TaskOutput(ModelOutput):
    """`loss` is `task_loss` plus `lm_loss_weight` times `lm_loss`, which is left out if that weight is 0."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    task_loss: Tensor | None = None
    lm_loss: Tensor | None = None
    attentions: tuple[Tensor, ...] | None = None


class Gpt1PreTrainedModel(EncoderPreTrainedModel):
    config: Gpt1Config
    _supports_sdpa = True
    _no_split_modules = ["Gpt1Block"]

    def build_encoder(self) -> "Gpt1Model":
        return Gpt1Model(self.config)

    def decode(self, tokens: Tensor, mask: Tensor, **options: Any) -> EncoderOutput:
        """For a task's head."""
        output = self.model(
            attention_mask=mask, output_hidden_states=True, return_dict=True, **as_arguments(tokens), **options
        )
        return EncoderOutput(output.hidden_states, tokens, mask, output.attentions)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            # GPT-2's last states are so large that a new head of the usual size would start far from even odds.
            is_large_input = self.config.pre_norm and type(module) is nn.Linear
            init.normal_(module.weight, std=self.config.initializer_range / (20 if is_large_input else 1))
            if isinstance(module, nn.Linear) and module.bias is not None:
                init.zeros_(module.bias)
        else:
            super()._init_weights(module)


class Gpt1Model(Gpt1PreTrainedModel):
    """The decoder without a head."""

    def __init__(self, config: Gpt1Config) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        # Apart, so that a language model's logits cover its own vocabulary alone.
        self.task_embeddings = nn.Embedding(len(TASK_TOKENS), config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.dropout = nn.Dropout(config.embedding_dropout)
        self.layers = nn.ModuleList(Gpt1Block(config, index) for index in range(config.num_hidden_layers))
        self.final_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if config.pre_norm else nn.Identity()
        self.post_init()

    def embed(self, ids: Tensor) -> Tensor:
        rows = ids - self.config.first_task_token
        is_task = (rows >= 0) & (rows < len(TASK_TOKENS))
        return torch.where(is_task[..., None], self.task_embeddings(rows * is_task), self.embeddings(ids * ~is_task))

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`input_ids` (batch, tokens) -> `last_hidden_state` (batch, tokens, hidden_size).

        By default positions count real tokens only, so padding on either side changes nothing. With a `cache`,
        `attention_mask` covers the cached tokens too.
        """
        if use_cache and cache is None:
            cache = DynamicCache()
        tokens = given_tokens(input_ids, inputs_embeds)
        (rows, new), seen = tokens.shape[:2], cache.get_seq_length() if cache is not None else 0
        mask = (tokens.new_ones(rows, seen + new) if attention_mask is None else attention_mask).bool()
        limit = self.config.max_position_embeddings
        if not is_exporting() and mask.shape[1] > limit and (longest := int(mask.sum(1).max())) > limit:
            raise ValueError(
                f"A text has {longest} tokens and this model reads at most {limit}. "
                "Tokenize with truncation=True, or generate fewer tokens."
            )
        positions = (mask.long().cumsum(1)[:, seen:] - 1).clamp(min=0) if position_ids is None else position_ids
        layers = [self.dropout((tokens if is_embedded(tokens) else self.embed(tokens)) + self.positions(positions))]
        visible, attentions = visible_keys(mask, new), []
        for block in self.layers:
            states, weights = block(layers[-1], visible, bool(output_attentions), cache=cache)
            layers = [*(layers if output_hidden_states else ()), states]
            attentions.append(weights)
        layers[-1] = self.final_norm(layers[-1])
        return BaseModelOutputWithPast(
            last_hidden_state=layers[-1],
            cache=cache,
            hidden_states=tuple(layers) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
        )


def _next_tokens(ids: Tensor, mask: Tensor) -> Tensor:
    return F.pad(ids.masked_fill(~mask, IGNORED), (-1, 1), value=IGNORED).masked_fill(~mask, IGNORED)


class Gpt1ForCausalLM(Gpt1PreTrainedModel, CausalLanguageModel):
    """Predicts each next token with the matrix of the embeddings."""

    _tied_weights_keys = {"lm_head.weight": "model.embeddings.weight"}

    def __init__(self, config: Gpt1Config) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.lm_head = Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @torch.no_grad()
    def observe_counts(self, counts: Tensor) -> None:
        """With `unigram_start`, one constant feature of the last states acts as the bias that the softmax lacks.

        The model otherwise learns the frequencies by making all its states alike, and takes long to recover.
        """
        top = f"layers.{self.config.num_hidden_layers - 1}.feed_forward_norm"
        norm: Any = self.model.get_submodule("final_norm" if self.config.pre_norm else top)
        if self.config.unigram_start and not norm.bias.any():
            log_counts = torch.log(counts[: self.config.vocab_size] + 1.0)
            self.lm_head.weight[:, 0] = (log_counts - log_counts.mean()) / _BIAS_FEATURE
            norm.weight[0], norm.bias[0] = 0, _BIAS_FEATURE

    @model_forward("shift_labels")
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        targets: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        return_logits: bool = True,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """`input_ids` (batch, tokens) -> `logits` (batch, tokens, vocab_size).

        `labels` are shifted here, as usual. `shift_labels`, or `targets`, are not, so a window of a stream can score
        its last position. `return_logits=False` lets training use the sampled softmax, which makes no logits.
        """
        options = {"inputs_embeds": inputs_embeds, "position_ids": position_ids, "output_attentions": output_attentions}
        decoded = self.model(
            input_ids, attention_mask, cache, use_cache, output_hidden_states, return_dict=True, **options
        )
        states, samples = decoded.last_hidden_state, self.config.softmax_samples
        if kwargs.get("shift_labels") is not None:
            targets = kwargs["shift_labels"]
        elif labels is not None:
            targets = _next_tokens(labels, real_tokens(states, attention_mask))
        if targets is None:
            loss, logits = None, self.lm_head(states[:, kept_positions(logits_to_keep)])
        elif self.training and 0 < samples < len(matrix := self.lm_head.weight) and not return_logits:
            # BPE numbers its tokens as it merges them, so roughly by frequency.
            inclusion, scored = (
                inclusion_probabilities(zipf_shares(len(matrix), matrix.device), samples),
                targets != IGNORED,
            )
            losses = sampled_losses(states[scored], targets[scored], inclusion, lambda ids: matrix.index_select(0, ids))
            loss, logits = losses.sum() / max(len(losses), 1), None
        else:
            logits = self.lm_head(states)
            loss = mean_cross_entropy(logits, targets)
        if targets is not None and loss is not None:
            loss = step_share(loss, targets != IGNORED, kwargs.get("num_items_in_batch"))
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            cache=decoded.cache,
            hidden_states=decoded.hidden_states,
            attentions=decoded.attentions,
        )


class Gpt1TaskModel(Gpt1PreTrainedModel):
    """Adds the auxiliary loss to a task's."""

    def lm_loss(self, states: Tensor, input_ids: Tensor, mask: Tensor) -> Tensor:
        """The mean over sequences of each one's mean. The task tokens are predicted too."""
        targets = _next_tokens(input_ids, mask)
        scored = targets != IGNORED
        states, targets = states[scored], targets[scored]
        matrix, first, samples = self.model.embeddings.weight, self.config.first_task_token, self.config.softmax_samples
        if self.training and 0 < samples < len(matrix):
            inclusion = inclusion_probabilities(zipf_shares(self.config.token_count, matrix.device), samples)
            inclusion[first : first + len(TASK_TOKENS)] = 1
            losses = sampled_losses(states, targets, inclusion, self.model.embed)
        else:
            words, tasks = linear(states, matrix), linear(states, self.model.task_embeddings.weight)
            logits = torch.cat([words[:, :first], tasks, words[:, first + len(TASK_TOKENS) :]], 1)
            losses = F.cross_entropy(logits.float(), targets, reduction="none")
        counts = scored.sum(1)
        return (losses / counts.repeat_interleave(counts)).sum() / len(counts)

    def task_output(
        self, logits: Tensor, task_loss: Tensor | None, encoded: EncoderOutput, keep: bool | None
    ) -> Gpt1TaskOutput:
        loss, lm_loss, weight = task_loss, None, self.config.lm_loss_weight
        if weight and (task_loss is not None or self.training):
            input_ids = require_ids(encoded.tokens, "The auxiliary loss (lm_loss_weight)")
            lm_loss = self.lm_loss(encoded.hidden_states[-1], input_ids, encoded.pooled)
            loss, logits = self.add_loss(task_loss, logits, weight * lm_loss)
        hidden_states = encoded.hidden_states if keep else None
        return Gpt1TaskOutput(
            loss=loss,
            logits=logits,
            hidden_states=hidden_states,
            task_loss=task_loss,
            lm_loss=lm_loss,
            attentions=encoded.attentions,
        )


class Gpt1ForSequenceClassification(Gpt1TaskModel, SequenceClassification):
    """Classification, entailment and, with `symmetric`, similarity. With one label it predicts a score."""

    def _swapped(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        """start a delimiter b extract -> start b delimiter a extract."""
        is_delimiter = (input_ids == self.config.first_task_token + 1) & mask
        if not is_exporting() and not (is_delimiter.sum(1) == 1).all():
            raise ValueError("A similarity model reads pairs of texts. Call the tokenizer with both.")
        start, delimiter = mask.int().argmax(1, keepdim=True), is_delimiter.int().argmax(1, keepdim=True)
        extract = start + mask.sum(1, keepdim=True) - 1
        old = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        new = torch.where((old > start) & (old < delimiter), old + extract - delimiter, old)
        new = torch.where((old > delimiter) & (old < extract), old - delimiter + start, new)
        return input_ids.scatter(1, torch.where(is_delimiter, start + extract - delimiter, new), input_ids)

    def read(self, tokens: Tensor, mask: Tensor, **options: Any) -> EncoderOutput:
        if self.config.symmetric:
            if options.get("position_ids") is not None:
                raise ValueError("A symmetric model reads each pair in both orders, so it cannot take `position_ids`.")
            tokens, mask = torch.cat([tokens, self._swapped(require_ids(tokens, "symmetric"), mask)]), mask.repeat(2, 1)
        return self.decode(tokens, mask, **options)

    def pool(self, encoded: EncoderOutput) -> Tensor:
        pooled = super().pool(encoded)
        return pooled.unflatten(0, (2, -1)).sum(0) if self.config.symmetric else pooled

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> Gpt1TaskOutput:
        """`input_ids` (batch, tokens) and `labels` (batch,) -> `logits` (batch, num_labels), from the last token."""
        config, tokens = self.config, given_tokens(input_ids, inputs_embeds)
        mask = real_tokens(tokens, attention_mask)
        encoded = self.read(tokens, mask, position_ids=position_ids, output_attentions=output_attentions)
        logits, scale = self.classify(encoded, tokens, mask).float(), 1.0
        if config.num_labels == 1:
            logits, scale = config.score_mean + config.score_scale * logits, config.score_scale
        loss = None if labels is None else sequence_loss(config, logits, labels) / scale**2
        if self.training:
            loss, logits = self.add_loss(loss, logits, self.extra_loss(encoded, encoded.pooled))
        return self.task_output(logits, loss, encoded, output_hidden_states)


class Gpt1ForMultipleChoice(Gpt1TaskModel):
    """Scores each `<start> context <delimiter> choice <extract>` on its own."""

    def __init__(self, config: Gpt1Config) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        # A bias would cancel in the softmax over the choices.
        self.scorer = nn.Linear(config.hidden_size, 1, bias=False)
        self.post_init()

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> Gpt1TaskOutput:
        """`input_ids` (batch, choices, tokens) and `labels` (batch,) -> `logits` (batch, choices)."""
        tokens = given_tokens(input_ids, inputs_embeds)
        mask = real_tokens(tokens.flatten(0, 1), None if attention_mask is None else attention_mask.flatten(0, 1))
        positions = None if position_ids is None else position_ids.flatten(0, -2)
        encoded = self.decode(tokens.flatten(0, 1), mask, position_ids=positions, output_attentions=output_attentions)
        states = pool(encoded.hidden_states[-1], mask, "last").unflatten(0, tokens.shape[:2])
        # One dropout mask for all the choices of a question.
        logits = self.scorer(locked_dropout(states, self.config.classifier_dropout, self.training)).squeeze(2)
        loss = None if labels is None else mean_cross_entropy(logits, labels)
        return self.task_output(logits, loss, encoded, output_hidden_states)


class Gpt1ForTokenClassification(Gpt1PreTrainedModel, TokenClassification):
    """A tagger on the decoder's states. The paper has none."""

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        word_features: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        mask = real_tokens(tokens := given_tokens(input_ids, inputs_embeds), attention_mask)
        encoded = self.decode(tokens, mask, position_ids=position_ids, output_attentions=output_attentions)
        loss, logits = self.tag(encoded.hidden_states, mask, labels, word_features)
        hidden_states = encoded.hidden_states if output_hidden_states else None
        return TokenClassifierOutput(loss, logits, hidden_states, encoded.attentions)
