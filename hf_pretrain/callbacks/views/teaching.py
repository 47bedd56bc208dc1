"""Fitting the teacher to the labels before training begins, and having it label the raw texts.

The model's own head makes a poor teacher with few labels: it is random at first, and later it only repeats its own
mistakes. A linear head on the pre-trained states is good from the first step, and its mistakes are other ones.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._progress import progress
from ...base.losses import IGNORED
from ...data.examples import batched
from ...errors import InputError
from .course import Course
from .lessons import IsLate, Lessons
from .passages import NO_WORD, Passage, PassageMaker, numbered, unpadded
from .reader import Reader

_MOST_LABELLED_TEXTS = 2000
_MOST_LABELLED_WORDS = 20_000
_MOST_TOKENS_IN_A_WORD = 4  # For a classifier's views.
_PASSAGES_AT_ONCE = 128
# A tagger with labels on this share of its tokens has one on every token, and not only on each word's first.
_SHARE_FOR_EVERY_TOKEN = 0.999


def _is_missing(row: object) -> bool:
    """Return whether a raw row is an empty cell, as pandas or `datasets` gives it."""
    if isinstance(row, Mapping):
        row = row.get("text", "")
    return row is None or (isinstance(row, float) and math.isnan(row))


class Teaching:
    """This reads a course's labelled and raw rows. A subclass fits the teacher for one kind of head."""

    most_tokens_in_word: int | None

    def __init__(self, course: Course, reader: Reader) -> None:
        self._course = course
        self._reader = reader
        self._maker = PassageMaker(course.tokenizer, getattr(course.model.config, "max_position_embeddings", None))
        # Each row is collated by itself, since the collator may rename its columns or make them.
        batches = (course.collated([row]) for row in course.labelled_sample(_MOST_LABELLED_TEXTS))
        self._labelled = [{name: tensor[0] for name, tensor in batch.items()} for batch in batches]

    def passages(self, rows: list[Any]) -> list[Passage]:
        """Return the raw rows that have any word, each as a random window if it is long."""
        course = self._course
        rng = np.random.default_rng([course.seed, course.process_index])
        whole = (self._maker.of_row(row, self.most_tokens_in_word) for row in rows if not _is_missing(row))
        passages = [self._maker.window(passage, course.max_length, rng) for passage in whole if passage.word_starts()]
        if not passages:
            raise InputError("The unlabelled data has no words. Give a list or a dataset that holds some text.")
        return passages

    def lessons(self, passages: list[Passage], is_late: IsLate) -> Lessons:
        """Return the lessons for the passages, or for the first of them once it is late."""
        raise NotImplementedError


def _read(passages: list[Passage], read: Callable[[list[Passage]], list[Tensor]], is_late: IsLate) -> Iterator[Tensor]:
    for chunk in batched(progress(passages, "The teacher reads the raw text", "texts"), _PASSAGES_AT_ONCE):
        yield from read(chunk)
        if is_late():
            return


class TextTeaching(Teaching):
    """This is for classes, sets of labels and scores."""

    most_tokens_in_word = _MOST_TOKENS_IN_A_WORD

    @property
    def is_multi_label(self) -> bool:
        """Return what transformers will infer from the first labels, unless the config says so already."""
        config = self._course.model.config
        if config.problem_type is not None:
            return config.problem_type == "multi_label_classification"
        return config.num_labels > 1 and self._labelled[0]["labels"].is_floating_point()

    def lessons(self, passages: list[Passage], is_late: IsLate) -> Lessons:
        from .text_teacher import teach_texts  # scikit-learn is slow to import.

        labelled = [self._maker.of_tokens(row) for row in self._labelled]
        has_words = [bool(passage.word_starts()) for passage in labelled]
        states = self._reader.text_states(list(compress(labelled, has_words)))
        targets = self._targets()[has_words].numpy()
        raw = list(_read(passages, self._reader.text_states, is_late))
        return teach_texts(states, targets, self.is_multi_label, passages[: len(raw)], raw)

    def _targets(self) -> Tensor:
        """Return (labelled texts, labels)."""
        n_labels = self._course.model.config.num_labels
        labels = torch.stack([row["labels"].flatten() for row in self._labelled])
        if labels.shape[1] == n_labels:
            return labels.float()
        return torch.eye(n_labels)[labels[:, 0].long()]


class TagTeaching(Teaching):
    """This is for tags, which the labelled rows may have on each word's first token or on every token."""

    def __init__(self, course: Course, reader: Reader) -> None:
        super().__init__(course, reader)
        self._tagged: list[Passage] = []
        self._labels: list[Tensor] = []
        n_words = 0
        for row in self._labelled:
            if n_words < _MOST_LABELLED_WORDS:
                n_words += self._add(row)
        if not n_words:
            raise InputError(f"No word of the labelled rows has a tag: all their `labels` are {IGNORED}.")
        n_tokens = sum(word != NO_WORD for passage in self._tagged for word in passage.words)
        self.most_tokens_in_word = 1 if n_words >= _SHARE_FOR_EVERY_TOKEN * n_tokens else None

    def _add(self, row: dict[str, Tensor]) -> int:
        """Keep a labelled row, in which each label starts a word, and return the number of its words."""
        inputs = self._maker.inputs_of(row)
        labels = torch.tensor(unpadded(row, ["labels"])["labels"], dtype=torch.long)
        has_label = (labels != IGNORED).tolist()
        whole = Passage(inputs, numbered(self._maker.are_special(inputs["input_ids"]), has_label))
        tagged_words = {whole.words[start] for start in whole.word_starts() if has_label[start]}
        if tagged_words:
            passage = Passage(inputs, [word if word in tagged_words else NO_WORD for word in whole.words])
            self._tagged.append(passage.renumbered())
            self._labels.append(labels[passage.word_starts()])
        return len(tagged_words)

    def lessons(self, passages: list[Passage], is_late: IsLate) -> Lessons:
        from .tag_teacher import TagTeacher  # numba is slow to import.

        config = self._course.model.config
        names = [str(config.id2label[label]) for label in range(config.num_labels)]
        teacher = TagTeacher(names, self._tagged, self._reader.word_states(self._tagged), self._labels)

        def logits_of(chunk: list[Passage]) -> list[Tensor]:
            return list(map(teacher.logits, chunk, self._reader.word_states(chunk)))

        logits = list(_read(passages, logits_of, is_late))
        return Lessons(passages[: len(logits)], logits, teacher.weight)
