"""A clear error for an argument of the wrong type."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from numbers import Integral, Real
from types import UnionType
from typing import ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from .errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "True or False", type(None): "None"}


def _fits(value: object, kind: type, kinds: list[type]) -> bool:
    """More lenient than pydantic, since programs pass NumPy's numbers, and 0 or None for False."""
    if kind is bool:
        return value is None or isinstance(value, Integral | np.bool_)
    if kind in (int, float):
        # Beside a source, only a float is a share.
        return isinstance(value, Integral if kind is int else float if Iterable in kinds else Real) and not isinstance(
            value, bool
        )
    if kind in (Iterable, Sequence):
        return not isinstance(value, str | bytes) and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))
    return isinstance(value, kind)


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Checks the arguments against the annotations, but not their items."""
    signature = inspect.signature(function)

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            hint = signature.parameters[name].annotation
            kinds = [
                get_origin(one) or one for one in (get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint])
            ]
            if not any(_fits(value, kind, kinds) for kind in kinds):
                names = (
                    _NAMES.get(kind) or {"PathLike": "a path", "Mapping": "a dict"}.get(kind.__name__, "a list")
                    for kind in kinds
                )
                raise InputError(f"{name} must be {' or '.join(dict.fromkeys(names))}, not {value!r:.60}.")
        return function(*args, **kwargs)

    return wrapper
