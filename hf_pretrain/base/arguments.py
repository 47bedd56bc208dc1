"""How every `forward` takes the arguments that transformers' own models take."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from torch import Tensor
from transformers.utils import can_return_tuple

# Each would change the result, so a model that has no such parameter must not let it fall into `**kwargs`.
_WITHOUT = {
    "inputs_embeds": "Pass the whole output of its tokenizer instead.",
    "position_ids": "It has no position embeddings.",
    "output_attentions": "It has no attention weights to return.",
    "output_hidden_states": "Its `base_model` returns them.",
    "head_mask": "Leave it out.",
    "encoder_hidden_states": "It has no cross-attention.",
    "cache": "Only a base model or a language model carries state (`cache` or `past_key_values`).",
    "shift_labels": "Only a causal language model accepts it.",
    "token_type_ids": "It has no segment embeddings. Its tokenizer marks a pair with a token.",
}


def _is_given(name: str, value: object) -> bool:
    if name == "token_type_ids" and isinstance(value, Tensor):
        return bool(value.any())
    return value is not None and value is not False


def model_forward(*also_reads: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives `forward` the config's `return_dict` and `output_...` flags, and refuses what it cannot honour.

    Args:
        also_reads: What it takes from `**kwargs`.
    """

    def decorate(forward: Callable[..., Any]) -> Callable[..., Any]:
        names = list(inspect.signature(forward).parameters)[1:]
        refused = [name for name in _WITHOUT if name not in (*names, *also_reads)]

        @wraps(forward)
        def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
            if (cache := kwargs.pop("past_key_values", None)) is not None:
                kwargs["cache"] = cache
            for flag in ("output_hidden_states", "output_attentions"):
                if flag not in names[: len(args)] and kwargs.get(flag) is None and getattr(self.config, flag):
                    kwargs[flag] = True
            for name in refused:
                if _is_given(name, kwargs.pop(name, None)):
                    raise ValueError(f"{type(self).__name__} does not take `{name}`. {_WITHOUT[name]}")
            return forward(self, *args, **kwargs)

        return can_return_tuple(checked)

    return decorate


def given_tokens(input_ids: Tensor | None, inputs_embeds: Tensor | None) -> Tensor:
    """`tokens` are either: ids (batch, words), or their vectors (batch, words, size)."""
    if input_ids is not None and inputs_embeds is None:
        return input_ids.long()
    if inputs_embeds is None or input_ids is not None:
        raise ValueError("Pass exactly one of `input_ids` and `inputs_embeds`.")
    return inputs_embeds


def is_embedded(tokens: Tensor) -> bool:
    return tokens.is_floating_point()


def as_arguments(tokens: Tensor) -> dict[str, Tensor]:
    return {"inputs_embeds" if is_embedded(tokens) else "input_ids": tokens}


def require_ids(tokens: Tensor, reader: str) -> Tensor:
    if is_embedded(tokens):
        raise ValueError(f"{reader} needs `input_ids`, so this model cannot take `inputs_embeds`.")
    return tokens


def check_own_labels(input_ids: Tensor, mask: Tensor, labels: Tensor | None) -> None:
    """For a pre-training head that makes its targets from its inputs, when a collator has added them as `labels`."""
    if labels is not None and (labels.shape != input_ids.shape or bool(((labels != input_ids) & mask).any())):
        raise ValueError("This model takes its targets from `input_ids`. Leave out `labels`, or use mlm=False.")
