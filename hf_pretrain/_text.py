"""Plain text for the terminal. Nothing is passed through a markup language."""

import io
from collections.abc import Sequence

_SMALL = 1e-3  # Four decimals would show one digit of it, or none.


def visible(text: str) -> str:
    """Control characters as escapes, so that a user's text cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < _SMALL else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """The first column is aligned left, and the others right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table.grid(Column(), *(Column(justify="right") for _ in rows[0][1:]), padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(visible(number(cell))) for cell in row))
    Console(file=(output := io.StringIO()), width=10_000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(indent + line.rstrip() for line in output.getvalue().splitlines())
