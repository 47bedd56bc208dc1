"""`nearest` and `analogy`: questions to a model's embedding matrix."""

from collections.abc import Iterable

from .._arguments import checked
from ..errors import InputError
from ..evaluation.word_vectors import Neighbours, WordVectors
from ..hub.loading import ModelName


def as_words(words: str | Iterable[str] | None) -> list[str]:
    found = [words] if isinstance(words, str) else list(() if words is None else words)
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
    """The nearest neighbours of each word, with their cosines: `{word: [(neighbour, cosine), ...]}`.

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
    added, taken = as_words(words), as_words(subtract)
    if bool(added) == (vector is not None):
        raise InputError("Give either words or a vector.")
    vectors, minus = WordVectors.from_pretrained(model), "".join(f" - {word}" for word in taken)
    if vector is not None:
        return {f"vector{minus}": vectors.nearest(vector, count, subtract=taken)}
    if together or taken:
        return {" + ".join(added) + minus: vectors.nearest(added, count, subtract=taken)}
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
