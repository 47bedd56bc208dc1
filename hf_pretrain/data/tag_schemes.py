"""Tags that mark spans. Models learn BIO, which pipelines can group, and results go back to the user's scheme."""

import re
from collections.abc import Iterable, Sequence

SPAN_TAG = re.compile(r"([BIMESLU])-(.+)")
# The prefix of a span's only word, and of the first, an inner and the last word of a longer span.
_PREFIXES = {"BIO": "BBII", "IOB1": "IIII", "BIOES": "SBIE", "BMES": "SBME", "BILOU": "UBIL"}


def spans(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """(type, start, stop) of each span in any of the schemes, read as leniently as `conlleval` does."""
    found, kind, start = set(), None, 0
    for position, tag in enumerate([*tags, "O"]):
        prefix, name = match.groups() if (match := SPAN_TAG.fullmatch(tag)) else ("O", None)
        if kind is not None and (prefix in "BSUO" or name != kind):
            found.add((kind, start, position))
            kind = None
        if name is not None and kind is None:
            kind, start = name, position
        if kind is not None and prefix in "ESLU":
            found.add((kind, start, position + 1))
            kind = None
    return found


def in_scheme(tags: Sequence[str], scheme: str | None) -> list[str]:
    """The same spans, well formed in `scheme`. Other tags, and all of them without a scheme, stay as they are."""
    result, previous = list(tags), None
    for kind, start, stop in sorted(spans(tags), key=lambda span: span[1]) if scheme else ():
        only, first, inner, last = list(_PREFIXES[str(scheme)])
        prefixes = only if stop - start == 1 else first + inner * (stop - start - 2) + last
        if scheme == "IOB1" and previous == (kind, start):
            prefixes = "B" + prefixes[1:]
        result[start:stop], previous = [f"{prefix}-{kind}" for prefix in prefixes], (kind, stop)
    return result


def detect_scheme(sentences: Iterable[Sequence[str]]) -> str | None:
    """The scheme that explains the most sentences; None for plain tags, such as parts of speech."""
    tagged = [list(tags) for tags in sentences]
    names = {tag for tags in tagged for tag in tags} - {"O"}
    if not names or not all(map(SPAN_TAG.fullmatch, names)):
        return None
    return max(_PREFIXES, key=lambda scheme: sum(in_scheme(tags, scheme) == tags for tags in tagged[:2000]))
