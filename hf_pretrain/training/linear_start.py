"""Starts a classifier from linear fits on what it has before any fine-tuning: its states, word vectors and n-grams."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel, TokenizersBackend

from ..base.heads import SequenceClassification
from ..data.copies import groups_of_rows
from ..data.examples import Example
from ..evaluation.inference import features_of
from ..linear.calibration import Calibration
from ..linear.ngrams import ngram_view
from ..linear.ridge import Array, Head, LinearTask, View, stratified_order

_LEAST_SPREAD = 0.02  # Of the features, relative to their mean.


def targets_of(rows: Sequence[Example], labels: int) -> Array:
    """(rows, labels), from each row's class, set of labels, probabilities or score."""
    values = np.array([row["labels"] for row in rows])
    if labels == 1:
        return values.astype(np.float32).reshape(-1, 1)
    return np.eye(labels, dtype=np.float32)[values] if values.ndim == 1 else values.astype(np.float32)


def stratified_rows(rows: Sequence[Example], labels: int, most: int) -> tuple[list[Example], Array]:
    """At most so many, with their targets."""
    order = stratified_order(targets := targets_of(rows, labels), 0)[:most]
    return [rows[index] for index in order], targets[order]


def set_linear(layer: torch.nn.Linear, head: Head) -> None:
    layer.load_state_dict({"weight": torch.from_numpy(head.weight.T), "bias": torch.from_numpy(head.bias)})


def set_threshold(model: PreTrainedModel, calibration: Calibration) -> None:
    if calibration.threshold not in (None, 0.5):
        model.config.classifier_threshold = calibration.threshold


def _are_alike(features: torch.Tensor) -> bool:
    """Whether an encoder gives every text nearly one vector, as a Transformer does after a few steps of pre-training.

    A head would have to magnify the differences so much that dropout, or one step of tuning, would swamp them.
    """
    return bool(features.std(0, correction=0).norm() < _LEAST_SPREAD * features.mean(0).norm())


class LinearStart:
    """The views of one of our classifiers, for `rows` with labels and then `raw` ones.

    Args:
        reads_states: False leaves the main head at zero, as when the encoder is random.
        word_pairs: Gives the model a new table of n-grams.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: TokenizersBackend,
        rows: Sequence[Example],
        raw: Sequence[Example] = (),
        reads_states: bool = True,
        word_pairs: bool = False,
    ) -> None:
        self._model = model
        self._layers: list[torch.nn.Linear] = []
        views: list[View] = []
        texts = [*rows, *raw]
        config = model.config
        for parameter in model.output_layer.parameters():
            parameter.zero_()
        parts = [(model.bag.norm, model.bag.output, model.bag_features)] if config.pool_embeddings else []
        if reads_states and isinstance(model, SequenceClassification):
            parts.append((model.classifier.norm, model.classifier.output, model.features))
        for norm, layer, compute in parts:
            features = features_of(model, texts, compute).to(model.device)
            if views and _are_alike(features):
                continue
            if hasattr(norm, "fit"):
                norm.fit(features)
            views.append(View(norm(features).cpu().numpy()))
            self._layers.append(layer)
        if word_pairs:
            ids = [row["input_ids"] for row in texts]
            table, view = ngram_view(
                ids, len(rows), tokenizer.words, config.unk_token_id, config.num_labels, tokenizer.has_learnt_words
            )
            model.ngrams, config.ngram_count = table.to(model.device), len(table.keys)
            views.append(view)
        self.task = LinearTask(views, targets_of(rows, config.num_labels), config.is_multi_label)
        self._groups = groups_of_rows(rows)

    def fit(self, seed: int) -> None:
        """Set the model's head to the mix of linear fits that cross-validation finds best."""
        self.apply(self.task.cross_validated(self._groups, seed))

    @torch.no_grad()
    def apply(self, calibration: Calibration) -> None:
        heads = self.task.final_heads(calibration)
        set_threshold(self._model, calibration)
        for layer, head in zip(self._layers, heads, strict=False):
            set_linear(layer, head)
        for head in heads[len(self._layers) :]:
            self._model.ngrams.weight.copy_(torch.from_numpy(head.weight))
            self._model.output_layer.bias += torch.from_numpy(head.bias).to(self._model.device)
