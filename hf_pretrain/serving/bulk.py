"""Classifying many texts with a model that sums word vectors and n-gram weights, without padding."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.word_vectors import VectorClassification
from ..data.encoding import Encoder
from ..layers.ngrams import PAIR_SHIFT


def is_word_bag(model: PreTrainedModel, encoder: Encoder) -> bool:
    config = model.config
    return (
        isinstance(model, VectorClassification)
        and (config.classifier_pooling, config.distinct_words, config.pool_embeddings) == ("mean", True, False)
        and config.unk_token_id == encoder.tokenizer.unk_token_id
        and encoder.chunks is not None
        and encoder.max_length is None
        and not encoder.tokenizer("")["input_ids"]
    )


@torch.no_grad()
def ngram_scores(model: PreTrainedModel) -> tuple[Tensor, Tensor]:
    """The n-grams' keys, and (keys, labels + 1): their scores, and last their share of the squared norm."""
    if not model.config.ngram_count:
        return torch.zeros(0, dtype=torch.long), torch.zeros(0, model.config.num_labels + 1)
    ngrams = model.ngrams
    idf = (ngrams.idf * (ngrams.keys % 2**PAIR_SHIFT != model.config.unk_token_id))[:, None]
    return ngrams.keys, torch.cat([ngrams.weight, idf], 1).mul_(idf)


class BulkClassifier:
    """For a model on the CPU for which `is_word_bag` holds. The encoder counts the tokens, for its notices."""

    def __init__(self, model: PreTrainedModel, encoder: Encoder) -> None:
        from . import bulk_kernels, bulk_tokens  # numba is slow to import.

        self._kernels, self._model, self._encoder = bulk_kernels, model, encoder
        config, vectors = model.config, model.get_input_embeddings().weight.detach()
        self._vectors = (F.normalize(vectors, dim=1) if config.classifier_norm == "cosine" else vectors).numpy()
        if config.ngram_count:
            keys, scores = ngram_scores(model)
            self._scores, self._tables = scores.numpy(), bulk_kernels.ngram_tables(keys.numpy(), len(vectors))
        self._is_word = np.full(len(vectors), -1, np.int8)  # -1 until the id is met
        assert encoder.chunks is not None
        self._encode = bulk_tokens.BulkEncoder(encoder.tokenizer, encoder.chunks)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> tuple[Tensor, list[int]]:
        """The logits, and which of the texts have no known word."""
        ids, ends = self._encode(texts)
        unknown, encoder = self._model.config.unk_token_id, self._encoder
        encoder.tokens += len(ids)
        encoder.unknown += int(np.count_nonzero(ids == unknown))
        means = np.zeros((len(texts), self._vectors.shape[1]), np.float32)
        counts = self._kernels.add_distinct_rows(means, self._vectors, np.where(ids == unknown, -1, ids), ends)
        logits = self._model.classifier(torch.from_numpy(means).div_(torch.from_numpy(counts).clamp(min=1)[:, None]))
        if self._model.config.ngram_count:
            (word_rows, pairs), totals = self._tables, np.zeros((len(texts), self._scores.shape[1]), np.float32)
            for rows in (word_rows[ids], self._kernels.pair_rows(ids, ends, pairs)):
                self._kernels.add_distinct_rows(totals, self._scores, rows, ends)
            scores = torch.from_numpy(totals)
            logits.addcdiv_(scores[:, :-1], scores[:, -1:].sqrt().clamp(min=1e-12))
        # Most texts start with a known word, so few ids need a look.
        while len(
            undecided := self._kernels.undecided_ids(
                ids, ends, self._is_word, is_known := np.empty(len(ends), np.bool_)
            )
        ):
            new = np.unique(undecided)
            self._is_word[new] = list(map(encoder.is_word, new.tolist()))
        return logits, np.flatnonzero(~is_known).tolist()
