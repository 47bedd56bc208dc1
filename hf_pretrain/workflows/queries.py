"""`nearest` and `analogy`: questions to a model's embedding matrix."""

from collections.abc import Iterable

from .._arguments import checked
from ..errors import InputError
from ..evaluation.word_vectors import Neighbours, WordVectors
from ..hub.loading import ModelName


def as_words(words: str | Iterable[str] | None) -> list[str]:
    """Return an argument that may be one word, several or None as a list of words."""
    if words is None:
        return []
    if isinstance(words, str):
        return [words]
    found = list(words)
    if not all(isinstance(word, str) for word in found):
        raise InputError(f"Expected words, not {found!r:.60}. Numbers go in `vector`.")
    return found


@checked
def nearest(
    model: ModelName,
    words: str | Iterable[str] | None = None,
    *,
    count: int = 10,
    together: bool = False,
    subtract: str | Iterable[str] | None = None,
    vector: Iterable[float] | None = None,
) -> dict[str, Neighbours]:
    """Return the nearest neighbours of each word, with their cosines: `{word: [(neighbour, cosine), ...]}`.

    Args:
        model: A folder or a Hub id. Any model that has an embedding matrix will do.
        words: One word or several.
        count: How many neighbours to give.
        together: Ask once, for the sum of the words' unit vectors. The key is then that sum, written out.
        subtract: Words to take from that sum. This implies `together`.
        vector: Numbers to ask for, in place of `words`. The key is then `vector`.

    Examples:
        ```python
        print(hf_pretrain.nearest("vectors", ["hated", "great"], subtract="awful", count=3))
        ```
    """
    added = as_words(words)
    subtracted = as_words(subtract)
    has_words = bool(added)
    has_vector = vector is not None
    if has_words == has_vector:
        raise InputError("Give either words or a vector.")
    vectors = WordVectors.from_pretrained(model)
    if vector is not None:
        key = " - ".join(["vector", *subtracted])
        return {key: vectors.nearest(vector, count, subtract=subtracted)}
    if together or subtracted:
        key = " - ".join([" + ".join(added), *subtracted])
        return {key: vectors.nearest(added, count, subtract=subtracted)}
    return {word: vectors.nearest(word, count) for word in added}


@checked
def analogy(model: ModelName, a: str, b: str, c: str, *, count: int = 5) -> Neighbours:
    """Answer "`a` is to `b` as `c` is to what?". Returns the best answers with their cosines.

    Args:
        model: A model folder or a Hub id.
        a: The first word of the known pair.
        b: The second word of the known pair.
        c: The word whose partner is wanted.
        count: How many answers to give.

    Examples:
        ```python
        print(hf_pretrain.analogy("vectors", "awful", "hated", "great"))
        ```
    """
    return WordVectors.from_pretrained(model).analogy(a, b, c, count)
