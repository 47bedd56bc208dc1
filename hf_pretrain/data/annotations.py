"""The rows that annotation tools write, as plain ones."""

from collections.abc import Mapping
from typing import Any

from .records import LEVEL_SEPARATOR, Columns, Record

_VERDICTS = ("accept", "reject", "ignore")
# The fields in which Prodigy puts what it suggests to the annotator.
_SUGGESTION_FIELDS = ("label", "accept", "spans")


def choices_of(answer: Mapping[str, Any]) -> list[Any] | None:
    """Return what was chosen in one of Label Studio's questions, or None if it is not one of choices."""
    if "taxonomy" in answer:
        return [LEVEL_SEPARATOR.join(map(str, path)) for path in answer["taxonomy"]]
    return answer.get("choices")


def flattened(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a row with its fields at the top. Label Studio's tasks and the Hub's parallel datasets nest theirs."""
    if isinstance(row.get("translation"), dict):
        return {**row, **row["translation"]}
    if isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list):
        return _flattened_task(row)
    return row


def _flattened_task(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return a Label Studio task's data, with its `spans`, its `label` and the answer to each of its questions."""
    finished = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if not finished:
        return {"id": task.get("id"), **task["data"], "spans": None, "label": None}
    # Of several annotators, the one marked as the ground truth counts, or else the first.
    ground_truths = [annotation for annotation in finished if annotation.get("ground_truth")]
    annotation = (ground_truths or finished)[0]

    spans = []
    labels = []
    answers = {}
    for result in annotation.get("result", []):
        value = result.get("value", {})
        if "start" in value and "labels" in value:
            spans.append(value)
        choices = choices_of(value)
        if choices is not None:
            labels.extend(choices)
            if "from_name" in result:
                answers[f"{result['from_name']} choices"] = choices
        if "rating" in value:
            answers.setdefault("score", value["rating"])
        elif "number" in value:
            answers.setdefault("score", value["number"])
    return {"id": task.get("id"), **answers, **task["data"], "spans": spans, "label": labels}


def verdict_of(record: Record, columns: Columns) -> str | None:
    """Return what Prodigy's annotator said of a row's suggestion: `accept`, `reject` or `ignore`."""
    answer = record.fields.get("answer")
    if not isinstance(answer, str) or answer not in _VERDICTS:
        return None
    has_suggestion = any(name in record.fields for name in _SUGGESTION_FIELDS)
    if not has_suggestion or columns.chosen("label") == "answer":
        return None
    return answer


def label_yes_or_no(records: list[Record], columns: Columns, known: list[str]) -> None:
    """Where Prodigy asked about a single label, make each rejected row one of the class `not LABEL`.

    `known` are the classes of the model, if it has some already. No class is added to them.
    """
    if columns.chosen("label") not in (None, "label"):
        return
    answered = [record for record in records if verdict_of(record, columns) in ("accept", "reject")]
    if not answered:
        return
    label = answered[0].fields.get("label")
    if not isinstance(label, str) or any(str(record.fields.get("label")) != label for record in records):
        return
    negation = f"not {label}"
    if known and negation not in known:
        return
    for record in answered:
        if record.fields["answer"] == "reject":
            record.fields.update(label=negation, answer="accept")
            columns.note(f"rejected rows as {negation!r}")
