"""The predictor of classifiers and encoders, and the command line."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...base.tagging_tokenizer import encodable
from ...data.writing import json_line
from .graph import Graph
from .inputs import Inputs, Tokenized
from .word_bag import WordBag

EXPORT_VERSION = 1


class TextPredictor:
    """Gives the fields of `hf-pretrain predict`, or an encoder's `embedding`. Threads may share one.

    Args:
        folder: What `hf-pretrain export --format onnx` wrote.
        threads: For each call; by default one for each core.
    """

    _inputs_class = Inputs

    def __init__(self, folder: str | os.PathLike[str], threads: int = 0) -> None:
        folder = Path(folder)
        self.settings = settings = json.loads((folder / "predictor.json").read_text("utf-8"))
        if settings["version"] > EXPORT_VERSION or (settings["by_word"] and self._inputs_class is Inputs):
            raise ValueError(f"This predict.py cannot run {folder}. Use the predict.py that is in it.")
        self.task, self.labels = settings["task"], settings["labels"]
        self._inputs, self._not_words = self._inputs_class(folder, settings), frozenset(settings["not_words"])
        self._model = WordBag(folder, settings) if settings["word_bag"] else Graph(folder, settings, threads)

    def __call__(self, texts: Iterable[str | list[str] | dict[str, Any]]) -> list[dict[str, Any]]:
        """A result for each input: a text, a list of words, or {"text": ..., "text_pair": ...}."""
        if isinstance(texts, (str, dict)):
            raise TypeError("Pass a list of inputs, even for one: predictor([text]).")
        examples = list(map(_as_example, texts))
        if isinstance(self._model, WordBag):  # Batches would only add to its time.
            return [self._result(one, tokens := self._inputs(one), self._model.logits(tokens.ids)) for one in examples]
        encoded = self.encode(examples)
        return list(map(self._result, examples, encoded, self.outputs(encoded)))

    def encode(self, examples: list[dict[str, Any]]) -> list[Tokenized]:
        return list(map(self._inputs, examples))

    def outputs(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        """Each input's logits, or an encoder's states."""
        return self._model(encoded)

    def _result(self, example: dict[str, Any], encoded: Tokenized, output: np.ndarray) -> dict[str, Any]:
        if self.task == "embedding":
            return {"embedding": (output[: len(encoded.ids)].sum(0) / max(len(encoded.ids), 1)).tolist()}
        result: dict[str, Any]
        if self.task == "multi-label":
            scores = ((1 + np.tanh(output / 2)) / 2).tolist()
            ranked = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
            kept = ranked[
                : max(sum(score >= self.settings["threshold"] for score in scores), self.settings["min_labels"])
            ]
            result = example | {
                "labels": [self.labels[at] for at in kept],
                "scores": [round(scores[at], 6) for at in kept],
            }
        elif self.task == "regression":
            result = example | {"score": round(float(output[0]), 6)}
        else:
            best, score = _likeliest(output)
            result = {**example, "label": self.labels[best], "score": round(score, 6)}
        if self._not_words.issuperset(encoded.ids):
            result["no_known_words"] = True
        return result


def _likeliest(logits: np.ndarray) -> tuple[int, float]:
    if len(logits) > 16:
        best = int(logits.argmax())
        return best, 1 / float(np.add.reduce(np.exp(logits - logits[best])))
    top = max(values := logits.tolist())  # On so few, Python is faster than NumPy.
    return values.index(top), 1 / sum([math.exp(value - top) for value in values])


def _as_example(item: object) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": encodable(item)}
    example = {"tokens": item} if isinstance(item, list) else item
    if isinstance(example, dict) and set(example) in ({"text"}, {"text", "text_pair"}, {"tokens"}):
        parts = example.get("tokens", list(example.values()))
        if isinstance(parts, list) and all(isinstance(part, str) for part in parts):
            return {name: encodable(value) for name, value in sorted(example.items())}
    raise TypeError(f'Expected a text, a list of words or {{"text": ..., "text_pair": ...}}, not {item!r:.60}.')


def main(predictor_class: type[TextPredictor]) -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    predictor = predictor_class(Path(__file__).resolve().parent)
    with open(sys.stdin.fileno(), encoding="utf-8") as lines:
        try:
            # A program at the other end of a pipe may be waiting for each answer.
            while batch := list(islice(lines, 256 if lines.seekable() else 1)):
                results = predictor([line.removeprefix("\ufeff").removesuffix("\n") for line in batch])
                sys.stdout.buffer.write("".join(map(json_line, results)).encode())
                sys.stdout.flush()
        except UnicodeDecodeError:
            sys.exit("The input is not UTF-8. Save it in that encoding.")
