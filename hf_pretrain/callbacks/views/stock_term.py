"""L_CVT for a model without auxiliary heads. Its own head is the student, so nothing is added to it."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...base.modeling_base import EncoderPreTrainedModel
from ...errors import InputError
from ..sharding import in_step
from ..unlabelled_batches import share_of_rows
from .course import Course, evaluating, keeping_random_state, without_dropout_or_gradient
from .lessons import Lessons
from .passages import Passage
from .reader import Reader
from .restricted import view_of_text, view_of_words
from .teaching import TagTeaching, Teaching, TextTeaching

logger = logging.getLogger(__name__)

Teach = Callable[[Teaching, list[Passage]], Lessons]

_FEWEST_RAW_TEXTS = 512  # Even a short run reads these, since the teacher is self-trained on them.
MOST_RAW_TEXTS = 20_000  # In each process. A longer run goes through them again.
_BATCHES_SORTED_TOGETHER = 10  # By length, so that a batch needs little padding.
# With more labelled texts than these, fine-tuning outgrows a linear teacher, whose weight then falls in proportion.
_FEW_LABELS = 500
_OWN_SHARE = 0.7  # A classifier's own logits count for at most this much of the teacher's.
_LEAST_SPREAD = 1e-9
# Soft targets teach little in a short run, and even slow down a model that is still unsure.
_SHARPENING = 3
_TOO_FEW_RAW_TEXTS = 20  # With fewer, the user is warned.


def raw_texts_for(batches: int, batch_size: int) -> int:
    """Return how many raw texts a process reads for so many batches."""
    return min(max(batches * batch_size, _FEWEST_RAW_TEXTS), MOST_RAW_TEXTS)


def _divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return the mean of KL(target || student). The last dimension has the choices."""
    terms = F.kl_div(logits.log_softmax(-1), target_logits.log_softmax(-1), reduction="none", log_target=True)
    return terms.sum(-1).mean()


def _with_second_opinion(taught: Tensor, own: Tensor) -> Tensor:
    """Return the teacher's logits (texts, classes) plus the model's own, which are first made modest.

    The model learns these targets, so whatever it adds to them grows. Unchecked, it soon drowns the teacher, and leans
    ever more to one class. So its logits spread less than the teacher's, and favour no class more than those do.
    """
    taught = taught - taught.mean(1, keepdim=True)
    own = own - own.mean(1, keepdim=True)
    modest = _OWN_SHARE * taught
    own = own * (modest.norm() / own.norm().clamp(min=_LEAST_SPREAD)).clamp(max=1)
    return taught + own - (own - modest).mean(0)


def _no_and_yes(logits: Tensor) -> Tensor:
    return F.pad(logits[..., None], (1, 0))


@contextmanager
def _as_student(model: nn.Module) -> Iterator[None]:
    """Keep the views out of BatchNorm's statistics, and out of the extra loss terms of this package's models."""
    norms: list[nn.Module] = [module for module in model.modules() if isinstance(module, nn.BatchNorm1d)]
    ours = [module for module in model.modules() if isinstance(module, EncoderPreTrainedModel)]
    scales = [module.loss_scale for module in ours]
    for module in ours:
        module.loss_scale = 0.0
    try:
        with evaluating(norms):
            yield
    finally:
        for module, scale in zip(ours, scales, strict=True):
            module.loss_scale = scale


class StockTerm:
    """This term has the model, on restricted views of raw texts, learn what is predicted from the full view.

    Args:
        course: The run.
        rows: The raw text.
        teach: It makes the lessons, unless a checkpoint has them.
    """

    teaching_class: type[Teaching]

    def __init__(self, course: Course, rows: Any, teach: Teach) -> None:
        if course.tokenizer is None:
            raise InputError("To make views of the raw text, the Trainer needs processing_class=tokenizer.")
        self._course = course
        self._rows = rows
        self._teach = teach
        self._reader = Reader(course.model, course.tokenizer)
        self._epoch = -1
        self._batches: list[list[int]] = []

    def begin(self, saved: dict[str, Tensor] | None) -> None:
        course = self._course
        with keeping_random_state(course.model):
            self._teaching = self.teaching_class(course, self._reader)
            count = raw_texts_for(course.batches, course.batch_size) if saved is None else MOST_RAW_TEXTS
            passages = self._teaching.passages(share_of_rows(self._rows, count, course))
            if saved is None:
                with in_step(course.model):
                    self._lessons = self._teach(self._teaching, passages)
            else:
                self._lessons = self._restored(passages, saved)
        self._chosen = self._lessons.chosen or list(range(len(self._lessons.passages)))
        if course.process_index == 0:
            self._tell_user()

    def _tell_user(self) -> None:
        n_texts = len(self._lessons.passages)
        if not self._lessons.weight:
            logger.warning(
                "Cross-View Training is left out, because its teacher did hardly better than a guess on held-out "
                "labels. The model learns from the labels alone. More labels, or another encoder, may change that."
            )
        elif n_texts < _TOO_FEW_RAW_TEXTS:
            logger.warning(f"Cross-View Training has only {n_texts} raw text(s). It needs hundreds to be of use.")
        elif not self._lessons.factor:
            logger.warning(
                "Cross-View Training is left out, because much of the raw text is unlike the labelled texts, or of "
                "classes that are far commoner than among the labels. Label a random sample of that raw text."
            )
        else:
            logger.info(f"Cross-View Training learns from {n_texts:,} raw texts.")

    def state(self) -> dict[str, Tensor]:
        lessons = self._lessons
        return {
            "tokens": torch.tensor([len(passage) for passage in lessons.passages]),
            "sizes": torch.tensor([len(logits) for logits in lessons.logits]),
            "logits": torch.cat(lessons.logits),
            "chosen": torch.tensor(self._chosen),
            "suitability": torch.tensor(lessons.suitability, dtype=torch.float64),
            "weight": torch.tensor(lessons.weight, dtype=torch.float64),
        }

    @staticmethod
    def _restored(passages: list[Passage], saved: dict[str, Tensor]) -> Lessons:
        taught = passages[: len(saved["tokens"])]
        if [len(passage) for passage in taught] != saved["tokens"].tolist():
            raise InputError("The unlabelled data is not that of the checkpoint. Resume with the same data and seed.")
        logits = list(saved["logits"].split(saved["sizes"].tolist()))
        return Lessons(taught, logits, float(saved["weight"]), float(saved["suitability"]), saved["chosen"].tolist())

    def weight(self, number: int) -> float:
        few_labels = min(_FEW_LABELS / self._course.labelled_count(), 1)
        return self._lessons.factor * few_labels

    def loss(self, number: int) -> Tensor:
        course = self._course
        rng = np.random.default_rng([course.seed, course.process_index, number])
        with keeping_random_state(course.model), _as_student(course.model):
            return self._loss(self._batch(number), rng, number / max(course.batches, 1))

    def _loss(self, batch: list[int], rng: np.random.Generator, progress: float) -> Tensor:
        """Return the loss of some lessons. `progress` is the share of the raw batches that came before."""
        raise NotImplementedError

    def _passages(self, batch: list[int]) -> list[Passage]:
        return [self._lessons.passages[index] for index in batch]

    def _taught(self, batch: list[int]) -> Tensor:
        return torch.cat([self._lessons.logits[index] for index in batch]).to(self._course.model.device)

    def _batch(self, number: int) -> list[int]:
        """Return the lessons of a batch, which depend on nothing but its number."""
        batches_per_epoch = math.ceil(len(self._chosen) / self._course.batch_size)
        epoch, index = divmod(number, batches_per_epoch)
        if epoch != self._epoch:
            self._batches = self._batches_of_epoch(epoch)
            self._epoch = epoch
        return self._batches[index]

    def _batches_of_epoch(self, epoch: int) -> list[list[int]]:
        size = self._course.batch_size
        passages = self._lessons.passages
        rng = np.random.default_rng([self._course.seed, epoch])
        order = rng.permutation(self._chosen).tolist()
        batches = []
        for start in range(0, len(order), size * _BATCHES_SORTED_TOGETHER):
            group = order[start : start + size * _BATCHES_SORTED_TOGETHER]
            group.sort(key=lambda index: len(passages[index]))
            batches += [group[first : first + size] for first in rng.permutation(range(0, len(group), size))]
        return batches


class TextTerm(StockTerm):
    """This term is for a classifier or a regressor. Its targets join the teacher's logits and the model's own."""

    teaching_class = TextTeaching
    _teaching: TextTeaching

    def view(self, passage: Passage, rng: np.random.Generator) -> Passage:
        return view_of_text(passage, rng)

    def _loss(self, batch: list[int], rng: np.random.Generator, progress: float) -> Tensor:
        passages = self._passages(batch)
        taught = self._taught(batch)
        with without_dropout_or_gradient(self._course.model):
            own = self._reader.text_logits(passages)
        logits = self._reader.text_logits([self.view(passage, rng) for passage in passages])
        if self._course.model.config.num_labels > 1 and not self._teaching.is_multi_label:
            return _divergence(logits, _SHARPENING * _with_second_opinion(taught, own))
        # A sum of logits would wipe out the rare labels of a set, which seldom reach a half. The head starts at random.
        between = taught.lerp(own, min(progress, 1) / 2)
        if self._teaching.is_multi_label:
            return _divergence(_no_and_yes(logits), _no_and_yes(between))
        return F.mse_loss(logits, between)


class TagTerm(StockTerm):
    """This term is for a tagger. Its own predictions made the CRF's worse, so they have no say in the targets."""

    teaching_class = TagTeaching

    def view(self, passage: Passage, rng: np.random.Generator) -> Passage:
        tokenizer: Any = self._course.tokenizer
        mask_id = tokenizer.unk_token_id if tokenizer.mask_token_id is None else tokenizer.mask_token_id
        return view_of_words(passage, rng, mask_id)

    def _loss(self, batch: list[int], rng: np.random.Generator, progress: float) -> Tensor:
        passages = self._passages(batch)
        views = [self.view(passage, rng) for passage in passages]
        rows = []  # Of the teacher's (words, labels), for the words that are in the views.
        first_row = 0
        for passage, view in zip(passages, views, strict=True):
            rows += [first_row + view.words[start] for start in view.word_starts()]
            first_row += len(passage.word_starts())
        return _divergence(self._reader.word_logits(views), self._taught(batch)[rows])
