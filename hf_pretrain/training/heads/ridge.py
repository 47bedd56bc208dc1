"""Starts a classifier from ridge fits on what it has before any fine-tuning: its states, word vectors and n-grams."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel, TokenizersBackend

from ...base.heads import SequenceClassification
from ...data.copies import groups_of_rows
from ...data.examples import Example
from ...evaluation.inference import features_of
from ...linear.calibration import Calibration
from ...linear.mixture import LinearTask, stratified_order
from ...linear.ngrams import ngram_view
from ...linear.ridge import Array, Head, View

_LEAST_SPREAD = 0.02  # Of the features, relative to their mean.
_DEFAULT_THRESHOLD = 0.5


def targets_of(rows: Sequence[Example], n_labels: int) -> Array:
    """Return (rows, labels), from each row's class, set of labels, probabilities or score."""
    if not rows:
        return np.zeros((0, n_labels), np.float32)
    values = np.array([row["labels"] for row in rows])
    if n_labels == 1:
        return values.astype(np.float32).reshape(-1, 1)
    if values.ndim == 1:
        return np.eye(n_labels, dtype=np.float32)[values]
    return values.astype(np.float32)


def stratified_rows(rows: Sequence[Example], n_labels: int, most_rows: int) -> tuple[list[Example], Array]:
    """Return a stratified sample of the rows, and their targets."""
    targets = targets_of(rows, n_labels)
    chosen = stratified_order(targets, seed=0)[:most_rows]
    return [rows[index] for index in chosen], targets[chosen]


def set_linear(layer: torch.nn.Linear, head: Head) -> None:
    layer.load_state_dict({"weight": torch.from_numpy(head.weight.T), "bias": torch.from_numpy(head.bias)})


def set_threshold(model: PreTrainedModel, calibration: Calibration) -> None:
    """Save a multi-label classifier's threshold, unless it is the default."""
    if calibration.threshold not in (None, _DEFAULT_THRESHOLD):
        model.config.classifier_threshold = calibration.threshold


def _are_alike(features: torch.Tensor) -> bool:
    """Return whether every text has nearly one vector, as from a Transformer after a few steps of pre-training.

    A head would have to magnify the differences so much that dropout, or one step of tuning, would swamp them.
    """
    spread = features.std(0, correction=0).norm()
    return bool(spread < _LEAST_SPREAD * features.mean(0).norm())


class RidgeFit:
    """This is the linear problem of one of our classifiers. Making it computes the features and clears the head.

    Args:
        rows: Tokenized texts with labels.
        raw: Tokenized texts for self-training.
        reads_states: False leaves the main head at zero, as when the encoder is random.
        word_pairs: Gives the model a new table of n-grams.

    Attributes:
        task: The features and the targets.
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
        self._groups = groups_of_rows(rows)
        for parameter in model.output_layer.parameters():
            parameter.zero_()
        texts = [*rows, *raw]
        views, self._layers = self._dense_views(texts, reads_states)
        if word_pairs:
            views.append(self._ngram_view(texts, len(rows), tokenizer, caps_idf=reads_states))
        self.task = LinearTask(views, targets_of(rows, model.config.num_labels), model.config.is_multi_label)

    def _dense_views(self, texts: list[Example], reads_states: bool) -> tuple[list[View], list[torch.nn.Linear]]:
        """Return the views of the pooled word vectors and of the states, and the layer that reads each."""
        model = self._model
        parts = []
        if model.config.pool_embeddings:
            parts.append((model.bag, model.bag_features))
        if reads_states and isinstance(model, SequenceClassification):
            parts.append((model.classifier, model.features))

        views: list[View] = []
        layers = []
        for head, compute in parts:
            features = features_of(model, texts, compute).to(model.device)
            if views and _are_alike(features):
                continue
            if hasattr(head.norm, "fit"):
                head.norm.fit(features)
            views.append(View(head.norm(features).cpu().numpy()))
            layers.append(head.output)
        return views, layers

    def _ngram_view(self, texts: list[Example], n_labelled: int, tokenizer: TokenizersBackend, caps_idf: bool) -> View:
        """Give the model a table of the texts' n-grams, and return their view."""
        config = self._model.config
        ids = [row["input_ids"] for row in texts]
        by_unit = tokenizer.has_learnt_words
        table, view = ngram_view(
            ids, n_labelled, tokenizer.words, config.unk_token_id, config.num_labels, by_unit, caps_idf
        )
        self._model.ngrams = table.to(self._model.device)
        config.ngram_count = len(table.keys)
        return view

    def fit(self, seed: int) -> None:
        """Set the model's head to the mix of linear fits that cross-validation finds best."""
        self.apply(self.task.cross_validated(self._groups, seed), self.task)

    @torch.no_grad()
    def apply(self, calibration: Calibration, task: LinearTask) -> list[Head]:
        """Set the model's head to this mix of the fits on all the labels, and return each view's part of it.

        `task` may have fewer of the raw texts.
        """
        model = self._model
        heads = task.final_heads(calibration)
        set_threshold(model, calibration)
        for layer, head in zip(self._layers, heads, strict=False):
            set_linear(layer, head)
        has_ngrams = len(heads) > len(self._layers)
        if has_ngrams:
            model.ngrams.weight.copy_(torch.from_numpy(heads[-1].weight))
            model.output_layer.bias += torch.from_numpy(heads[-1].bias).to(model.device)
        return heads
