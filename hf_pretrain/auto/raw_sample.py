"""The raw texts that may get pseudo-labels."""

import heapq
import logging
from collections.abc import Callable, Iterable
from itertools import chain

from ..data.copies import text_key
from ..data.examples import Example, T, random_sample, texts_of
from ..data.fingerprints import fingerprint
from ..training.request import Request

logger = logging.getLogger(__name__)


def lasting_sample(items: Iterable[T], size: int, seed: int, example_of: Callable[[T], Example]) -> list[T]:
    """Return a random sample that hardly changes from one round of labelling to the next, and so stays cached."""
    return heapq.nsmallest(size, items, key=lambda item: fingerprint([seed, text_key(example_of(item))]))


def _as_example(texts: tuple[str, ...]) -> Example:
    return dict(zip(("text", "text_pair"), texts, strict=False))


def raw_sample(request: Request, size: int) -> list[Example]:
    """Return at most `size` raw texts in random order, without those that are empty, labelled or held out."""
    labelled = request.labelled
    taken = {text_key(example) for example in chain(labelled.examples, labelled.held_out)}
    new_examples = (row for row in chain(request.raw or (), labelled.pool) if text_key(row) not in taken)
    new_texts = (tuple(texts_of(example)) for example in new_examples)
    with_words = (texts for texts in new_texts if "".join(texts).strip())
    seed = request.setup.seed
    if labelled.classes or labelled.is_reviewed:
        sample = dict.fromkeys(lasting_sample(with_words, size, seed, _as_example))
    else:
        sample = dict.fromkeys(random_sample(with_words, size, seed))

    texts_per_example = len(texts_of(labelled.examples[0])) if labelled.examples else 1
    usable = [texts for texts in sample if len(texts) == texts_per_example]
    if len(usable) < len(sample):
        logger.warning(
            "Some raw texts get no pseudo-label: the labelled and the raw texts must both be pairs, or both be single."
        )
    return list(map(_as_example, usable))
