"""Classifying many texts with a model that sums word vectors and n-gram weights, without padding."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.word_vectors import VectorClassification
from ..data.encoding import Encoder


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


class BulkClassifier:
    """For a model on the CPU for which `is_word_bag` holds. The encoder counts the tokens, for its notices."""

    def __init__(self, model: PreTrainedModel, encoder: Encoder) -> None:
        from . import bulk_kernels  # numba is slow to import.

        self._kernels, self._model, self._encoder = bulk_kernels, model, encoder
        config, vectors = model.config, model.get_input_embeddings().weight.detach()
        self._vectors = (F.normalize(vectors, dim=1) if config.classifier_norm == "cosine" else vectors).numpy()
        keys, idf, weight = torch.zeros(0, dtype=torch.long), torch.zeros(0), torch.zeros(0, config.num_labels)
        if config.ngram_count:
            keys, idf, weight = model.ngrams.keys, model.ngrams.idf, model.ngrams.weight.detach()
        self._scores = (torch.cat([weight, idf[:, None]], 1) * idf[:, None]).numpy()
        self._tables = bulk_kernels.ngram_tables(keys.numpy(), len(vectors))
        self._is_word = np.full(len(vectors), -1, np.int8)  # -1 until the id is met
        self._chunks = bulk_kernels.ChunkTable(encoder.chunks, encoder.tokenizer.splits_at_spaces)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> tuple[Tensor, list[int]]:
        """The logits, and which of the texts have no known word."""
        ids, ends = self._chunks.encode(texts)
        unknown, encoder = self._model.config.unk_token_id, self._encoder
        encoder.tokens += len(ids)
        encoder.unknown += int(np.count_nonzero(ids == unknown))
        means, scores = self._kernels.bag_features(ids, ends, unknown, self._vectors, self._scores, *self._tables)
        # Most texts start with a known word, so few ids need a look.
        while len(
            undecided := self._kernels.undecided_ids(
                ids, ends, self._is_word, is_known := np.empty(len(ends), np.bool_)
            )
        ):
            new = np.unique(undecided)
            self._is_word[new] = list(map(encoder.is_word, new.tolist()))
        logits = self._model.classifier(torch.from_numpy(means)).add_(torch.from_numpy(scores))
        return logits, np.flatnonzero(~is_known).tolist()
