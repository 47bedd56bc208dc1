"""What annotation tools write: their rows, and spans of characters as tags for words."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..base.words import word_offsets
from ..errors import InputError
from .records import Record

Span = tuple[int, int, str]


def flattened(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Label Studio's tasks and the parallel datasets on the Hub nest their fields."""
    if isinstance(row.get("translation"), dict):
        return {**row, **row["translation"]}
    if not (isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)):
        return row
    done = [one for one in row["annotations"] if not one.get("was_cancelled")]
    # Of several annotators, the one marked as the ground truth counts, or else the first.
    results = max(done, key=lambda one: bool(one.get("ground_truth"))).get("result", []) if done else []
    values = [result.get("value", {}) for result in results]
    spans = [value for value in values if "start" in value and "labels" in value] if done else None
    choices = [choice for value in values for choice in value.get("choices", ())] if done else None
    questions = {
        one["from_name"]: one["value"]["choices"]
        for one in results
        if "from_name" in one and "choices" in one.get("value", {})
    }
    return {
        "id": row.get("id"),
        **{f"{name} choices": one for name, one in questions.items()},
        **row["data"],
        "spans": spans,
        "label": choices,
    }


def _span(item: Any, text: str, record: Record) -> Span:
    try:
        if isinstance(item, Mapping):
            start, end = (item[name] if name in item else item[f"{name}_offset"] for name in ("start", "end"))
            label, quoted = item["label"] if "label" in item else item["labels"][0], item.get("text")
        else:
            (start, end, label), quoted = item, None
        start, end = int(start), int(end)
    except (KeyError, IndexError, TypeError, ValueError):
        raise InputError(f"{record.where}: {item!r} is not a span. Give its start, its end and its label.") from None
    if quoted and text[start:end] != quoted:
        # A browser counts an emoji as two characters.
        units = text.encode("utf-16-le")
        start, end = (len(units[: 2 * offset].decode("utf-16-le", "replace")) for offset in (start, end))
    if not 0 <= start < end <= len(text) or (quoted or text[start:end]).split() != text[start:end].split():
        raise InputError(
            f"{record.where}: the span {item!r} does not fit the text. Was the text changed after labelling?"
        )
    return start, end, re.sub(r"\s+", " ", str(label)).strip()


def spans_as_tags(text: str, items: list[Any], record: Record, changes: Counter[str]) -> tuple[list[str], list[str]]:
    """The words of `text` and their BIO tags. `changes` counts what had to be done to the spans."""
    words = word_offsets(text)
    tags = ["O"] * len(words)
    for start, end, label in sorted(
        {_span(item, text, record) for item in items}, key=lambda span: (span[0] - span[1], span)
    ):
        covered = [index for index, (first, last) in enumerate(words) if first < end and last > start]
        if not covered:
            changes["contained no word and were left out"] += 1
        elif any(tags[index] != "O" for index in covered):
            changes["overlapped a longer one and were left out"] += 1
        else:
            changes["ended inside a word and were widened to the whole word"] += (
                words[covered[0]][0] < start or words[covered[-1]][1] > end
            )
            tags[covered[0] : covered[-1] + 1] = [f"B-{label}", *[f"I-{label}"] * (len(covered) - 1)]
    return [text[first:last] for first, last in words], tags
