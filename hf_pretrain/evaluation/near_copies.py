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
_MOST_TESTED = 500
_MOST_CHARACTERS = 3000
_PHRASE_WORDS = 3
_PHRASE_CHARACTERS = 12  # In a script without spaces.
_LEAST_SHARED_PHRASES = 4  # So six words in a row. Short queries often have fewer in common.
_CONTAINED = 0.8  # Of the shorter text's weight, where a phrase weighs more the rarer it is.
_MANY = 0.2


def _phrases(example: Example) -> list[str]:
    text = " ".join(texts_of(example))[:_MOST_CHARACTERS].casefold()
    units = _WORD.findall(text)
    size = _PHRASE_WORDS
    if is_unspaced([text]):
        units = list("".join(units))
        size = _PHRASE_CHARACTERS
    return [" ".join(units[start : start + size]) for start in range(len(units) - size + 1)]


def near_copy_share(examples: list[Example]) -> float:
    """Return the share of the examples that nearly contain, or lie inside, one of another group."""
    from sklearn.feature_extraction.text import CountVectorizer  # scikit-learn is slow to import.

    phrases = []
    total = 0
    for example in examples:
        phrases.append(_phrases(example))
        total += len(phrases[-1])
        if total > _MOST_PHRASES:
            break
    examples = examples[: len(phrases)]
    if not any(phrases):
        return 0.0
    present = CountVectorizer(analyzer=list, binary=True, dtype=np.float32).fit_transform(phrases)  # (rows, phrases)
    # A signature that most rows have then weighs almost nothing.
    weights = np.log((1 + len(examples)) / np.asarray(present.sum(0)).ravel()) ** 2
    totals = present @ weights
    by_phrase = present.T.tocsr()
    groups = group_numbers(examples)
    tested = np.random.default_rng(0).permutation(len(examples))[:_MOST_TESTED]
    count = 0
    for row in tested:
        own = present[row].indices
        holders = by_phrase[own].T  # (rows, this row's phrases)
        is_contained = holders @ weights[own] >= _CONTAINED * np.minimum(totals, totals[row])
        shares_enough = holders @ np.ones(len(own)) >= _LEAST_SHARED_PHRASES
        if (is_contained & shares_enough & (groups != groups[row])).any():
            count += 1
    return count / len(tested)


def warn_of_near_copies(examples: list[Example]) -> str:
    """Warn a run that will split `examples` to estimate its score. Return the remark for that score, if any."""
    if any("group" in example for example in examples):
        return ""
    share = near_copy_share(examples)
    if share < _MANY:
        return ""
    logger.warning(
        f"About {share:.0%} of the labelled rows nearly repeat others, so a held-out score may be too high. "
        "If a column says which rows belong together, such as a ticket's number, name it with --group-column."
    )
    return f"; about {share:.0%} of the labelled rows nearly repeat others, so this may be too high"
