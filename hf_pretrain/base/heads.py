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
    """Return the layers that a task head reads: all of them, or the top one."""
    if config.pool_all_layers:
        return hidden_states
    return hidden_states[-1:]


def _distinct_known_words(embeddings: nn.Embedding, tokens: Tensor, mask: Tensor, unknown: int | None) -> Tensor:
    """Return a mask (batch, words) of where each known word first occurs. Among vectors, equal ones are one word."""
    is_known = mask
    if is_embedded(tokens):
        _, word_ids = tokens.detach().flatten(0, 1).unique(dim=0, return_inverse=True)
        word_ids = word_ids.view_as(mask)
        if unknown is not None:
            unknown_vector = embeddings(word_ids.new_tensor([unknown]))
            is_known = mask & (tokens != unknown_vector).any(-1)
    else:
        word_ids = tokens
        if unknown is not None:
            is_known = mask & (tokens != unknown)
    word_ids = word_ids.masked_fill(~is_known, -1)
    order = stable_order(word_ids)
    sorted_ids = word_ids.gather(1, order)
    is_first = sorted_ids != F.pad(sorted_ids, (1, 0), value=-1)[:, :-1]
    return torch.zeros_like(mask).scatter(1, order, is_first)


class EncoderOutput(NamedTuple):
    """An encoder's pass over a batch. The first three fields have their positions in the same order."""

    hidden_states: tuple[Tensor, ...]
    tokens: Tensor
    pooled: Tensor  # (batch, words): the positions to pool
    attentions: tuple[Tensor, ...] | None = None


class Classifier(nn.Module):
    """The layers on the pooled features: norm -> dropout -> [linear -> ReLU -> BatchNorm -> dropout ->] linear."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        size = config.task_size * len(config.classifier_pooling.split("+"))
        self.norm = _NORMS[config.classifier_norm](size)
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.hidden = nn.Sequential()
        width = config.classifier_hidden_size
        if width:
            norm: nn.Module = nn.Identity()
            if config.classifier_norm == "batch":
                norm = AnyBatchNorm(width)
            self.hidden.extend([nn.Linear(size, width), nn.ReLU(), norm, nn.Dropout(config.classifier_hidden_dropout)])
        self.output = nn.Linear(width or size, config.num_labels)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(self.dropout(self.norm(features))))


def mean_word_vector(embeddings: nn.Embedding, tokens: Tensor, mask: Tensor, unknown: int | None) -> Tensor:
    """Return the mean (batch, size) of the vectors of each text's distinct known words, each scaled to length 1."""
    vectors = tokens
    if not is_embedded(tokens):
        mask = mask & (tokens < len(embeddings.weight))  # GPT's task tokens lie past its embedding matrix.
        vectors = embeddings(tokens.long() * mask)
    return pool(F.normalize(vectors, dim=-1), _distinct_known_words(embeddings, tokens, mask, unknown), "mean")


class VectorBag(nn.Module):
    """The classifier of `pool_embeddings`. On few labels it learns at once what an encoder takes many steps to."""

    def __init__(self, size: int, labels: int) -> None:
        super().__init__()
        self.norm = Cosine(size)
        self.output = nn.Linear(size, labels)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.norm(features))


class SequenceClassification(EncoderPreTrainedModel):
    """A head that pools the encoder's states and classifies them, with the loss that `config.problem_type` names."""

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
        """Return what the classifier of `pool_embeddings` sees: (batch, size)."""
        mask = real_tokens(input_ids, attention_mask)
        return mean_word_vector(self.get_input_embeddings(), input_ids, mask, self.config.unk_token_id)

    def classify(self, encoded: EncoderOutput, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return the logits (batch, num_labels)."""
        logits = self.classifier(self.pool(encoded))
        if self.config.pool_embeddings:
            logits = logits + self.bag(self.bag_features(tokens, mask))
        return logits

    def read(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> EncoderOutput:
        """Run the encoder, and mark the positions to pool."""
        return EncoderOutput(self.encode(tokens, mask, **inputs), tokens, mask)

    def pool(self, encoded: EncoderOutput) -> Tensor:
        """Return each pooling of each of the task's layers, side by side: (batch, features)."""
        config = self.config
        pools = []
        for pooling in config.classifier_pooling.split("+"):
            for layer in task_layers(config, encoded.hidden_states):
                mask = encoded.pooled
                if pooling == "mean" and config.distinct_words and layer is encoded.hidden_states[0]:
                    mask = _distinct_known_words(self.get_input_embeddings(), encoded.tokens, mask, config.unk_token_id)
                if config.classifier_norm == "cosine":
                    layer = F.normalize(layer, dim=-1)
                pools.append(pool(layer, mask, pooling))
        return torch.cat(pools, -1)

    def features(self, input_ids: Tensor, attention_mask: Tensor | None = None, **inputs: Tensor) -> Tensor:
        """Return what the classifier sees: (batch, features)."""
        return self.pool(self.read(input_ids.long(), real_tokens(input_ids, attention_mask), **inputs))

    def task_loss(self, logits: Tensor, labels: Tensor, encoded: EncoderOutput) -> Tensor:
        return sequence_loss(self.config, logits, labels)

    def extra_loss(self, encoded: EncoderOutput, mask: Tensor) -> Tensor | float:
        """Return what the method adds to the task's loss in training."""
        penalty = self.task_penalty()
        l2 = self.config.classifier_l2
        if l2:
            penalty = penalty + l2 / 2 * self.classifier.output.weight.square().sum()
        return penalty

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
        """Return `logits` (batch, num_labels) for `input_ids` (batch, words), and a loss given `labels` (batch,)."""
        tokens = given_tokens(input_ids, inputs_embeds)
        mask = real_tokens(tokens, attention_mask)
        extra_inputs = {name: kwargs[name] for name in self.extra_inputs}
        encoded = self.read(tokens, mask, **extra_inputs)
        logits = self.classify(encoded, tokens, mask)
        loss = None
        if labels is not None:
            loss = self.task_loss(logits, labels, encoded)
        if self.training:
            loss, logits = self.add_loss(loss, logits, self.extra_loss(encoded, mask))
        return SequenceClassifierOutput(
            loss=loss, logits=logits, hidden_states=encoded.hidden_states if output_hidden_states else None
        )


def tag_output(config: EncoderConfig, names: Sequence[str], by_state: bool = False) -> TagOutput:
    """Return the layer that scores and decodes whole sequences of the tags called `names`."""
    return TagOutput(names, config.tagger_crf, by_state, config.tag_feature_count, config.tagger_miss_cost)


class TokenClassification(EncoderPreTrainedModel):
    """A BiLSTM over the encoder's states, so that every tag sees both sides, then a linear layer and any CRF."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.build_task_layers()
        size = config.task_size + config.tagger_spelling_size
        self.spelling = None
        if config.tagger_spelling_size:
            self.spelling = SpellingEmbedding(config.tagger_spelling_size)
        self.context = None
        if config.tagger_hidden_size:
            self.context = BiLstm(size, config.tagger_hidden_size)
            size = 2 * config.tagger_hidden_size
        self.dropout = nn.Dropout(config.tagger_dropout)
        self.head_labels = config.head_label_names if config.tags_words else None
        output = None
        n_scores = config.num_labels
        if self.head_labels:
            output = tag_output(config, self.head_labels)
            n_scores = output.size
        words_in_window = 2 * config.tagger_window + 1
        self.tagger = nn.Linear(size * words_in_window, n_scores)
        self.tag_output = output
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.tagger

    def word_states(self, hidden_states: tuple[Tensor, ...], mask: Tensor, words: Words | None) -> Tensor:
        """Return what the linear layer reads: (batch, words, size). Without `words`, each token is one."""
        states = torch.cat(task_layers(self.config, hidden_states), -1)
        if words is not None:
            spellings = []
            if self.spelling is not None:
                spellings.append(self.spelling(words.features))
            states = torch.cat([words.mean(states), *spellings], -1)
            mask = words.mask
        states = self.dropout(states)
        if self.context is not None:
            states = self.dropout(self.context(states, mask))
        if self.config.tagger_window:
            states = torch.cat(with_neighbours(states * mask[..., None], self.config.tagger_window), -1)
        return states

    def tag(
        self, hidden_states: tuple[Tensor, ...], mask: Tensor, labels: Tensor | None, word_features: Tensor | None
    ) -> tuple[Tensor | None, Tensor]:
        """Return the loss, if there are labels, and the logits (batch, tokens, num_labels)."""
        loss = None
        if self.tag_output is None:
            logits = self.tagger(self.word_states(hidden_states, mask, None))
            if labels is not None:
                loss = mean_cross_entropy(logits, labels.masked_fill(~mask, IGNORED))
        else:
            words = Words(mask, word_features)
            scores = self.tagger(self.word_states(hidden_states, mask, words))
            loss, logits = self.tag_output(scores, words, labels)
        if self.training:
            return self.add_loss(loss, logits, self.task_penalty())
        return loss, logits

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
        """Return `logits` (batch, tokens, num_labels) for `input_ids` and any `labels`, both (batch, tokens)."""
        tokens = given_tokens(input_ids, inputs_embeds)
        mask = real_tokens(tokens, attention_mask)
        extra_inputs = {name: kwargs[name] for name in self.extra_inputs}
        hidden_states = self.encode(tokens, mask, **extra_inputs)
        loss, logits = self.tag(hidden_states, mask, labels, word_features)
        return TokenClassifierOutput(loss, logits, hidden_states if output_hidden_states else None)
