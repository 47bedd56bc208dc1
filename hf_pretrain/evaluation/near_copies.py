"""Rows that nearly repeat others, as the replies to one ticket do. Across a split, they flatter its estimate."""

import logging

import numpy as np
import regex

from ..base.scripts import is_unspaced
from ..data.copies import group_numbers
from ..data.examples import Example, texts_of

logger = logging.getLogger(__name__)

_WORD = regex.compile(r"\w+")
_MOST_PHRASES = 400_000  # Of all the rows together. The rows after these are not compared.
_MOST_TESTED_ROWS = 500
_MOST_CHARACTERS = 3000  # Of each row.
_PHRASE_WORDS = 3
_PHRASE_CHARACTERS = 12  # In a script without spaces.
_LEAST_SHARED_PHRASES = 4  # So six words in a row. Short queries often have fewer in common.
_LEAST_SHARED_WEIGHT = 0.8  # Of the shorter text's weight, where a phrase weighs more the rarer it is.
_SHARE_TO_WARN = 0.2


def _phrases(example: Example) -> list[str]:
    """Return every run of a few words in the example, or of some characters if its script has no spaces."""
    text = " ".join(texts_of(example))[:_MOST_CHARACTERS].casefold()
    units = _WORD.findall(text)
    size = _PHRASE_WORDS
    if is_unspaced([text]):
        units = list("".join(units))
        size = _PHRASE_CHARACTERS
    return [" ".join(units[start : start + size]) for start in range(len(units) - size + 1)]


def _phrases_of_first_rows(examples: list[Example]) -> list[list[str]]:
    """Return each example's phrases, until there are too many in all."""
    phrases_by_row = []
    n_phrases = 0
    for example in examples:
        phrases = _phrases(example)
        phrases_by_row.append(phrases)
        n_phrases += len(phrases)
        if n_phrases > _MOST_PHRASES:
            break
    return phrases_by_row


def near_copy_share(examples: list[Example]) -> float:
    """Return the share of the examples that nearly contain, or lie inside, one of another group."""
    from sklearn.feature_extraction.text import CountVectorizer  # scikit-learn is slow to import.

    phrases_by_row = _phrases_of_first_rows(examples)
    if not any(phrases_by_row):
        return 0.0
    n_rows = len(phrases_by_row)
    groups = group_numbers(examples[:n_rows])
    vectorizer = CountVectorizer(analyzer=list, binary=True, dtype=np.float32)
    presence = vectorizer.fit_transform(phrases_by_row)  # (rows, phrases)
    presence_by_phrase = presence.T.tocsr()
    rows_per_phrase = np.asarray(presence.sum(0)).ravel()
    # A signature that most rows have weighs almost nothing.
    phrase_weights = np.log((1 + n_rows) / rows_per_phrase) ** 2
    row_weights = presence @ phrase_weights

    tested_rows = np.random.default_rng(0).permutation(n_rows)[:_MOST_TESTED_ROWS]
    n_near_copies = 0
    for row in tested_rows:
        phrase_ids = presence[row].indices
        shared = presence_by_phrase[phrase_ids].T  # (rows, this row's phrases)
        shared_weights = shared @ phrase_weights[phrase_ids]
        shared_counts = shared @ np.ones(len(phrase_ids))
        is_contained = shared_weights >= _LEAST_SHARED_WEIGHT * np.minimum(row_weights, row_weights[row])
        shares_enough = shared_counts >= _LEAST_SHARED_PHRASES
        is_of_another_group = groups != groups[row]
        if (is_contained & shares_enough & is_of_another_group).any():
            n_near_copies += 1
    return n_near_copies / len(tested_rows)


def warn_of_near_copies(examples: list[Example]) -> str:
    """Warn a run that will split `examples` to estimate its score. Return the remark for that score, if any."""
    if any("group" in example for example in examples):
        return ""
    share = near_copy_share(examples)
    if share < _SHARE_TO_WARN:
        return ""
    logger.warning(
        f"About {share:.0%} of the labelled rows nearly repeat others, so a held-out score may be too high. "
        "If a column says which rows belong together, such as a ticket's number, name it with --group-column."
    )
    return f"; about {share:.0%} of the labelled rows nearly repeat others, so this may be too high"
