"""The two standard benchmarks of word vectors, analogies and similarities, scored as gensim scores them."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._files import read_lines
from ..errors import InputError

logger = logging.getLogger(__name__)

_BENCHMARK_WORDS = 300_000  # gensim's default: the benchmarks look at this many words from the top of the table.
_QUESTIONS_AT_ONCE = 256
_CANDIDATES = 16  # An analogy's answer is the first of this many nearest words that is not in its question.
_SIMILARITY_CELLS = 3
_ANALOGY_CELLS = 4
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_CHARACTERS_SHOWN = 60


class _Item(NamedTuple):
    """The four words of an analogy, or two words with the score that people gave their similarity."""

    words: list[str]
    human_score: float | None = None


def score_benchmark(path: str | os.PathLike[str], words: Sequence[str], unit_vectors: Tensor) -> dict[str, float]:
    """Return the scores of `unit_vectors` (words, size) on the items of a file that have no unknown word."""
    items = list(_read_items(Path(path)))
    words = words[:_BENCHMARK_WORDS]
    # Case is ignored, and a word is the first row that has its letters.
    first_rows: dict[str, int] = {}
    for row, word in enumerate(words):
        first_rows.setdefault(word.upper(), row)

    known = [item for item in items if all(word.upper() in first_rows for word in item.words)]
    are_analogies = len(items) > 0 and items[0].human_score is None
    least_items = 1 if are_analogies else 2
    if len(known) < least_items:
        raise InputError(f"{path}: the vocabulary covers {len(known)} of its {len(items)} items, too few to score.")

    item_rows = torch.tensor([[first_rows[word.upper()] for word in item.words] for item in known])
    if are_analogies:
        first_row_of_row = torch.tensor([first_rows[word.upper()] for word in words])
        scores = {"accuracy": _analogy_accuracy(unit_vectors[: len(words)], item_rows, first_row_of_row)}
    else:
        scores = _correlations(unit_vectors, item_rows, [item.human_score for item in known])
    return scores | {"coverage": len(known) / len(items), "examples": len(known)}


def _analogy_accuracy(unit_vectors: Tensor, questions: Tensor, first_row_of_row: Tensor) -> float:
    """Return the share of `questions` (questions, 4) whose last word is the nearest to b - a + c.

    `first_row_of_row` maps each row to the first one that differs from it in case at most.
    """
    n_correct = 0
    for batch in questions.split(_QUESTIONS_AT_ONCE):
        a, b, c, expected = batch.T
        queries = unit_vectors[b] - unit_vectors[a] + unit_vectors[c]
        nearest = (queries @ unit_vectors.T).topk(min(_CANDIDATES, len(unit_vectors))).indices
        candidates = first_row_of_row[nearest]  # (batch, candidates)
        is_allowed = (candidates[:, :, None] != batch[:, None, :-1]).all(2)
        first_allowed = is_allowed.int().argmax(1, keepdim=True)
        answers = candidates.gather(1, first_allowed)[:, 0]
        n_correct += int((answers == expected).sum())
    return n_correct / len(questions)


def _correlations(unit_vectors: Tensor, pairs: Tensor, human_scores: Sequence[float | None]) -> dict[str, float]:
    """Return how the cosines of `pairs` (pairs, 2) correlate with people's scores."""
    from scipy.stats import pearsonr, spearmanr  # SciPy is slow to import.

    cosines = (unit_vectors[pairs[:, 0]] * unit_vectors[pairs[:, 1]]).sum(1).tolist()
    return {
        "pearson": float(pearsonr(human_scores, cosines).statistic),
        "spearman": float(spearmanr(human_scores, cosines).statistic),
    }


def _read_items(path: Path) -> Iterator[_Item]:
    """Yield the items of a file, whose first line with any cells settles which benchmark it is."""
    n_cells = None
    for number, line in enumerate(read_lines(path), 1):
        cells = _cells(line)
        if not any(cells):
            continue
        is_scored_pair = len(cells) == _SIMILARITY_CELLS and _NUMBER.fullmatch(cells[-1]) is not None
        if n_cells is None:
            n_cells = len(cells)
            if n_cells == _SIMILARITY_CELLS and not is_scored_pair:
                logger.warning(f"{path}, line {number}: taking {line.strip()[:_CHARACTERS_SHOWN]!r} for a header.")
                continue
        if n_cells == _SIMILARITY_CELLS and is_scored_pair:
            first, second, score = cells
            yield _Item([first, second], float(score.replace(",", ".")))
        elif n_cells == len(cells) == _ANALOGY_CELLS:
            yield _Item(cells)
        else:
            raise InputError(
                f"{path}, line {number}: word vectors are scored on lines of four words (analogies) or of two words "
                "and a score. To score labelled texts, first make a classifier with `train`."
            )


def _cells(line: str) -> list[str]:
    """Return the cells of a line. A comment, a section's title and a spreadsheet's `sep=` line have none."""
    if line.startswith(("#", ":", "sep=")):
        return []
    return [cell.strip().strip('"') for cell in line.strip().split(_separator(line))]


def _separator(line: str) -> str | None:
    """Return the first mark that occurs often enough to separate an item's cells, or None for white space."""
    for mark in "\t;,":
        if line.count(mark) >= _SIMILARITY_CELLS - 1:
            return mark
    return None
