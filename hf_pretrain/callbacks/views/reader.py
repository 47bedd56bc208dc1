"""Running any transformers classifier or tagger on passages."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...data.padding import token_batches
from ...errors import InputError
from .course import without_dropout_or_gradient
from .passages import NO_WORD, Passage

_CPU_TOKEN_BUDGET = 1024  # Of a batch without gradient. On a CPU, it is fastest while it stays in the cache.
_GPU_TOKEN_BUDGET = 4096
_LAYERS_FOR_WORDS = 3  # Evenly spaced up to the top, since the middle layers know most about single words.
_LOWER_DEPTH = 5 / 6
_OPENING_TOKENS = 2


class Reader:
    """This pads passages as the tokenizer does, and takes the padding off the model's outputs."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self._model = model
        self._tokenizer = tokenizer

    def text_logits(self, passages: Sequence[Passage]) -> Tensor:
        """Return a classifier's logits (passages, labels)."""
        return self._model(**self._padded(passages), return_dict=True).logits.float()

    def word_logits(self, passages: Sequence[Passage]) -> Tensor:
        """Return a tagger's logits (words, labels) at the first tokens of the words of one passage after another."""
        batch = self._padded(passages)
        logits = self._of_tokens(self._model(**batch, return_dict=True).logits, batch["attention_mask"])
        return torch.cat([rows[passage.word_starts()] for rows, passage in zip(logits, passages, strict=True)]).float()

    def text_states(self, passages: Sequence[Passage]) -> list[Tensor]:
        """Return for each passage what `summaries` gives."""
        return self._states(passages, upper_layers, lambda states, passage: summaries(states, passage.word_starts()[0]))

    def word_states(self, passages: Sequence[Passage]) -> list[Tensor]:
        """Return for each passage its words' states (words, size), from several layers."""
        return self._states(passages, _spaced_layers, _mean_of_each_word)

    def _states(
        self,
        passages: Sequence[Passage],
        join: Callable[[Sequence[Tensor]], Tensor],
        pool: Callable[[Tensor, Passage], Tensor],
    ) -> list[Tensor]:
        pooled = {}
        for indices, layers, mask in self._hidden_states(passages):
            for index, states in zip(indices, self._of_tokens(join(layers), mask), strict=True):
                pooled[index] = pool(states.float().cpu(), passages[index])
        return [pooled[index] for index in range(len(passages))]

    def _hidden_states(self, passages: Sequence[Passage]) -> Iterator[tuple[list[int], Sequence[Tensor], Tensor]]:
        """Yield batches of similar length: their indices, every layer's states, and their attention mask."""
        budget = _CPU_TOKEN_BUDGET if self._model.device.type == "cpu" else _GPU_TOKEN_BUDGET
        for indices in token_batches([len(passage) for passage in passages], budget):
            batch = self._padded([passages[index] for index in indices])
            with without_dropout_or_gradient(self._model):
                output = self._model(**batch, output_hidden_states=True, return_dict=True)
            layers = output.get("hidden_states") or output.get("encoder_hidden_states")
            if not layers:
                raise self._refusal("it does not return its hidden states")
            yield indices, layers, batch["attention_mask"]

    def _padded(self, passages: Sequence[Passage]) -> dict[str, Any]:
        rows = [dict(passage.inputs) for passage in passages]
        batch = self._tokenizer.pad(rows, return_attention_mask=True, return_tensors="pt", verbose=False)
        return {name: tensor.to(self._model.device) for name, tensor in batch.items()}

    def _of_tokens(self, outputs: Tensor, mask: Tensor) -> list[Tensor]:
        """Turn (batch, positions, size) into (tokens, size) for each row. Prompt tuning's positions come first."""
        width = mask.shape[1]
        if outputs.ndim != 3 or outputs.shape[1] < width:
            raise self._refusal("it has no state for each token")
        return [row[-width:][is_token.bool()] for row, is_token in zip(outputs, mask, strict=True)]

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cross-View Training cannot serve {type(self._model).__name__}, because {reason}.")


def upper_layers(layers: Sequence[Tensor]) -> Tensor:
    """Return the states of the top layer, and beside them those of one a little lower: (..., 2 * size)."""
    top = len(layers) - 1
    return torch.cat([layers[top], layers[round(_LOWER_DEPTH * top)]], -1)


def summaries(states: Tensor, first_word: int) -> Tensor:
    """Turn a text's `upper_layers` (tokens, 2 * size) into (3, size): the mean of each, and the top of its opening.

    The top layer's mean says what a text is about. The other two say more of its form, such as what a question asks.
    """
    top, lower = states.chunk(2, -1)
    opening = top[first_word : first_word + _OPENING_TOKENS]
    return torch.stack([top.mean(0), lower.mean(0), opening.mean(0)])


def _spaced_layers(layers: Sequence[Tensor]) -> Tensor:
    top = len(layers) - 1
    chosen = {round(top * step / _LAYERS_FOR_WORDS) for step in range(1, _LAYERS_FOR_WORDS + 1)}
    return torch.cat([layers[index] for index in sorted(chosen)], -1)


def _mean_of_each_word(states: Tensor, passage: Passage) -> Tensor:
    """Turn (tokens, size) into (words, size). The passage's words are numbered without gaps."""
    words = torch.tensor(passage.words)
    in_word = words != NO_WORD
    means = states.new_zeros(len(passage.word_starts()), states.shape[1])
    sizes = words[in_word].bincount()
    return means.index_add_(0, words[in_word], states[in_word]) / sizes[:, None]
