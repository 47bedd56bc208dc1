"""The predictor of classifiers and encoders, and the command line."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterable
from itertools import islice, repeat
from operator import sub
from pathlib import Path
from typing import Any

import numpy as np

from ...base.tagging_tokenizer import encodable
from ...data.writing import json_line, rounded_score
from .graph import Graph
from .inputs import Inputs, Tokenized, read_tokenizer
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
        reads_words = self._inputs_class is not Inputs
        is_same_kind = reads_words == settings["by_word"] == ("word_pattern" in settings)
        if settings["version"] > EXPORT_VERSION or not is_same_kind:
            raise ValueError(f"This predict.py cannot run {folder}. Use the predict.py that is in it.")
        self.task, self.labels = settings["task"], settings["labels"]
        self._inputs = self._inputs_class(read_tokenizer(folder, settings), settings)
        self._not_words = frozenset(settings["not_words"])
        self._model = WordBag(folder, settings) if settings["word_bag"] else Graph(folder, settings, threads)

    def __call__(self, texts: Iterable[str | list[str] | dict[str, Any]]) -> list[dict[str, Any]]:
        """A result for each input: a text, a list of words, or {"text": ..., "text_pair": ...}."""
        if isinstance(texts, (str, dict)):
            raise TypeError("Pass a list of inputs, even for one: predictor([text]).")
        if self.task == "classification" and isinstance(self._model, WordBag):
            return list(map(self._classify, texts))
        examples = list(map(_as_example, texts))
        encoded = self.encode(examples)
        return list(map(self._result, examples, encoded, self.outputs(encoded)))

    def _classify(self, item: object) -> dict[str, Any]:
        """The same as `_result` gives, by the shortest way."""
        result, chunks = _as_example(item), self._inputs.chunks
        ids = (
            chunks.encode(result["text"]) if chunks is not None and isinstance(item, str) else self._inputs(result).ids
        )
        best, score = _likeliest(self._model.logits(ids))  # type: ignore[union-attr]
        result["label"], result["score"] = self.labels[best], score
        if self._not_words.issuperset(ids):
            result["no_known_words"] = True
        return result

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
            result = example | {"score": rounded_score(float(output[0]))}
        else:
            best, score = _likeliest(output)
            result = {**example, "label": self.labels[best], "score": score}
        if self._not_words.issuperset(encoded.ids):
            result["no_known_words"] = True
        return result


def _likeliest(logits: np.ndarray | list[float]) -> tuple[int, float]:
    if isinstance(logits, list):
        best = logits.index(top := max(logits))
        total = sum(map(math.exp, map(sub, logits, repeat(top))))
    else:
        best = int(logits.argmax())
        total = float(np.add.reduce(np.exp(logits - logits[best])))
    return best, round(1e6 / total) / 1e6


def _as_example(item: object) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item if item.isascii() else encodable(item)}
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
        except BrokenPipeError:
            os._exit(0)  # The reader has all that it wants, and a normal exit would flush again.
        except UnicodeDecodeError:
            sys.exit("The input is not UTF-8. Save it in that encoding.")
