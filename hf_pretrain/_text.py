"""Plain text for the terminal. Nothing is passed through a markup language."""

import io
from collections.abc import Sequence

_SMALL = 1e-3  # Four decimals would show one digit of it, or none.
_UNLIMITED_WIDTH = 10_000  # Wide enough that no row of a table is wrapped.


def visible(text: str) -> str:
    """Return `text` with control characters as escapes, so that a user's text cannot drive the terminal."""
    characters = []
    for character in text:
        if character.isprintable() or character == "\n":
            characters.append(character)
        else:
            characters.append(ascii(character)[1:-1])  # Without the quotes.
    return "".join(characters)


def number(value: object) -> str:
    """Return a number as people like to read it, and anything else as `str` gives it."""
    if isinstance(value, float):
        if 0 < abs(value) < _SMALL:
            return f"{value:.2e}"
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return str(value)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Return the rows as lines of text, with the first column aligned left and the others right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    other_columns = [Column(justify="right") for _ in rows[0][1:]]
    grid = Table.grid(Column(), *other_columns, padding=(0, 2))
    for row in rows:
        cells = [Text(visible(number(cell))) for cell in row]
        grid.add_row(*cells)
    output = io.StringIO()
    console = Console(file=output, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    console.print(grid)
    return "\n".join(indent + line.rstrip() for line in output.getvalue().splitlines())
