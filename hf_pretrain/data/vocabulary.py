"""Moving an embedding matrix between vocabularies, matching words by their strings."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, TokenizersBackend

from ..errors import InputError

_SPECIAL_IDS = ("pad_token_id", "unk_token_id", "bos_token_id", "eos_token_id")


def vocabulary_settings(tokenizer: TokenizersBackend) -> dict[str, int | None]:
    """The config fields that follow from a tokenizer."""
    return {"vocab_size": len(tokenizer)} | {name: getattr(tokenizer, name) for name in _SPECIAL_IDS}


def word_embeddings(model: PreTrainedModel) -> nn.Embedding:
    if (embeddings := model.get_input_embeddings()) is None:
        raise InputError(
            f"This {model.config.model_type} model reads characters and has no embedding matrix. "
            "Use a classifier or a tagger made from it."
        )
    return embeddings


def word_vectors_of(model: PreTrainedModel, tokenizer: TokenizersBackend) -> tuple[list[str], Tensor]:
    """The words and their (words, size) vectors, without the special tokens whose rows are zero."""
    matrix = word_embeddings(model).weight.detach().float().cpu()
    unused = {index for index in tokenizer.all_special_ids if not matrix[index].any()}
    tokens = map(tokenizer.backend_tokenizer.id_to_token, range(len(matrix)))  # Several times faster than `get_vocab`.
    words = {row: word for row, word in enumerate(tokens) if word is not None and row not in unused}
    return list(words.values()), matrix[torch.from_numpy(np.fromiter(words, np.int64))]


def transfer_vocabulary(
    model: PreTrainedModel, old_tokenizer: TokenizersBackend, new_tokenizer: TokenizersBackend
) -> PreTrainedModel:
    """A copy of `model` for `new_tokenizer`. Known words keep their rows and biases.

    New words start at the mean of the old ones, or at their usual initial values if the model says so.
    """
    config = copy.deepcopy(model.config)
    config.update(vocabulary_settings(new_tokenizer))
    new_model = type(model)(config)
    old_ids = old_tokenizer.get_vocab()
    new_rows, old_rows = torch.tensor(
        [(row, old_ids[word]) for word, row in new_tokenizer.get_vocab().items() if word in old_ids]
    ).T
    by_word = {
        name
        for name, module in model.named_modules()
        if module is model.get_input_embeddings() or hasattr(module, "counts")
    }
    state = new_model.state_dict()
    for name, old in model.state_dict().items():
        if name.rpartition(".")[0] not in by_word:
            state[name].copy_(old)
            continue
        if model.new_words_start_at_mean and old.is_floating_point():
            state[name].copy_(old.mean(0))
        state[name][new_rows] = old.cpu()[old_rows]
    return new_model.to(model.device).train(model.training)


def start_from_vectors(
    model: PreTrainedModel, tokenizer: TokenizersBackend, words: Sequence[str], vectors: Tensor
) -> int:
    """Copy `vectors` into the model's embedding matrix, and scale the other rows to match. Returns how many."""
    # A lower-casing model takes the first, so the most frequent, spelling of each word in cased vectors.
    rows = {word.lower(): row for row, word in reversed(list(enumerate(words)))} | {
        word: row for row, word in enumerate(words)
    }
    matrix = model.get_input_embeddings().weight.data
    found = [
        (index, rows[word]) for word, index in tokenizer.get_vocab().items() if word in rows and index < len(matrix)
    ]
    if found:
        indices, sources = torch.tensor(found).T
        matrix *= 0.5 * vectors[sources].std() / matrix.std()
        matrix[indices] = vectors[sources].to(matrix)
    return len(found)
