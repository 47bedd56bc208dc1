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


def _numbered(keys: Iterable[Hashable]) -> Groups:
    """Return one number for each distinct key, counting from 0 in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def group_numbers(examples: Sequence[Example]) -> Groups:
    """Return each example's group. Copies of a text share one, and so do rows with one value of `--group-column`."""
    text_numbers = _numbered(map(text_key, examples))
    if not any("group" in example for example in examples):
        return text_numbers
    from scipy.sparse import coo_matrix  # SciPy is slow to import.
    from scipy.sparse.csgraph import connected_components

    # Each text is linked to the first text of its row's group, so a text that occurs in two groups joins them.
    first_text_of_group: dict[str, int] = {}
    linked_texts = []
    for example, text_number in zip(examples, text_numbers.tolist(), strict=True):
        if "group" in example:
            first_text_of_group.setdefault(example["group"], text_number)
            linked_texts.append(first_text_of_group[example["group"]])
        else:
            linked_texts.append(text_number)
    n_rows = len(examples)
    links = coo_matrix((np.ones(n_rows), (text_numbers, linked_texts)), shape=(n_rows, n_rows))
    _, component_of_text = connected_components(links, directed=False)
    return _numbered(component_of_text[text_numbers].tolist())


def shares_group(examples: Sequence[Example], others: Sequence[Example]) -> list[bool]:
    """Return whether each example has the text, or the value of `--group-column`, of one of `others`."""
    texts = set(map(text_key, others))
    groups = {other["group"] for other in others if "group" in other}
    return [text_key(example) in texts or example.get("group") in groups for example in examples]


class GroupedRows(list[Example]):
    """This list holds rows for `Trainer`, which have no text, with the `groups` of the examples they were made of."""

    def __init__(self, rows: Iterable[Example], groups: Groups) -> None:
        super().__init__(rows)
        self.groups = groups


def groups_of_rows(rows: Sequence[Example]) -> Groups:
    """Return the groups of rows for `Trainer`. Of those that a user has tokenized, equal ones share a group."""
    if isinstance(rows, GroupedRows):
        return rows.groups
    return _numbered(tuple(row["input_ids"]) for row in rows)
