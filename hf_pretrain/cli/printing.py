"""Each command's results and messages as text."""

import json
import logging
import sys
from typing import Any

from .._text import table, visible

_MOST_CLASSES = 12


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + visible(record.getMessage()), file=sys.stderr)


def scores_text(scores: dict[str, Any]) -> str:
    def grid(title: str, rows: dict[str, dict[str, float]]) -> str:
        return table([[title, *next(iter(rows.values()), ())], *([name, *row.values()] for name, row in rows.items())])

    parts = [table([pair for pair in scores.items() if not isinstance(pair[1], dict)])]
    if confusion := scores.get("confusion"):
        is_square = all(row.keys() == confusion.keys() for row in confusion.values())
        parts.append(grid("class", scores["per_class"]))
        if is_square and len(confusion) > _MOST_CLASSES:
            mistakes = [
                (truth, guess, n)
                for truth, row in confusion.items()
                for guess, n in row.items()
                if n and truth != guess
            ]
            parts.append(
                table(
                    [("expected", "predicted", "commonest mistakes"), *sorted(mistakes, key=lambda row: -row[2])[:20]]
                )
            )
        else:
            parts.append(grid("expected \\ predicted" if is_square else "class", confusion))
    return "\n\n".join(parts)


def readable_json(results: object) -> str:
    from ..data.writing import json_line  # It imports torch.

    return json_line(results).rstrip()


def neighbours_text(results: dict[str, list[tuple[str, float]]]) -> str:
    return "\n\n".join(visible(query) + "\n" + (table(rows, "  ") if rows else "") for query, rows in results.items())


def recipe_text(results: dict[str, dict[str, Any]]) -> str:
    columns = sorted({key for result in results.values() for key in result} - {"seeds", "minutes"})
    rows = [
        [name, *(result.get(key, "") for key in columns), f"{result['minutes']:.1f}"]
        for name, result in results.items()
    ]
    return table([["step", *columns, "minutes"], *rows])


def comparison_text(results: dict[str, Any]) -> str:
    from ..compare.table import notes, table_rows

    ending = f"The best model is in {results['best']}, beside report.html."
    return table(table_rows(results)) + visible("\n".join(["\n", *notes(results), ending]))


def demo_text(result: dict[str, Any]) -> str:
    names = {
        "tfidf": "TF-IDF + logistic regression",
        "scratch": "word2vec from scratch",
        "pretrained": "train auto, with the raw text",
    }
    neighbours = "\n".join(f"  {word:<10} {', '.join(others)}" for word, others in result["neighbours"].items())
    classifier, vectors = (json.dumps(result[key], ensure_ascii=False) for key in ("classifier", "word2vec"))
    return f"""Nearest neighbours after pre-training on {result["unlabeled"]:,} raw {result["data"]}
{neighbours}

Accuracy with {result["labels"]} labels, on {result["test_examples"]:,} held-out reviews
{table([(names[key], f"{value:.1%}") for key, value in result["accuracy"].items()], "  ")}
From the labels alone, auto had estimated {"{estimate:.0%} ({low:.0%} to {high:.0%})".format(**result["estimate"])}.

Load the models:
  import hf_pretrain, transformers
  transformers.pipeline("text-classification", {classifier})("A joy to watch.")
  hf_pretrain.WordVectors.from_pretrained({vectors}).nearest("sequel")"""
