"""Moving an embedding matrix between vocabularies, matching words by their strings."""

import copy
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel, TokenizersBackend

from ..errors import InputError

_SPECIAL_IDS = ("pad_token_id", "unk_token_id", "bos_token_id", "eos_token_id")
# Beside imported vectors, the rows of other words have this share of their standard deviation.
_OTHER_ROWS_SPREAD = 0.5


def vocabulary_settings(tokenizer: TokenizersBackend) -> dict[str, int | None]:
    """Return the config fields that follow from a tokenizer."""
    special_ids = {name: getattr(tokenizer, name) for name in _SPECIAL_IDS}
    return {"vocab_size": len(tokenizer), **special_ids}


def word_embeddings(model: PreTrainedModel) -> nn.Embedding:
    """Return a model's input embeddings, and refuse a model that has none."""
    embeddings = model.get_input_embeddings()
    if embeddings is None:
        raise InputError(
            f"This {model.config.model_type} model reads characters and has no embedding matrix. "
            "Use a classifier or a tagger made from it."
        )
    return embeddings


def word_vectors_of(model: PreTrainedModel, tokenizer: TokenizersBackend) -> tuple[list[str], Tensor]:
    """Return the words and their (words, size) vectors, without the special tokens whose rows are zero."""
    matrix = word_embeddings(model).weight.detach().float().cpu()
    unused_rows = {row for row in tokenizer.all_special_ids if not matrix[row].any()}
    id_to_token = tokenizer.backend_tokenizer.id_to_token  # Several times faster than `get_vocab`.
    words = []
    rows = []
    for row in range(len(matrix)):
        word = id_to_token(row)
        if word is not None and row not in unused_rows:
            words.append(word)
            rows.append(row)
    return words, matrix[torch.from_numpy(np.array(rows, np.int64))]


def subword_vectors(model: PreTrainedModel, tokenizer: TokenizersBackend, spellings: Sequence[str]) -> Tensor:
    """Return (words, size): the mean vector of each word's n-grams in a model with subwords, or zeros without any."""
    table = model.base_model.subwords.weight
    buckets = [tokenizer.subwords.buckets(spelling) for spelling in spellings]
    rows = torch.tensor(list(chain.from_iterable(buckets)), dtype=torch.long, device=table.device)
    starts = torch.tensor([0, *map(len, buckets)], device=table.device).cumsum(0)
    return F.embedding_bag(rows, table, starts, mode="mean", include_last_offset=True).float().cpu()


def transfer_vocabulary(
    model: PreTrainedModel, old_tokenizer: TokenizersBackend, new_tokenizer: TokenizersBackend
) -> PreTrainedModel:
    """Return a copy of `model` for `new_tokenizer`. Known words keep their rows and biases.

    New words start at the mean of the old ones, or at their usual initial values if the model says so.
    """
    config = copy.deepcopy(model.config)
    config.update(vocabulary_settings(new_tokenizer))
    new_model = type(model)(config)
    new_rows, old_rows = _rows_of_shared_words(new_tokenizer.get_vocab(), old_tokenizer.get_vocab())
    word_modules = _modules_with_a_row_per_word(model)
    new_state = new_model.state_dict()
    for name, old_tensor in model.state_dict().items():
        new_tensor = new_state[name]
        module_name = name.rpartition(".")[0]
        if module_name not in word_modules:
            new_tensor.copy_(old_tensor)
            continue
        if model.new_words_start_at_mean and old_tensor.is_floating_point():
            new_tensor.copy_(old_tensor.mean(0))
        new_tensor[new_rows] = old_tensor.cpu()[old_rows]
    return new_model.to(model.device).train(model.training)


def start_from_vectors(
    model: PreTrainedModel, tokenizer: TokenizersBackend, words: Sequence[str], vectors: Tensor
) -> int:
    """Copy `vectors` into the model's embedding matrix, scale the other rows to match, and return how many it took."""
    matrix = model.get_input_embeddings().weight.data
    vocabulary = {word: row for word, row in tokenizer.get_vocab().items() if row < len(matrix)}
    matrix_rows, vector_rows = _rows_of_shared_words(vocabulary, _rows_by_spelling(words))
    if len(matrix_rows) == 0:
        return 0
    known_vectors = vectors[vector_rows]
    matrix *= _OTHER_ROWS_SPREAD * known_vectors.std() / matrix.std()
    matrix[matrix_rows] = known_vectors.to(matrix)
    return len(matrix_rows)


def _rows_of_shared_words(target: dict[str, int], source: dict[str, int]) -> tuple[Tensor, Tensor]:
    """Return, for the words that two vocabularies share, their rows in the first and their rows in the second."""
    shared = [word for word in target if word in source]
    target_rows = torch.tensor([target[word] for word in shared], dtype=torch.int64)
    source_rows = torch.tensor([source[word] for word in shared], dtype=torch.int64)
    return target_rows, source_rows


def _modules_with_a_row_per_word(model: PreTrainedModel) -> set[str]:
    """Return the names of the input embeddings, and of the modules that keep each word's `counts`."""
    embeddings = model.get_input_embeddings()
    return {name for name, module in model.named_modules() if module is embeddings or hasattr(module, "counts")}


def _rows_by_spelling(words: Sequence[str]) -> dict[str, int]:
    """Return each word's row, under its own spelling and under that in lower case."""
    rows: dict[str, int] = {}
    # A lower-casing model takes the first, so the most frequent, spelling of each word in cased vectors.
    for row, word in enumerate(words):
        rows.setdefault(word.lower(), row)
    # A word that is spelt just so comes before that.
    for row, word in enumerate(words):
        rows[word] = row
    return rows
