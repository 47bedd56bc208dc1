"""A labelled span of characters or of tokens, read from the forms in which annotation tools write one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .records import Record

_LABEL_KEYS = ("label", "labels", "entity", "entity_group", "entity_type", "type", "tag")
# A message shows at most this many characters of what is not a span.
_SHOWN_CHARACTERS = 80


class Span(NamedTuple):
    """A span is a labelled stretch of a text, or of a list of tokens."""

    start: int
    end: int
    label: str
    quoted: str | None = None  # The text that the tool says it covers.

    def describe(self) -> str:
        """Return the span as a message shows it."""
        return str([self.start, self.end, self.label])


def parse_span(item: Any, record: Record) -> Span:
    """Return the span that a list of three, or an object with named fields, stands for."""
    try:
        start, end, written_label, quoted = _fields_of(item)
    except (KeyError, TypeError, ValueError, OverflowError):
        shown = repr(item)[:_SHOWN_CHARACTERS]
        raise record.form_error(f"{shown} is not a span with a start, an end and a label") from None
    label = _label_text(written_label)
    if not label:
        raise InputError(f"{record.where}: the span {item!r} has no label. Give it one, or remove the span.")
    return Span(start, end, label, quoted)


def _fields_of(item: Any) -> tuple[int, int, object, str | None]:
    """Return a span's start, its end, its label as it was written, and the text that it quotes."""
    if not isinstance(item, Mapping):
        start, end, label = item
        return int(start), int(end), label, None
    label_key = next((key for key in _LABEL_KEYS if key in item), "label")
    quoted = item.get("text")
    if quoted is not None:
        quoted = str(quoted)
    return _offset(item, "start"), _offset(item, "end"), item[label_key], quoted


def _offset(item: Mapping[str, Any], name: str) -> int:
    if name in item:
        return int(item[name])
    return int(item[f"{name}_offset"])


def _label_text(label: object) -> str:
    """Return a label, or the first of a list, with single spaces. It is empty if there is none."""
    if isinstance(label, list):
        label = next(iter(label), None)
    is_nan = label != label
    if label is None or is_nan:
        return ""
    return " ".join(str(label).split())
