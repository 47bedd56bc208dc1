"""Restricted views of a passage. Words are cut out, and not hidden, so a view costs less than the whole."""

from collections.abc import Callable

import numpy as np

from .passages import Passage

# Of a text's words, in a view. The student is the model's own head, which shorter views lead astray.
_LEAST_SHARE = 0.6
_GREATEST_SHARE = 0.95
_MASKED_SHARE = 0.1
_WHOLE_SHARE = 0.5  # Of a tagger's raw sentences. Its one head must also learn the teacher's tags as it will be used.

_Choice = Callable[[list[int], np.random.Generator], list[int]]


def _length_of_view(words: list[int], rng: np.random.Generator) -> int:
    return max(round(len(words) * rng.uniform(_LEAST_SHARE, _GREATEST_SHARE)), 1)


def _prefix(words: list[int], rng: np.random.Generator) -> list[int]:
    return words[: _length_of_view(words, rng)]


def _suffix(words: list[int], rng: np.random.Generator) -> list[int]:
    return words[-_length_of_view(words, rng) :]


def _some(words: list[int], rng: np.random.Generator) -> list[int]:
    return rng.choice(words, _length_of_view(words, rng), replace=False).tolist()


def _all(words: list[int], rng: np.random.Generator) -> list[int]:
    return words


def _cut(passage: Passage, choose: _Choice, rng: np.random.Generator) -> Passage:
    return passage.with_only({word for words in passage.segments() for word in choose(words, rng)})


def view_of_text(passage: Passage, rng: np.random.Generator) -> Passage:
    """Return a prefix, a suffix, or some of the words."""
    choices = (_prefix, _suffix, _some)
    return _cut(passage, choices[rng.integers(len(choices))], rng)


def view_of_words(passage: Passage, rng: np.random.Generator, mask_id: int | None) -> Passage:
    """Return a prefix, a suffix, or the sentence with a few words masked; or, as often as all these, the whole.

    The word at a cut is masked. It gets the paper's future or past view, and its neighbour the forward or backward
    view. The mask also shows that the sentence goes on: a bare suffix would teach that a sentence can start inside a
    span. The other words keep the student's task close to tagging.
    """
    if rng.random() < _WHOLE_SHARE:
        return passage
    choices = (_prefix, _suffix, _all)
    choose = choices[rng.integers(len(choices))]
    view = _cut(passage, choose, rng)
    if mask_id is None:
        return view
    if choose is _all:
        masked = {word for words in view.segments() for word in words if rng.random() < _MASKED_SHARE}
    else:
        edge = -1 if choose is _prefix else 0
        segments = zip(view.segments(), passage.segments(), strict=True)
        masked = {kept[edge] for kept, words in segments if len(kept) < len(words)}
    return view.with_masked(masked, mask_id)
