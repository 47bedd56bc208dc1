"""A warning for an option that takes one value and is given several. The parser would keep the last in silence."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperOption

logger = logging.getLogger(__name__)


def _given_values(options: Iterable[TyperOption], arguments: list[str]) -> dict[TyperOption, list[str]]:
    """Return the values of each option that is given, in order. A flag's value is its name, as in `--no-header`."""
    options_by_name = {name: option for option in options for name in (*option.opts, *option.secondary_opts)}
    values = defaultdict(list)
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":  # No option follows it.
            break
        name, equals_sign, value = argument.partition("=")
        option = options_by_name.get(name)
        if option is None:
            continue
        if option.is_flag:
            value = name
        elif not equals_sign:
            value = next(remaining, "")
        values[option].append(value)
    return values


class RepeatCheckingCommand(TyperCommand):
    """A command that warns of each value that a later one replaces."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        for option, values in _given_values(options, args).items():
            if not option.multiple and len(set(values)) > 1:
                given = ", ".join(map(repr, values))
                logger.warning(f"{option.opts[0]} takes one value, but was given {given}. Using only the last.")
        return super().parse_args(ctx, args)
