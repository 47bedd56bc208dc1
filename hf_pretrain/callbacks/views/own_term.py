"""L_CVT for this package's `CrossViewFor...` models, whose primary heads teach their auxiliary heads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...base.losses import IGNORED
from ...data.examples import batched
from ...data.padding import PaddingCollator
from ..layer_groups import without_peft
from ..unlabelled_batches import UnlabelledBatches
from .course import Course, keeping_random_state, without_dropout_or_gradient

# For these, a model gives logits from which Trainer can make the task's loss itself.
TASKS_WITH_LOGITS = ("classification", "tagging")

_CHECKS = 10  # Of the teacher, evenly spread over a run.
_ROWS_CHECKED = 128
_ROWS_AT_ONCE = 32
# A teacher's fit is the share of a blind guess's errors that it avoids on the labelled rows.
_POOR_FIT = 0.85
_GOOD_FIT = 1.0
# Adam trains the auxiliary heads as fast at any weight, so at this one they get ready without moving the encoder.
_LEAST_WEIGHT = 0.002
_GREATEST_WEIGHT = 0.2
_WEIGHT_WITHOUT_CHECKS = 0.1


class OwnTerm:
    """This term has the weight that the model's config gives it."""

    def __init__(self, course: Course, rows: Any) -> None:
        self._course = course
        self._model = without_peft(course.model)
        self._batches = UnlabelledBatches(rows, course.tokenizer, course.batch_size, course.max_length, course)

    def begin(self, saved: dict[str, Tensor] | None) -> None:
        pass

    def state(self) -> dict[str, Tensor]:
        return {}

    def weight(self, number: int) -> float:
        return self._model.config.cross_view_weight

    def loss(self, number: int) -> Tensor:
        model = self._model
        batch = PaddingCollator(model.config.pad_token_id or 0)(self._batches[number])
        precision = self._course.precision
        # Accelerate runs only `forward` in mixed precision.
        with torch.autocast(model.device.type, precision, enabled=precision is not None):
            return model.cross_view_loss(**{name: tensor.to(model.device) for name, tensor in batch.items()})


class GuardedOwnTerm(OwnTerm):
    """This term gets its weight only as the teacher comes to fit the labels.

    An untrained teacher says `O` of every word, and a short run has no time to unlearn that.
    """

    default_delay = 0.25

    def begin(self, saved: dict[str, Tensor] | None) -> None:
        self._trust = _WEIGHT_WITHOUT_CHECKS if saved is None else float(saved["trust"])
        self._last_check = -1 if saved is None else int(saved["last_check"])

    def state(self) -> dict[str, Tensor]:
        return {"trust": torch.tensor(self._trust, dtype=torch.float64), "last_check": torch.tensor(self._last_check)}

    def weight(self, number: int) -> float:
        check = number * _CHECKS // max(self._course.batches, 1)
        if check > self._last_check and self._can_be_checked():
            self._trust = float(np.interp(self._fit(), (_POOR_FIT, _GOOD_FIT), (_LEAST_WEIGHT, _GREATEST_WEIGHT)))
            self._last_check = check
        return self._trust * super().weight(number)

    def loss(self, number: int) -> Tensor:
        with keeping_random_state(self._model):
            return super().loss(number)

    def _can_be_checked(self) -> bool:
        config = self._model.config
        return self._model.kind in TASKS_WITH_LOGITS and not (config.is_regression or config.is_multi_label)

    def _fit(self) -> float:
        model = self._model
        answers = []
        expected = []
        with keeping_random_state(model), without_dropout_or_gradient(model):
            for rows in batched(self._course.labelled_sample(_ROWS_CHECKED), _ROWS_AT_ONCE):
                batch = self._course.collated(rows)
                labels = batch.pop("labels")
                logits = model(**{name: tensor.to(model.device) for name, tensor in batch.items()}).logits
                if labels.ndim == logits.ndim:  # They are another model's probabilities.
                    labels = labels.argmax(-1)
                answers.append(logits.argmax(-1).cpu()[labels != IGNORED])
                expected.append(labels[labels != IGNORED].long())
        truths = torch.cat(expected)
        errors_of_guess = len(truths) - int(truths.bincount(minlength=1).max())
        return 1 - int((torch.cat(answers) != truths).sum()) / max(errors_of_guess, 1)
