"""The one rule for "the same text", and the groups of rows that no split may divide."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from .examples import Example, texts_of

Groups = NDArray[np.int64]  # For each row, the number of its group.


def text_key(example: Example) -> str:
    """Return what copies of a text share, whatever their case, spacing and Unicode form."""
    text = unicodedata.normalize("NFKC", "\0".join(texts_of(example)))
    return "".join(text.casefold().split())


def numbered(keys: Iterable[Hashable]) -> Groups:
    """Return one number for each distinct key, counting from 0 in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def group_numbers(examples: Sequence[Example]) -> Groups:
    """Return each example's group. Copies of a text share one, and so do rows with one value of `--group-column`."""
    copies = numbered(map(text_key, examples))
    if not any("group" in example for example in examples):
        return copies
    from scipy.sparse import coo_matrix  # SciPy is slow to import.
    from scipy.sparse.csgraph import connected_components

    # A text that occurs in two groups joins them.
    first_text: dict[str, int] = {}
    linked = [
        first_text.setdefault(example["group"], text) if "group" in example else text
        for example, text in zip(examples, copies.tolist(), strict=True)
    ]
    links = coo_matrix((np.ones(len(copies)), (copies, linked)), (len(copies),) * 2)
    return numbered(connected_components(links, directed=False)[1][copies].tolist())


def shares_group(examples: Sequence[Example], others: Sequence[Example]) -> list[bool]:
    """Return whether each example has the text, or the value of `--group-column`, of one of `others`."""
    texts = set(map(text_key, others))
    groups = {other["group"] for other in others if "group" in other}
    return [text_key(example) in texts or example.get("group") in groups for example in examples]


class GroupedRows(list[Example]):
    """Rows for `Trainer`, which have no text, with the `groups` of the examples that they were made of."""

    def __init__(self, rows: Iterable[Example], groups: Groups) -> None:
        super().__init__(rows)
        self.groups = groups


def groups_of_rows(rows: Sequence[Example]) -> Groups:
    """Return the groups of rows for `Trainer`. Of those that a user has tokenized, equal ones share a group."""
    return rows.groups if isinstance(rows, GroupedRows) else numbered(tuple(row["input_ids"]) for row in rows)
