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

# A classifier's `prefix` and `suffix` views each get a random share of the words, from a range that starts here.
_MIN_VIEW_SHARE = 0.25
_VIEW_SHARE_RANGE = 0.5


class Head(nn.Module):
    """A head is a task's `primary` module, which alone learns from labels and predicts, and auxiliary `students`."""

    primary: Any
    students: Any

    def predict(self, views: Views) -> Tensor:
        raise NotImplementedError

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the loss, and the logits if there are any of a useful size."""
        raise NotImplementedError

    def teach(self, views: Views) -> Any:
        """Return the primary module's targets for the students."""
        raise NotImplementedError

    def student_loss(self, views: Views, targets: Any) -> Tensor:
        """Return the sum over the students of each one's mean loss on its own predictions."""
        raise NotImplementedError


class _LinearPair(nn.Sequential):
    """These are two linear layers with nothing between them. Multiplying their matrices first is less work."""

    def forward(self, inputs: Tensor) -> Tensor:
        first, _, second = self
        if not (isinstance(first, Linear) and isinstance(second, Linear)):  # An adapter has wrapped one.
            return super().forward(inputs)
        return linear(inputs, second.weight @ first.weight, second(first.bias))


def _perceptron(size: int, hidden: int, classes: int) -> nn.Sequential:
    return nn.Sequential(Linear(size, hidden), nn.ReLU(), Linear(hidden, classes))


def _students(names: Sequence[str], size: int, full_size: int, hidden: int, classes: int) -> nn.ModuleDict:
    """Return a head for each restricted view and for the full view, which has no ReLU or it would copy the primary."""
    students = {f"{name}_view": _perceptron(size, hidden, classes) for name in names}
    full = _LinearPair(Linear(full_size, hidden), nn.Identity(), Linear(hidden, classes))
    return nn.ModuleDict(students | {"full_view": full})


def _divergences(logits: Tensor, targets: Tensor) -> Tensor:
    """Return KL(target || view) of each prediction. `logits` has one more dimension in front, for the views."""
    return targets.xlogy(targets).sum(-1) - (targets * logits.float().log_softmax(-1)).sum(-1)


class Tagger(Head):
    """This head tags words, with BIO or plain labels.

    Inside, each span label is two classes, by whether the span ends there: BIOES.
    """

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.smoothing = config.label_smoothing
        self.confidence_power = config.confidence_power
        self.classes = len(labels)
        self._pairs = []  # For each label, the class of a word that ends its span, then of one that does not.
        self._continuations = []  # For each label, the label that continues its span, or -1.
        for index, label in enumerate(labels):
            inner = f"I-{label[2:]}"
            if label.startswith(("B-", "I-")) and inner in labels:
                self._pairs.append([index, self.classes])
                self._continuations.append(labels.index(inner))
                self.classes += 1
            else:
                self._pairs.append([index, index])
                self._continuations.append(-1)
        self.output: TagOutput | None = None
        if config.tags_words:
            self.output = tag_output(config, labels, by_state=True)
            self.classes = self.output.size
        full_size = sum(config.layer_sizes[1:])
        direction_size = config.layer_sizes[1] // 2
        self.primary = _perceptron(full_size, config.head_size, self.classes)
        view_names = ("forward", "backward", "future", "past")
        self.students = _students(view_names, direction_size, full_size, config.head_size, self.classes)

    def _label_logits(self, logits: Tensor) -> Tensor:
        """Return each label's logit, from those of its two classes."""
        pairs = torch.tensor(self._pairs, device=logits.device)
        summed = logits[..., pairs].float().logsumexp(-1)
        counted_twice = pairs[:, 0] == pairs[:, 1]  # A mask of the labels that have only one class.
        return summed - math.log(2) * counted_twice

    def predict(self, views: Views) -> Tensor:
        logits = self.primary(views.full)
        if self.output is None:
            return self._label_logits(logits)
        _, label_logits = self._tag(logits, views)
        return label_logits

    def _tag(self, logits: Tensor, views: Views, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the loss and the labels' logits from the output layer, which tags whole words."""
        words = Words(views.mask, views.word_features)
        return cast(TagOutput, self.output)(words.mean(logits), words, labels)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.output is not None:
            return self._tag(self.primary(views.full), views, labels)
        labels = labels.long().masked_fill(~views.mask, IGNORED)
        scored = labels != IGNORED
        following = F.pad(labels, (-1, 1), value=IGNORED)
        goes_on = following[scored] == labels.new_tensor(self._continuations)[labels[scored]]
        classes = labels.new_tensor(self._pairs)[labels[scored], goes_on.long()]
        logits = self.primary(views.full)
        total = F.cross_entropy(logits[scored].float(), classes, reduction="sum", label_smoothing=self.smoothing)
        return total / max(len(classes), 1), self._label_logits(logits)

    def teach(self, views: Views) -> Tensor:
        logits = self.primary(views.full).float()
        if self.output is None:
            return logits.softmax(-1)
        return self.output.crf.marginals(logits, views.mask).exp()

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """Return, for each view, what it reads to predict each word, and the words that it predicts."""
        forward, backward = views.directions
        mask = views.mask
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
        words_per_view = valid.sum((1, 2), keepdim=True).clamp(min=1)
        return (losses * valid / words_per_view).sum()


def _max_and_mean(states: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([pool(states, mask, "max"), pool(states, mask, "mean")], -1)


class SentenceClassifier(Head):
    """This head classifies sentences, and is not in the paper.

    One direction pooled over the whole sentence hides no word, so two views get only a part.
    """

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.config = config
        if config.num_labels != len(labels):  # One of several tasks.
            self.config = CrossViewConfig(num_labels=len(labels))
        # Pooling doubles each width.
        full_size = 2 * sum(config.layer_sizes[1:])
        direction_size = config.layer_sizes[1]
        self.primary = _perceptron(full_size, config.head_size, len(labels))
        self.bag: VectorBag | None = None
        if config.pool_embeddings:
            self.bag = VectorBag(config.embedding_size, len(labels))
        view_names = ("forward", "backward", "prefix", "suffix")
        self.students = _students(view_names, direction_size, full_size, config.head_size, len(labels))

    def predict(self, views: Views) -> Tensor:
        logits = self.primary(_max_and_mean(views.full, views.mask))
        if self.bag is None:
            return logits
        return logits + self.bag(views.mean_vector)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.predict(views)
        return sequence_loss(self.config, logits, labels), logits

    def _choices(self, logits: Tensor) -> Tensor:
        """Return the logits of the choices. With several labels for a text, each is a choice between no and yes."""
        if self.config.is_multi_label:
            return F.pad(logits[..., None], (1, 0))
        return logits

    def teach(self, views: Views) -> Tensor:
        logits = self.predict(views).float()
        if self.config.is_regression:
            return logits
        return self._choices(logits).softmax(-1)

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """Return, for each view, the states that it pools, and over which words."""
        forward, backward = views.directions
        mask = views.mask
        ranks = mask.cumsum(1)
        lengths = mask.sum(1, keepdim=True)
        shares = _MIN_VIEW_SHARE + _VIEW_SHARE_RANGE * torch.rand(2, len(mask), 1, device=mask.device)
        prefix_lengths, suffix_lengths = (lengths * shares).round().clamp(min=1)
        return {
            "forward": (forward, mask),
            "backward": (backward, mask),
            "prefix": (forward, mask & (ranks <= prefix_lengths)),
            "suffix": (backward, mask & (ranks > lengths - suffix_lengths)),
            "full": (views.full, mask),
        }

    def student_loss(self, views: Views, targets: Tensor) -> Tensor:
        logits_by_view = []
        for name, (states, mask) in self.student_inputs(views).items():
            logits_by_view.append(self.students[f"{name}_view"](_max_and_mean(states, mask)))
        logits = torch.stack(logits_by_view)
        if self.config.is_regression:
            losses = (logits - targets).square()
        else:
            losses = _divergences(self._choices(logits), targets)
        return losses.flatten(1).mean(1).sum()
