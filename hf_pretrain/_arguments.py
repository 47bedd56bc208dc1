"""A clear error for an argument of the wrong type."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from .errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
# Any other type in an annotation is some kind of list.
_TYPE_NAMES: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    NoneType: "None",
    PathLike: "a path",
    Mapping: "a dict",
}


def _allowed_types(annotation: Any) -> list[type]:
    """Return each type that an annotation allows, without the types of its items."""
    alternatives = (annotation,)
    if get_origin(annotation) in (Union, UnionType):
        alternatives = get_args(annotation)
    return [get_origin(alternative) or alternative for alternative in alternatives]


def _fits(value: object, wanted: type, allowed_types: list[type]) -> bool:
    """Return whether `value` will do as a `wanted`.

    This is more lenient than pydantic, since programs pass NumPy's numbers, and 0 or None for False.
    """
    if wanted is bool:
        return value is None or isinstance(value, Integral | np.bool_)
    if wanted in (int, float) and isinstance(value, bool):
        return False
    if wanted is int:
        return isinstance(value, Integral)
    if wanted is float:
        if Iterable in allowed_types:  # Beside a source, only a float is a share.
            return isinstance(value, float)
        return isinstance(value, Real)
    if wanted in (Iterable, Sequence):
        if isinstance(value, str | bytes):
            return False
        return isinstance(value, Iterable) or hasattr(value, "__getitem__")
    return isinstance(value, wanted)


def _check_argument(name: str, value: object, annotation: Any) -> None:
    allowed_types = _allowed_types(annotation)
    if any(_fits(value, wanted, allowed_types) for wanted in allowed_types):
        return
    type_names = dict.fromkeys(_TYPE_NAMES.get(wanted, "a list") for wanted in allowed_types)
    raise InputError(f"{name} must be {' or '.join(type_names)}, not {value!r:.60}.")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Return `function` with a check of its arguments, though not of their items, against its annotations."""
    signature = inspect.signature(function)

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _check_argument(name, value, signature.parameters[name].annotation)
        return function(*args, **kwargs)

    return wrapper
