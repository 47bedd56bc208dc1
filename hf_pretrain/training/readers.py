"""Which part of a stage reads which settings. The warning about settings that have no effect follows from this."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from .settings import Options

Condition = TypeVar("Condition", bound=Callable[..., bool])


class _Declaration(NamedTuple):
    settings: tuple[str, ...]
    switch: str | None


def reads(*settings: str, switch: str | None = None) -> Callable[[Condition], Condition]:
    """Declare the settings that a part of a stage reads, on the method that says whether the stage has that part.

    The declaration also holds for a subclass's version of the method. A setting that nothing declares is always read.

    Args:
        settings: They have no effect when the method returns False.
        switch: The option that asks for the part. Turning it off is always obeyed, so only "on" can go unread.
    """

    def declare(condition: Condition) -> Condition:
        vars(condition)["declaration"] = _Declaration(settings, switch)
        return condition

    return declare


def _declarations(stage_class: type) -> Iterator[tuple[str, _Declaration]]:
    for base in stage_class.__mro__:
        for name, member in vars(base).items():
            declaration = getattr(member, "declaration", None)
            if isinstance(declaration, _Declaration):
                yield name, declaration


def settings_of_absent_parts(stage: object, options: Options) -> set[str]:
    """Return the settings whose reader this stage does not have."""
    unread: set[str] = set()
    for name, declaration in _declarations(type(stage)):
        has_part = getattr(stage, name)
        if has_part():
            continue
        unread.update(declaration.settings)
        if declaration.switch is not None and getattr(options, declaration.switch):
            unread.add(declaration.switch)
    return unread
