"""Classifying many texts with a model that sums word vectors and n-gram weights, without padding."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.word_vectors import VectorClassification
from ..data.encoding import Encoder
from ..layers.ngrams import PAIR_SHIFT

if TYPE_CHECKING:
    from ..data.hash_tables import Integers

# This is the floor of `F.normalize`, which the model itself uses.
_SMALLEST_NORM = 1e-12


def is_word_bag(model: PreTrainedModel, encoder: Encoder) -> bool:
    """Return whether the model classifies the mean vector of all of a text's distinct words, and of nothing else."""
    if not isinstance(model, VectorClassification):
        return False
    config = model.config
    if config.classifier_pooling != "mean" or not config.distinct_words or config.pool_embeddings:
        return False
    if config.unk_token_id != encoder.tokenizer.unk_token_id:
        return False
    if encoder.chunks is None or encoder.max_length is not None:
        return False
    special_ids = encoder.tokenizer("")["input_ids"]
    return not special_ids


@torch.no_grad()
def ngram_scores(model: PreTrainedModel) -> tuple[Tensor, Tensor]:
    """Return the n-grams' keys, and (keys, labels + 1): their logits, and last their share of the squared norm."""
    if not model.config.ngram_count:
        return torch.zeros(0, dtype=torch.long), torch.zeros(0, model.config.num_labels + 1)
    ngrams = model.ngrams
    idf = ngrams.idf[:, None]
    if model.config.unk_token_id is not None:
        ends_in_unknown_word = ngrams.keys % 2**PAIR_SHIFT == model.config.unk_token_id
        idf = idf.masked_fill(ends_in_unknown_word[:, None], 0)
    return ngrams.keys, torch.cat([ngrams.weight, idf], 1).mul_(idf)


class BulkClassifier:
    """A bulk classifier runs a model on the CPU, for which `is_word_bag` holds, in compiled loops.

    It adds the tokens that it reads to the encoder's counts, from which the encoder's notices are made.
    """

    def __init__(self, model: PreTrainedModel, encoder: Encoder) -> None:
        from ..data import bulk_tokens  # numba is slow to import.
        from . import bulk_kernels

        self._kernels = bulk_kernels
        self._model = model
        self._encoder = encoder
        vectors = model.get_input_embeddings().weight.detach()
        if model.config.classifier_norm == "cosine":
            vectors = F.normalize(vectors, dim=1)
        self._vectors = vectors.numpy()
        if model.config.ngram_count:
            keys, scores = ngram_scores(model)
            self._ngram_scores = scores.numpy()
            self._word_rows, self._pair_table = bulk_kernels.ngram_tables(keys.numpy(), len(vectors))
        self._is_word = np.full(len(vectors), bulk_kernels.UNDECIDED, np.int8)
        assert encoder.chunks is not None
        self._encode = bulk_tokens.BulkEncoder(encoder.tokenizer, encoder.chunks)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> tuple[Tensor, list[int]]:
        """Return the logits (texts, labels), and the indices of the texts that have no known word."""
        ids, ends = self._encode(texts)
        is_unknown = ids == self._model.config.unk_token_id
        self._last_batch = (is_unknown, ends)
        self._encoder.tokens += len(ids)
        self._encoder.unknown += int(np.count_nonzero(is_unknown))
        vector_rows = np.where(is_unknown, self._kernels.NO_ROW, ids)
        logits = self._model.classifier(self._mean_vectors(vector_rows, ends))
        if self._model.config.ngram_count:
            self._add_ngram_logits(logits, ids, ends)
        return logits, self._texts_without_known_words(ids, ends)

    def known_shares(self) -> NDArray[np.float64]:
        """Return the share of each text's words that are in the vocabulary, for the texts of the last call."""
        is_unknown, ends = self._last_batch
        n_known = np.diff(np.concatenate([[0], np.cumsum(~is_unknown)])[ends], prepend=0)
        return n_known / np.maximum(np.diff(ends, prepend=0), 1)

    def _mean_vectors(self, rows: "Integers", ends: "Integers") -> Tensor:
        """Return (texts, size): the mean of each text's distinct rows of the word vectors."""
        totals = np.zeros((len(ends), self._vectors.shape[1]), np.float32)
        counts = self._kernels.add_distinct_rows(totals, self._vectors, rows, ends)
        divisors = torch.from_numpy(counts).clamp(min=1)
        return torch.from_numpy(totals).div_(divisors[:, None])

    def _add_ngram_logits(self, logits: Tensor, ids: "Integers", ends: "Integers") -> None:
        """Add to `logits` the part that comes from each text's words and pairs of words."""
        totals = np.zeros((len(ends), self._ngram_scores.shape[1]), np.float32)  # (texts, labels + 1)
        word_rows = self._word_rows[ids]
        pair_rows = self._kernels.pair_rows(ids, ends, self._pair_table)
        self._kernels.add_distinct_rows(totals, self._ngram_scores, word_rows, ends)
        self._kernels.add_distinct_rows(totals, self._ngram_scores, pair_rows, ends)
        scores = torch.from_numpy(totals)
        norms = scores[:, -1:].sqrt().clamp(min=_SMALLEST_NORM)
        logits.addcdiv_(scores[:, :-1], norms)

    def _texts_without_known_words(self, ids: "Integers", ends: "Integers") -> list[int]:
        # Most texts start with a known word, so the encoder is asked about few ids.
        has_known_word = np.empty(len(ends), np.bool_)
        while True:
            undecided = self._kernels.undecided_ids(ids, ends, self._is_word, has_known_word)
            if len(undecided) == 0:
                return np.flatnonzero(~has_known_word).tolist()
            distinct = np.unique(undecided)
            self._is_word[distinct] = [self._encoder.is_word(token_id) for token_id in distinct.tolist()]
