"""The heads for tags and classes: a primary one that sees everything, and students that see less."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...base.heads import VectorBag, tag_output
from ...base.losses import IGNORED, sequence_loss
from ...layers.linear import Linear, linear
from ...layers.pooling import pool
from ...layers.tag_output import TagOutput, Words
from .configuration_cross_view import CrossViewConfig
from .encoder_cross_view import Views


class Head(nn.Module):
    """A task's `primary` module, which alone learns from labels and predicts, and its auxiliary `students`."""

    primary: Any
    students: Any

    def predict(self, views: Views) -> Tensor:
        raise NotImplementedError

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss, and the logits if there are any of a useful size."""
        raise NotImplementedError

    def teach(self, views: Views) -> Any:
        """The primary module's targets for the students."""
        raise NotImplementedError

    def student_loss(self, views: Views, targets: Any) -> Tensor:
        """Summed over the students, each a mean over its own predictions."""
        raise NotImplementedError


class _LinearPair(nn.Sequential):
    """Two linear layers with nothing between them. Multiplying their matrices first is less work."""

    def forward(self, inputs: Tensor) -> Tensor:
        first, _, second = self
        if not (isinstance(first, Linear) and isinstance(second, Linear)):  # An adapter has wrapped one.
            return super().forward(inputs)
        return linear(inputs, second.weight @ first.weight, second(first.bias))


def _perceptron(size: int, hidden: int, classes: int) -> nn.Sequential:
    return nn.Sequential(Linear(size, hidden), nn.ReLU(), Linear(hidden, classes))


def _students(names: Sequence[str], size: int, full_size: int, hidden: int, classes: int) -> nn.ModuleDict:
    """A head for each restricted view, and one for the full view. That has no ReLU, or it would copy the primary."""
    students = {f"{name}_view": _perceptron(size, hidden, classes) for name in names}
    full = _LinearPair(Linear(full_size, hidden), nn.Identity(), Linear(hidden, classes))
    return nn.ModuleDict(students | {"full_view": full})


def _divergences(logits: Tensor, targets: Tensor) -> Tensor:
    """KL(target || view) of each prediction. `logits` has one more dimension in front, for the views."""
    return targets.xlogy(targets).sum(-1) - (targets * logits.float().log_softmax(-1)).sum(-1)


class Tagger(Head):
    """Labels are BIO or plain. Inside, each span label is two classes, by whether the span ends there: BIOES."""

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.smoothing, self.classes = config.label_smoothing, len(labels)
        self.confidence_power = config.confidence_power
        self._pairs, self._continuations = [], []
        for index, label in enumerate(labels):
            inner = f"I-{label[2:]}"
            can_go_on = label.startswith(("B-", "I-")) and inner in labels
            # The class for a word that ends its span, then for one that does not.
            self._pairs.append([index, self.classes if can_go_on else index])
            self._continuations.append(labels.index(inner) if can_go_on else -1)
            self.classes += can_go_on
        self.output = tag_output(config, labels, by_state=True) if config.tags_words else None
        self.classes = self.output.size if self.output else self.classes
        full, side = sum(config.layer_sizes[1:]), config.layer_sizes[1] // 2
        self.primary = _perceptron(full, config.head_size, self.classes)
        self.students = _students(("forward", "backward", "future", "past"), side, full, config.head_size, self.classes)

    def _label_logits(self, logits: Tensor) -> Tensor:
        pairs = torch.tensor(self._pairs, device=logits.device)
        return logits[..., pairs].float().logsumexp(-1) - math.log(2) * (pairs[:, 0] == pairs[:, 1])

    def predict(self, views: Views) -> Tensor:
        logits = self.primary(views.full)
        return self._label_logits(logits) if self.output is None else self._tag(logits, views)[1]

    def _tag(self, logits: Tensor, views: Views, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        words = Words(views.mask, views.word_features)
        return cast(TagOutput, self.output)(words.mean(logits), words, labels)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.output is not None:
            return self._tag(self.primary(views.full), views, labels)
        labels = labels.long().masked_fill(~views.mask, IGNORED)
        scored, following = labels != IGNORED, F.pad(labels, (-1, 1), value=IGNORED)
        goes_on = following[scored] == labels.new_tensor(self._continuations)[labels[scored]]
        classes = labels.new_tensor(self._pairs)[labels[scored], goes_on.long()]
        logits = self.primary(views.full)
        total = F.cross_entropy(logits[scored].float(), classes, reduction="sum", label_smoothing=self.smoothing)
        return total / max(len(classes), 1), self._label_logits(logits)

    def teach(self, views: Views) -> Tensor:
        logits = self.primary(views.full).float()
        return logits.softmax(-1) if self.output is None else self.output.crf.marginals(logits, views.mask).exp()

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """For each view, what it reads to predict each word, and the words that it predicts."""
        (forward, backward), mask = views.directions, views.mask
        return {
            "forward": (forward, mask),
            "backward": (backward, mask),
            "future": (F.pad(forward, (0, 0, 1, -1)), mask & F.pad(mask, (1, -1))),
            "past": (F.pad(backward, (0, 0, -1, 1)), mask & F.pad(mask, (-1, 1))),
            "full": (views.full, mask),
        }

    def student_loss(self, views: Views, targets: Tensor) -> Tensor:
        inputs = self.student_inputs(views)
        logits = torch.stack([self.students[f"{name}_view"](states) for name, (states, _) in inputs.items()])
        valid = torch.stack([words for _, words in inputs.values()])  # (views, batch, words)
        losses = _divergences(logits, targets) * targets.amax(-1) ** self.confidence_power
        return (losses * valid / valid.sum((1, 2), keepdim=True).clamp(min=1)).sum()


def _pooled(states: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([pool(states, mask, "max"), pool(states, mask, "mean")], -1)


class SentenceClassifier(Head):
    """Not in the paper. One direction pooled over the whole sentence hides no word, so two views get only a part."""

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.config = config
        if config.num_labels != len(labels):  # One of several tasks.
            self.config = CrossViewConfig(num_labels=len(labels))
        full, side = 2 * sum(config.layer_sizes[1:]), config.layer_sizes[1]
        self.primary = _perceptron(full, config.head_size, len(labels))
        self.bag = VectorBag(config.embedding_size, len(labels)) if config.pool_embeddings else None
        self.students = _students(
            ("forward", "backward", "prefix", "suffix"), side, full, config.head_size, len(labels)
        )

    def predict(self, views: Views) -> Tensor:
        logits = self.primary(_pooled(views.full, views.mask))
        return logits if self.bag is None else logits + self.bag(views.mean_vector)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.predict(views)
        return sequence_loss(self.config, logits, labels), logits

    def _choices(self, logits: Tensor) -> Tensor:
        """With several labels for a text, each is a choice of its own between no and yes."""
        return F.pad(logits[..., None], (1, 0)) if self.config.is_multi_label else logits

    def teach(self, views: Views) -> Tensor:
        logits = self.predict(views).float()
        return logits if self.config.is_regression else self._choices(logits).softmax(-1)

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """For each view, the states that it pools, and over which words."""
        (forward, backward), mask = views.directions, views.mask
        ranks, lengths = mask.cumsum(1), mask.sum(1, keepdim=True)
        prefix, suffix = (lengths * (0.25 + 0.5 * torch.rand(2, len(mask), 1, device=mask.device))).round().clamp(min=1)
        return {
            "forward": (forward, mask),
            "backward": (backward, mask),
            "prefix": (forward, mask & (ranks <= prefix)),
            "suffix": (backward, mask & (ranks > lengths - suffix)),
            "full": (views.full, mask),
        }

    def student_loss(self, views: Views, targets: Tensor) -> Tensor:
        inputs = self.student_inputs(views).items()
        logits = torch.stack([self.students[f"{name}_view"](_pooled(*seen)) for name, seen in inputs])
        is_regression = self.config.is_regression
        losses = (logits - targets).square() if is_regression else _divergences(self._choices(logits), targets)
        return losses.flatten(1).mean(1).sum()
