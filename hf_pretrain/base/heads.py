"""Task heads, written once for every encoder.

A method gets one by deriving from it and from its own base class. Its encoder returns `last_hidden_state` and
`hidden_states`, each (batch, words, size), with the sizes in `config.layer_sizes`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput, TokenClassifierOutput

from ..layers.exporting import stable_order
from ..layers.feature_table import SpellingEmbedding, with_neighbours
from ..layers.normalization import AnyBatchNorm, Cosine, Standardize
from ..layers.pooling import pool
from ..layers.recurrent import BiLstm
from ..layers.tag_output import TagOutput, Words
from .arguments import given_tokens, is_embedded, model_forward
from .configuration_base import EncoderConfig
from .losses import IGNORED, mean_cross_entropy, sequence_loss
from .modeling_base import EncoderPreTrainedModel, real_tokens

_NORMS = {"none": nn.Identity, "batch": AnyBatchNorm, "standardize": Standardize, "cosine": Cosine}


def task_layers(config: EncoderConfig, hidden_states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return hidden_states if config.pool_all_layers else hidden_states[-1:]


def _distinct_known_words(embeddings: nn.Embedding, tokens: Tensor, mask: Tensor, unknown: int | None) -> Tensor:
    """(batch, words): where each known word first occurs. Among vectors, equal ones are one word."""
    if is_embedded(tokens):
        kinds = tokens.detach().flatten(0, 1).unique(dim=0, return_inverse=True)[1].view_as(mask)
        known = mask if unknown is None else mask & (tokens != embeddings(kinds.new_tensor([unknown]))).any(-1)
    else:
        kinds, known = tokens, mask if unknown is None else mask & (tokens != unknown)
    order = stable_order(kinds := kinds.masked_fill(~known, -1))
    kinds = kinds.gather(1, order)
    is_first = kinds != F.pad(kinds, (1, 0), value=-1)[:, :-1]
    return torch.zeros_like(mask).scatter(1, order, is_first)


class EncoderOutput(NamedTuple):
    """An encoder's pass over a batch. The first three have their positions in the same order."""

    hidden_states: tuple[Tensor, ...]
    tokens: Tensor
    pooled: Tensor  # (batch, words): the positions to pool
    attentions: tuple[Tensor, ...] | None = None


class Classifier(nn.Module):
    """norm -> dropout -> [linear -> ReLU -> BatchNorm -> dropout ->] linear."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        size = config.task_size * len(config.classifier_pooling.split("+"))
        self.norm = _NORMS[config.classifier_norm](size)
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.hidden = nn.Sequential()
        if width := config.classifier_hidden_size:
            norm = AnyBatchNorm(width) if config.classifier_norm == "batch" else nn.Identity()
            self.hidden.extend([nn.Linear(size, width), nn.ReLU(), norm, nn.Dropout(config.classifier_hidden_dropout)])
        self.output = nn.Linear(width or size, config.num_labels)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(self.dropout(self.norm(features))))


def mean_word_vector(embeddings: nn.Embedding, tokens: Tensor, mask: Tensor, unknown: int | None) -> Tensor:
    """Of each text's distinct known words, each of length 1."""
    vectors = tokens
    if not is_embedded(tokens):
        mask = mask & (tokens < len(embeddings.weight))  # GPT's task tokens lie past its embedding matrix.
        vectors = embeddings(tokens.long() * mask)
    return pool(F.normalize(vectors, dim=-1), _distinct_known_words(embeddings, tokens, mask, unknown), "mean")


class VectorBag(nn.Module):
    """The classifier of `pool_embeddings`. On few labels it learns at once what an encoder takes many steps to."""

    def __init__(self, size: int, labels: int) -> None:
        super().__init__()
        self.norm, self.output = Cosine(size), nn.Linear(size, labels)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.norm(features))


class SequenceClassification(EncoderPreTrainedModel):
    """Pools the encoder's states and classifies them, with the loss that `config.problem_type` names."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.build_task_layers()
        self.classifier = Classifier(config)
        if config.pool_embeddings:
            self.bag = VectorBag(self.get_input_embeddings().embedding_dim, config.num_labels)
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier.output

    def bag_features(self, input_ids: Tensor, attention_mask: Tensor | None = None, **inputs: Tensor) -> Tensor:
        mask = real_tokens(input_ids, attention_mask)
        return mean_word_vector(self.get_input_embeddings(), input_ids, mask, self.config.unk_token_id)

    def classify(self, encoded: EncoderOutput, tokens: Tensor, mask: Tensor) -> Tensor:
        logits = self.classifier(self.pool(encoded))
        return logits + self.bag(self.bag_features(tokens, mask)) if self.config.pool_embeddings else logits

    def read(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> EncoderOutput:
        return EncoderOutput(self.encode(tokens, mask, **inputs), tokens, mask)

    def pool(self, encoded: EncoderOutput) -> Tensor:
        pools = []
        for kind in self.config.classifier_pooling.split("+"):
            for layer in task_layers(self.config, encoded.hidden_states):
                mask = encoded.pooled
                if kind == "mean" and self.config.distinct_words and layer is encoded.hidden_states[0]:
                    mask = _distinct_known_words(
                        self.get_input_embeddings(), encoded.tokens, mask, self.config.unk_token_id
                    )
                is_cosine = self.config.classifier_norm == "cosine"
                pools.append(pool(F.normalize(layer, dim=-1) if is_cosine else layer, mask, kind))
        return torch.cat(pools, -1)

    def features(self, input_ids: Tensor, attention_mask: Tensor | None = None, **inputs: Tensor) -> Tensor:
        """What the classifier sees: (batch, features)."""
        return self.pool(self.read(input_ids.long(), real_tokens(input_ids, attention_mask), **inputs))

    def task_loss(self, logits: Tensor, labels: Tensor, encoded: EncoderOutput) -> Tensor:
        return sequence_loss(self.config, logits, labels)

    def extra_loss(self, encoded: EncoderOutput, mask: Tensor) -> Tensor | float:
        """What the method adds to the task's loss in training."""
        l2 = self.config.classifier_l2
        return self.task_penalty() + (l2 and l2 / 2 * self.classifier.output.weight.square().sum())

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """`input_ids` (batch, words) and `labels` (batch,) -> `logits` (batch, num_labels)."""
        mask = real_tokens(tokens := given_tokens(input_ids, inputs_embeds), attention_mask)
        encoded = self.read(tokens, mask, **{name: kwargs[name] for name in self.extra_inputs})
        hidden_states, logits = encoded.hidden_states, self.classify(encoded, tokens, mask)
        loss = None if labels is None else self.task_loss(logits, labels, encoded)
        if self.training:
            loss, logits = self.add_loss(loss, logits, self.extra_loss(encoded, mask))
        return SequenceClassifierOutput(
            loss=loss, logits=logits, hidden_states=hidden_states if output_hidden_states else None
        )


def tag_output(config: EncoderConfig, names: Sequence[str], by_state: bool = False) -> TagOutput:
    return TagOutput(names, config.tagger_crf, by_state, config.tag_feature_count, config.tagger_miss_cost)


class TokenClassification(EncoderPreTrainedModel):
    """A BiLSTM over the encoder's states, so that every tag sees both sides, then a linear layer and any CRF."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.build_task_layers()
        width, size = config.tagger_hidden_size, config.task_size + config.tagger_spelling_size
        self.spelling = SpellingEmbedding(config.tagger_spelling_size) if config.tagger_spelling_size else None
        self.context = BiLstm(size, width) if width else None
        self.dropout = nn.Dropout(config.tagger_dropout)
        self.head_labels = config.head_label_names if config.tags_words else None
        output = tag_output(config, self.head_labels) if self.head_labels else None
        self.tagger = nn.Linear(
            (2 * width or size) * (2 * config.tagger_window + 1), output.size if output else config.num_labels
        )
        self.tag_output = output
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.tagger

    def word_states(self, hidden_states: tuple[Tensor, ...], mask: Tensor, words: Words | None) -> Tensor:
        """What the linear layer reads: (batch, words, size). Without `words`, each token is one."""
        states = torch.cat(task_layers(self.config, hidden_states), -1)
        if words is not None:
            spelt = [] if self.spelling is None else [self.spelling(words.features)]
            states, mask = torch.cat([words.mean(states), *spelt], -1), words.mask
        states = self.dropout(states)
        if self.context is not None:
            states = self.dropout(self.context(states, mask))
        radius = self.config.tagger_window
        return torch.cat(with_neighbours(states * mask[..., None], radius), -1) if radius else states

    def tag(
        self, hidden_states: tuple[Tensor, ...], mask: Tensor, labels: Tensor | None, word_features: Tensor | None
    ) -> tuple[Tensor | None, Tensor]:
        """The loss and the logits."""
        words = None if self.tag_output is None else Words(mask, word_features)
        logits = self.tagger(self.word_states(hidden_states, mask, words))
        if self.tag_output is None:
            loss = None if labels is None else mean_cross_entropy(logits, labels.masked_fill(~mask, IGNORED))
        else:
            loss, logits = self.tag_output(logits, words, labels)
        return self.add_loss(loss, logits, self.task_penalty()) if self.training else (loss, logits)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        word_features: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """`input_ids` and `labels` (batch, tokens) -> `logits` (batch, tokens, num_labels)."""
        mask = real_tokens(tokens := given_tokens(input_ids, inputs_embeds), attention_mask)
        hidden_states = self.encode(tokens, mask, **{name: kwargs[name] for name in self.extra_inputs})
        loss, logits = self.tag(hidden_states, mask, labels, word_features)
        return TokenClassifierOutput(loss, logits, hidden_states if output_hidden_states else None)
