"""Tags that mark spans. Models learn BIO, which pipelines can group, and results go back to the user's scheme."""

import re
from collections.abc import Callable, Iterable, Sequence

Spans = set[tuple[str, int, int]]
SPAN_TAG = re.compile(r"([BIMESLU])-(.+)")
# The prefix of a span's only word, and of the first, an inner and the last word of a longer span.
_PREFIXES = {"BIO": "BBII", "IOB1": "IIII", "BIOES": "SBIE", "BMES": "SBME", "BILOU": "UBIL"}


def spans(tags: Sequence[str]) -> Spans:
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


def is_span_tag(tag: str) -> bool:
    return re.fullmatch(r"O|[BI]|[BIMESLU][-_].+", tag) is not None


def span_reader(tags: Iterable[str]) -> Callable[[Sequence[str]], Spans] | None:
    """What finds the spans in a sentence of this tag set; None if its tags mark none, as parts of speech do not."""
    names = set(tags) - {""}
    marked = names - {"O"}
    if any(map(SPAN_TAG.fullmatch, marked)):
        return spans
    if marked and all(re.fullmatch(r"[BIMESLU]_.+", tag) for tag in marked):
        return lambda sentence: spans([tag.replace("_", "-", 1) for tag in sentence])
    if marked <= set("BIMESLU") and marked & set("BI"):
        return lambda sentence: spans([f"{tag}-span" if tag in marked else tag for tag in sentence])
    # A tag set of single letters may have O for a pronoun.
    if "O" in names and marked and min(map(len, marked)) > 1:
        return lambda sentence: spans([f"I-{tag}" if tag in marked else tag for tag in sentence])
    return None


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
