"""How every `forward` takes the arguments that transformers' own models take."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.utils import can_return_tuple

# Each would change the result, so a model that has no such parameter must not let it fall into `**kwargs`.
_ADVICE_IF_REFUSED = {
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
    """Return whether an argument asks for anything. Segment ids that are all zero do not."""
    if name == "token_type_ids" and isinstance(value, Tensor):
        return bool(value.any())
    return value is not None and value is not False


def _apply_output_flags(config: PreTrainedConfig, positional_names: list[str], kwargs: dict[str, Any]) -> None:
    """Add to `kwargs` each `output_...` flag that the config turns on and that the caller has not given."""
    for flag in ("output_hidden_states", "output_attentions"):
        is_given = flag in positional_names or kwargs.get(flag) is not None
        if not is_given and getattr(config, flag):
            kwargs[flag] = True


def model_forward(*also_reads: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that gives `forward` the config's flags, and refuses the arguments that it cannot honour.

    Args:
        also_reads: The arguments that `forward` takes from `**kwargs`.
    """

    def decorate(forward: Callable[..., Any]) -> Callable[..., Any]:
        parameters = list(inspect.signature(forward).parameters)[1:]  # Without `self`.
        refused = [name for name in _ADVICE_IF_REFUSED if name not in (*parameters, *also_reads)]

        @wraps(forward)
        def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
            cache = kwargs.pop("past_key_values", None)
            if cache is not None:
                kwargs["cache"] = cache
            _apply_output_flags(self.config, parameters[: len(args)], kwargs)
            for name in refused:
                if _is_given(name, kwargs.pop(name, None)):
                    raise ValueError(f"{type(self).__name__} does not take `{name}`. {_ADVICE_IF_REFUSED[name]}")
            return forward(self, *args, **kwargs)

        return can_return_tuple(checked)

    return decorate


def given_tokens(input_ids: Tensor | None, inputs_embeds: Tensor | None) -> Tensor:
    """Return the `tokens`, which are either ids (batch, words) or their vectors (batch, words, size)."""
    if input_ids is not None and inputs_embeds is None:
        return input_ids.long()
    if inputs_embeds is None or input_ids is not None:
        raise ValueError("Pass exactly one of `input_ids` and `inputs_embeds`.")
    return inputs_embeds


def is_embedded(tokens: Tensor) -> bool:
    """Return whether `tokens` are vectors, and not ids."""
    return tokens.is_floating_point()


def embedded(tokens: Tensor, embeddings: nn.Module) -> Tensor:
    """Return the vectors (batch, words, size) of `tokens`, which may be vectors already."""
    if is_embedded(tokens):
        return tokens
    return embeddings(tokens)


def as_arguments(tokens: Tensor) -> dict[str, Tensor]:
    """Return `tokens` under the name by which `forward` takes them."""
    if is_embedded(tokens):
        return {"inputs_embeds": tokens}
    return {"input_ids": tokens}


def require_ids(tokens: Tensor, reader: str) -> Tensor:
    """Return `tokens` if they are ids, and otherwise raise an error that says that `reader` needs ids."""
    if is_embedded(tokens):
        raise ValueError(f"{reader} needs `input_ids`, so this model cannot take `inputs_embeds`.")
    return tokens


def check_own_labels(input_ids: Tensor, mask: Tensor, labels: Tensor | None) -> None:
    """Refuse `labels` that differ from the inputs, in a head that makes its own targets. A collator may add a copy."""
    if labels is None:
        return
    if labels.shape != input_ids.shape or ((labels != input_ids) & mask).any():
        raise ValueError("This model takes its targets from `input_ids`. Leave out `labels`, or use mlm=False.")
