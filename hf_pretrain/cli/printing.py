"""Results as plain text. Nothing is passed through a markup language."""

import json
import logging
import sys
from collections.abc import Sequence
from typing import Any


def visible(text: str) -> str:
    """Control characters as escapes, so that a user's text cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + visible(record.getMessage()), file=sys.stderr)


def _number(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}" if isinstance(value, float) else str(value)


def _table(rows: Sequence[Sequence[Any]], indent: str = "") -> str:
    cells = [[_number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)
    return visible("\n".join(indent + line for line in lines))


def scores_text(scores: dict[str, float]) -> str:
    return _table(list(scores.items()))


def recipe_text(results: dict[str, dict[str, Any]]) -> str:
    columns = sorted({key for result in results.values() for key in result} - {"seeds", "minutes"})
    rows = [
        [name, *(result.get(key, "") for key in columns), f"{result['minutes']:.1f}"]
        for name, result in results.items()
    ]
    return _table([["step", *columns, "minutes"], *rows])


def comparison_text(results: dict[str, Any]) -> str:
    from ..workflows.comparison.table import notes, table_rows

    ending = f"The best model is in {results['best']}, beside report.html."
    return _table(table_rows(results)) + visible("\n".join(["\n", *notes(results), ending]))


def demo_text(result: dict[str, Any]) -> str:
    names = {
        "tfidf": "TF-IDF + logistic regression",
        "scratch": "word2vec from scratch",
        "pretrained": "word2vec pre-trained",
    }
    neighbours = "\n".join(f"  {word:<10} {', '.join(others)}" for word, others in result["neighbours"].items())
    classifier, vectors = (json.dumps(result[key], ensure_ascii=False) for key in ("classifier", "word2vec"))
    return f"""Nearest neighbours after pre-training on {result["unlabeled"]:,} raw {result["data"]}
{neighbours}

Accuracy with {result["labels"]} labels, on {result["test_examples"]:,} held-out reviews
{_table([(names[key], f"{value:.1%}") for key, value in result["accuracy"].items()], "  ")}

Load the models:
  import hf_pretrain, transformers
  transformers.pipeline("text-classification", {classifier})("A joy to watch.")
  hf_pretrain.WordVectors.from_pretrained({vectors}).nearest("sequel")"""
