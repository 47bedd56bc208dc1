"""Each command's results and messages as text."""

import json
import logging
import sys
from collections.abc import Callable
from typing import Any

from .._text import table, visible

_MOST_CLASSES_IN_A_MATRIX = 12
_MOST_MISTAKES = 20
_DEMO_MODEL_NAMES = {
    "tfidf": "TF-IDF",
    "scratch": "word2vec from scratch",
    "pretrained": "train auto, with the raw text",
}


class MessageHandler(logging.Handler):
    """A handler that prints each message as a plain line on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + visible(record.getMessage()), file=sys.stderr)


def print_results(results: Any, as_json: bool, as_text: Callable[[Any], str]) -> None:
    """Print a command's results as one JSON object, or else as the function `as_text` writes them."""
    if as_json:
        print(readable_json(results))
    else:
        print(as_text(results))


def readable_json(results: object) -> str:
    """Return the results as one line of JSON, as they would be written to a file."""
    from ..data.writing import json_line  # It imports torch.

    return json_line(results).rstrip()


def scores_text(scores: dict[str, Any]) -> str:
    """Return a table of the overall scores, and any at each threshold, of each class and of their confusion."""
    overall = [(name, value) for name, value in scores.items() if not isinstance(value, dict | list)]
    tables = [table(overall)]
    if "thresholds" in scores:
        rows = [["" if value is None else value for value in row.values()] for row in scores["thresholds"]]
        tables.append(table([list(scores["thresholds"][0]), *rows]))
    confusion = scores.get("confusion")
    if confusion:
        tables.append(_grid("class", scores["per_class"]))
        tables.append(_confusion_table(confusion))
    return "\n\n".join(tables)


def _grid(corner: str, rows: dict[str, dict[str, float]]) -> str:
    """Return a table with a row for each key of `rows`, and a column for each key of the first row."""
    first_row = next(iter(rows.values()), {})
    lines: list[list[object]] = [[corner, *first_row]]
    for name, row in rows.items():
        lines.append([name, *row.values()])
    return table(lines)


def _confusion_table(confusion: dict[str, dict[str, float]]) -> str:
    """Return the confusion matrix, or only its commonest mistakes if it would be too wide to read."""
    is_square = all(row.keys() == confusion.keys() for row in confusion.values())
    if not is_square:
        return _grid("class", confusion)
    if len(confusion) <= _MOST_CLASSES_IN_A_MATRIX:
        return _grid("expected \\ predicted", confusion)
    mistakes = []
    for expected, row in confusion.items():
        for predicted, count in row.items():
            if count and expected != predicted:
                mistakes.append((expected, predicted, count))
    mistakes.sort(key=lambda mistake: -mistake[2])
    return table([("expected", "predicted", "commonest mistakes"), *mistakes[:_MOST_MISTAKES]])


def neighbours_text(results: dict[str, list[tuple[str, float]]]) -> str:
    """Return each query, with a table of its neighbours under it."""
    sections = []
    for query, neighbours in results.items():
        section = visible(query) + "\n"
        if neighbours:
            section += table(neighbours, indent="  ")
        sections.append(section)
    return "\n\n".join(sections)


def recipe_text(results: dict[str, dict[str, Any]]) -> str:
    """Return a table with each step's metrics and minutes."""
    keys = {key for result in results.values() for key in result}
    metrics = sorted(keys - {"seeds", "minutes"})
    rows = [["step", *metrics, "minutes"]]
    for step, result in results.items():
        values = [result.get(metric, "") for metric in metrics]
        rows.append([step, *values, f"{result['minutes']:.1f}"])
    return table(rows)


def comparison_text(results: dict[str, Any]) -> str:
    """Return the table of the methods, the notes on it, and where the best model is."""
    from ..comparison.table import notes, table_rows

    ending = f"The best model is in {results['best']}, beside report.html."
    remarks = "\n".join([*notes(results), ending])
    return f"{table(table_rows(results))}\n\n{visible(remarks)}"


def demo_text(result: dict[str, Any]) -> str:
    """Return the demo's neighbours and accuracies, and the code that loads its models."""
    neighbours = "\n".join(f"  {word:<10} {', '.join(others)}" for word, others in result["neighbours"].items())
    accuracies = [(_DEMO_MODEL_NAMES[key], f"{value:.1%}") for key, value in result["accuracy"].items()]
    estimate = "{estimate:.0%} ({low:.0%} to {high:.0%})".format(**result["estimate"])
    # JSON quotes a path as Python code would.
    classifier = json.dumps(result["classifier"], ensure_ascii=False)
    vectors = json.dumps(result["word2vec"], ensure_ascii=False)
    return f"""Nearest neighbours after pre-training on {result["unlabeled"]:,} raw {result["data"]}
{neighbours}

Accuracy with {result["labels"]} labels, on {result["test_examples"]:,} held-out reviews
{table(accuracies, indent="  ")}
From the labels alone, auto had estimated {estimate}.

Load the models:
  import hf_pretrain, transformers
  transformers.pipeline("text-classification", {classifier})("A joy to watch.")
  hf_pretrain.WordVectors.from_pretrained({vectors}).nearest("sequel")"""
