"""Nearest neighbours, analogies, and the two standard benchmarks, for any model's embedding matrix."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel, TokenizersBackend

from .._files import read_lines
from ..base.tokenization_base import WordTokenizer, encodable
from ..data.vocabulary import word_vectors_of
from ..errors import InputError
from ..hub.loading import load_model

logger = logging.getLogger(__name__)

# gensim's default: the benchmarks look at this many words from the top of the table.
_BENCHMARK_WORDS = 300_000
Neighbours = list[tuple[str, float]]


class WordVectors:
    """Nearest neighbours, analogies and benchmarks for any model's embedding matrix.

    Args:
        model: A loaded model that has an embedding matrix.
        tokenizer: The model's tokenizer.

    Attributes:
        words: The vocabulary, without special tokens that were never trained.
        vectors: (words, size), not normalised.

    Examples:
        ```python
        print(hf_pretrain.WordVectors.from_pretrained("vectors").similarity("great", "fine"))
        ```
    """

    def __init__(self, model: PreTrainedModel, tokenizer: TokenizersBackend) -> None:
        self.words, self.vectors = word_vectors_of(model, tokenizer)
        self._rows = {word: row for row, word in enumerate(self.words)}
        self._unit = F.normalize(self.vectors, dim=1)
        self._tokenizer = tokenizer

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str]) -> Self:
        return cls(*load_model(model, "cpu"))

    def _find(self, word: str) -> int | None:
        if word not in self._rows and isinstance(self._tokenizer, WordTokenizer):
            # "New York" may be `new_york`.
            word = "_".join(self._tokenizer.word_splitter()(word))
        return self._rows.get(word)

    def _row(self, word: str) -> int:
        if (row := self._find(word)) is None:
            if parts := self._parts(word):
                raise InputError(
                    f"This model reads {word!r} as {parts[:8]}, and has no vector for the whole word. "
                    "Query one of those tokens."
                )
            raise InputError(f"{word!r} is not in the vocabulary. Train on text that has it, or lower min_count.")
        return row

    def _parts(self, word: str) -> list[str]:
        parts = self._tokenizer.tokenize(encodable(word))
        return (
            parts
            if len(parts) > 1 and all(part in self._rows for part in parts) and self._tokenizer.unk_token not in parts
            else []
        )

    @property
    def has_learnt_words(self) -> bool:
        """Whether the model learnt the words of a script without spaces."""
        return getattr(self._tokenizer, "has_learnt_words", False)

    def tokens(self, word: str) -> list[str]:
        """The tokens that stand for `word` in a query. That is one, but for a Chinese word that was not learnt."""
        if not isinstance(self._tokenizer, WordTokenizer):
            # In byte pairs, a word's token holds the space before it. Without that it is the end of another word.
            for found in (self._tokenizer.tokenize(encodable(spelt)) for spelt in (f" {word}", word)):
                if len(found) == 1 and found[0] != self._tokenizer.unk_token and found[0] in self._rows:
                    return found
        if self.has_learnt_words and word not in self and (parts := self._parts(word)):
            logger.warning(f"{word!r} was not learnt as one word, so the mean of {parts[:8]} is used instead.")
            return parts
        return [self.words[self._row(word)]]

    def unit_vector(self, tokens: Iterable[str]) -> Tensor:
        """The direction of the tokens' mean, with length 1."""
        return F.normalize(self._unit[list(map(self._row, tokens))].sum(0), dim=0)

    def __contains__(self, word: str) -> bool:
        return self._find(word) is not None

    def __getitem__(self, word: str) -> Tensor:
        return self.vectors[self._row(word)]

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words' vectors."""
        return float(self._unit[self._row(first)] @ self._unit[self._row(second)])

    def nearest(
        self, word: str | Iterable[str] | Iterable[float], count: int = 10, *, subtract: str | Iterable[str] = ()
    ) -> Neighbours:
        """The words with the highest cosine to the query. The query's own words are left out.

        Args:
            word: A word, several words, or a vector. Several are added up, each at length 1.
            count: How many to give.
            subtract: Words to take from that sum.
        """
        items: list[Any] = [word] if isinstance(word, str) else list(word)
        taken = list(map(self.tokens, [subtract] if isinstance(subtract, str) else subtract))
        if items and all(isinstance(item, str) for item in items):
            added = list(map(self.tokens, items))
            query = torch.stack(list(map(self.unit_vector, added))).sum(0)
        else:
            added, query = [], F.normalize(self._as_vector(items), dim=0)
        query = query - sum(map(self.unit_vector, taken))
        if taken and query.norm() < 1e-5:
            raise InputError("The vectors of this query add up to zero, so it has no neighbours.")
        return self._closest(query, [self._row(token) for tokens in added + taken for token in tokens], count)

    def _as_vector(self, items: list[Any]) -> Tensor:
        try:
            vector = torch.tensor([float(item) for item in items if not isinstance(item, str)])
        except (TypeError, ValueError):
            vector = torch.zeros(0)
        if not (len(items) == len(vector) == self.vectors.shape[1] and vector.isfinite().all() and vector.any()):
            raise InputError(
                f"Give words, or a vector of {self.vectors.shape[1]} finite numbers that are not all zero."
            )
        return vector

    def analogy(self, a: str, b: str, c: str, count: int = 1) -> Neighbours:
        """`a` is to `b` as `c` is to what? The words nearest b - a + c on unit vectors, those three excepted."""
        return self.nearest([b, c], count, subtract=a)

    def _closest(self, query: Tensor, excepted: list[int], count: int) -> Neighbours:
        if count < 0:
            raise InputError(f"count is {count}; it cannot be negative.")
        cosines = self._unit @ F.normalize(query, dim=0)
        cosines[excepted] = -torch.inf
        best = cosines.topk(min(count, len(cosines) - len(set(excepted))))
        return list(zip(map(self.words.__getitem__, best.indices.tolist()), best.values.tolist(), strict=True))

    def benchmark(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """Score a file of analogies (`a b c d` lines) or of similarities (`word word score` lines), as gensim does.

        Case is ignored. Items with an unknown word are left out, and `coverage` is the share that remain.
        """
        items = list(_read_benchmark(Path(path)))
        first_rows = {word.upper(): row for row, word in reversed(list(enumerate(self.words[:_BENCHMARK_WORDS])))}
        known = [(words, score) for words, score in items if all(word.upper() in first_rows for word in words)]
        is_analogy = bool(items) and items[0][1] is None
        if len(known) < 2 - is_analogy:
            raise InputError(f"{path}: the vocabulary covers {len(known)} of its {len(items)} items, too few to score.")
        rows = torch.tensor([[first_rows[word.upper()] for word in words] for words, _ in known])
        if is_analogy:
            spellings = torch.tensor([first_rows[word.upper()] for word in self.words[:_BENCHMARK_WORDS]])
            scores = {"accuracy": self._analogy_accuracy(rows, spellings)}
        else:
            scores = self._correlations(rows, [score for _, score in known])
        return scores | {"coverage": len(known) / len(items), "examples": len(known)}

    def _analogy_accuracy(self, questions: Tensor, spellings: Tensor) -> float:
        """`spellings` maps each row to the first row that differs from it in case at most."""
        unit, correct = self._unit[: len(spellings)], 0
        for batch in questions.split(256):
            a, b, c, answer = batch.T
            candidates = spellings[((unit[b] - unit[a] + unit[c]) @ unit.T).topk(min(16, len(unit))).indices]
            allowed = (candidates[:, :, None] != batch[:, None, :3]).all(2)
            correct += int((candidates.gather(1, allowed.int().argmax(1, keepdim=True))[:, 0] == answer).sum())
        return correct / len(questions)

    def _correlations(self, pairs: Tensor, judged: Sequence[float | None]) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr  # Slow to import.

        cosines = (self._unit[pairs[:, 0]] * self._unit[pairs[:, 1]]).sum(1).tolist()
        return {"pearson": float(pearsonr(judged, cosines)[0]), "spearman": float(spearmanr(judged, cosines)[0])}


def _read_benchmark(path: Path) -> Iterator[tuple[list[str], float | None]]:
    width = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip() or line.startswith(("#", ":", "sep=")):
            continue
        separator = next((mark for mark in "\t;," if line.count(mark) >= 2), None)
        cells = [cell.strip().strip('"') for cell in line.strip().split(separator)]
        if not any(cells):
            continue
        is_pair = len(cells) == 3 and re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", cells[2]) is not None
        if width is None and len(cells) == 3 and not is_pair:
            logger.warning(f"{path}, line {number}: taking {line.strip()[:60]!r} for a header.")
            width = 3
            continue
        width = width or len(cells)
        if len(cells) != width or not (is_pair or width == 4):
            raise InputError(
                f"{path}, line {number}: word vectors are scored on lines of four words (analogies) or of two words "
                "and a score. To score labelled texts, first make a classifier with `train`."
            )
        yield (cells[:2], float(cells[2].replace(",", "."))) if is_pair else (cells, None)
