"""The raw texts that may get pseudo-labels."""

import logging
from itertools import chain

from ..data.copies import text_key
from ..data.examples import Example, random_sample, texts_of
from ..training.request import Request

logger = logging.getLogger(__name__)


def raw_sample(request: Request, size: int) -> list[Example]:
    """Return at most `size` raw texts in random order, without those that are empty, labelled or held out."""
    labelled = request.labelled
    taken = {text_key(example) for example in chain(labelled.examples, labelled.held_out)}
    new_examples = (row for row in chain(request.raw or (), labelled.pool) if text_key(row) not in taken)
    new_texts = (tuple(texts_of(example)) for example in new_examples)
    with_words = (texts for texts in new_texts if "".join(texts).strip())
    sample = dict.fromkeys(random_sample(with_words, size, request.setup.seed))

    texts_per_example = len(texts_of(labelled.examples[0]))
    usable = [texts for texts in sample if len(texts) == texts_per_example]
    if len(usable) < len(sample):
        logger.warning(
            "Some raw texts get no pseudo-label: the labelled and the raw texts must both be pairs, or both be single."
        )
    return [dict(zip(("text", "text_pair"), texts, strict=False)) for texts in usable]
