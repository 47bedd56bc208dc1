"""The ways in which the head of one of transformers' own models can start."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ...base.losses import IGNORED
from ...data.examples import Example
from ...evaluation.inference import features_of, outputs_of
from ...tasks.regression import Regression
from ...tasks.tagging import Tagging
from ...training.heads.starts import HeadFacts, HeadStart
from .modeling_sentence import SentenceEncoderForSequenceClassification
from .pooling_pretrained import (
    head_features,
    output_layer,
    output_layer_input,
    set_pooling,
    start_at_class_means,
    start_at_ridge_fit,
)

_MOST_TEXTS = 3000
_TEXTS_FOR_CENTRE = 128

_MOST_TOKENS = 20_000
_TOKEN_STRENGTH = 30
_TOKEN_TOLERANCE = 1e-3
_OUTSIDE_WEIGHT = 0.3  # Of a token whose tag is `O`.
_BIAS_OF_UNSEEN_TAG = -10.0
_LEAST_LENGTH = 1e-6


def _pooled_features(model: PreTrainedModel, rows: list[Example], head: HeadFacts) -> tuple[Tensor, Tensor]:
    """Set the pooling layer, and return the features and the targets of a stratified sample of the rows."""
    from ...training.heads.ridge import stratified_rows  # scikit-learn is slow to import.

    sample, targets = stratified_rows(rows, model.config.num_labels, _MOST_TEXTS)
    with torch.autocast(model.device.type, torch.bfloat16, enabled=head.settings.arguments.get("bf16", False)):
        if isinstance(model, SentenceEncoderForSequenceClassification):
            model.centre_on(features_of(model, sample[:_TEXTS_FOR_CENTRE], model.embed))
        else:
            set_pooling(model, sample[:_TEXTS_FOR_CENTRE])
        features = head_features(model, sample)
    return features, torch.from_numpy(targets)


class PooledRidgeStart(HeadStart):
    name = "ridge regression on the mean of the encoder's states"
    is_linear_probe = False

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return head.mean_pooling and head.is_new and isinstance(head.task, Regression)

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        features, scores = _pooled_features(model, rows, self.head)
        start_at_ridge_fit(model, features, scores)


class ClassMeansStart(HeadStart):
    name = "the class means of the encoder's states"
    is_linear_probe = False

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return head.mean_pooling and head.is_new

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        features, targets = _pooled_features(model, rows, self.head)
        start_at_class_means(model, features, targets)


def _sample_of_tokens(rows: Sequence[Example]) -> list[Example]:
    """Return random rows that together have about `_MOST_TOKENS`."""
    sample = []
    n_tokens = 0
    for index in torch.randperm(len(rows)).tolist():
        if n_tokens >= _MOST_TOKENS:
            break
        sample.append(rows[index])
        n_tokens += len(rows[index]["labels"])
    return sample


def _tagged_states(model: PreTrainedModel, rows: list[Example]) -> tuple[Tensor, Tensor]:
    """Return the states, (tokens, hidden), and the labels of the tokens that have a label."""
    outputs = outputs_of(model, rows, partial(output_layer_input, model))
    states = torch.cat([padded[: len(row["labels"])] for row, padded in zip(rows, outputs, strict=True)])
    labels = torch.tensor([label for row in rows for label in row["labels"]])
    has_label = labels != IGNORED
    return states[has_label], labels[has_label]


class TokenLogisticStart(HeadStart):
    """This start is for a stock tagger, which from a random head learns in a short run only to say `O`."""

    name = "logistic regression on each token's state"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        is_new_stock_tagger = isinstance(head.task, Tagging) and head.is_new and head.new_crf is None
        return head.linear_probe and head.has_trained_encoder and is_new_stock_tagger

    @torch.no_grad()
    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from ...linear.logistic import fit_logistic  # scikit-learn is slow to import.

        states, labels = _tagged_states(model, _sample_of_tokens(rows))
        if len(labels.unique()) < 2:
            return
        centre = states.mean(0)
        scale = (states - centre).norm(dim=1).mean().clamp(min=_LEAST_LENGTH)
        is_outside = labels == model.config.label2id.get("O", IGNORED)
        token_weights = torch.where(is_outside, _OUTSIDE_WEIGHT, 1.0)
        fitted = fit_logistic((states - centre) / scale, labels, _TOKEN_STRENGTH, token_weights, _TOKEN_TOLERANCE)

        # The layer reads the states as they are, so the centre and the scale go into its weights.
        weight = torch.tensor(fitted.weight).float() / scale
        bias = torch.tensor(fitted.bias).float() - weight @ centre
        layer = output_layer(model)
        layer.weight.zero_()
        layer.bias.fill_(_BIAS_OF_UNSEEN_TAG)
        layer.weight[fitted.classes] = weight.to(layer.weight)
        layer.bias[fitted.classes] = bias.to(layer.bias)
