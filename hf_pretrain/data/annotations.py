"""The rows that annotation tools write, as plain ones."""

from collections.abc import Mapping
from typing import Any

from .records import LEVEL_SEPARATOR, Columns, Record

_VERDICTS = ("accept", "reject", "ignore")


def choices_of(answer: Mapping[str, Any]) -> list[Any] | None:
    """Return what was chosen in one of Label Studio's questions, or None if it is not one of choices."""
    if "taxonomy" in answer:
        return [LEVEL_SEPARATOR.join(map(str, path)) for path in answer["taxonomy"]]
    return answer.get("choices")


def flattened(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Label Studio's tasks and the parallel datasets on the Hub nest their fields."""
    if isinstance(row.get("translation"), dict):
        return {**row, **row["translation"]}
    if not (isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)):
        return row
    done = [one for one in row["annotations"] if not one.get("was_cancelled")]
    # Of several annotators, the one marked as the ground truth counts, or else the first.
    results = max(done, key=lambda one: bool(one.get("ground_truth"))).get("result", []) if done else []
    spans, labels, questions = [], [], {}
    for result in results:
        value = result.get("value", {})
        if "start" in value and "labels" in value:
            spans.append(value)
        if (choices := choices_of(value)) is not None:
            labels += choices
        if choices is not None and "from_name" in result:
            questions[f"{result['from_name']} choices"] = choices
        if "rating" in value or "number" in value:
            questions.setdefault("score", value.get("rating", value.get("number")))
    answers = {"spans": spans, "label": labels} if done else {"spans": None, "label": None}
    return {"id": row.get("id"), **questions, **row["data"], **answers}


def verdict_of(record: Record, columns: Columns) -> str | None:
    """Return what Prodigy's annotator said of a row's suggestion: `accept`, `reject` or `ignore`."""
    has_suggestion = bool({"label", "accept", "spans"} & record.fields.keys())
    answer = record.fields.get("answer")
    is_verdict = has_suggestion and columns.chosen("label") != "answer" and isinstance(answer, str)
    return answer if is_verdict and answer in _VERDICTS else None


def label_yes_or_no(records: list[Record], columns: Columns, known: list[str]) -> None:
    """Where Prodigy asked about a single label, make each rejected row one of the class `not LABEL`."""
    answered = [record for record in records if verdict_of(record, columns) in ("accept", "reject")]
    labels = {str(record.fields.get("label")) for record in records}
    if len(labels) != 1 or not answered or not isinstance(answered[0].fields.get("label"), str):
        return
    negation = f"not {labels.pop()}"
    if columns.chosen("label") not in (None, "label") or (known and negation not in known):
        return
    for record in answered:
        if record.fields["answer"] == "reject":
            record.fields.update(label=negation, answer="accept")
            columns.notes[f"rejected rows as {negation!r}"] = None
