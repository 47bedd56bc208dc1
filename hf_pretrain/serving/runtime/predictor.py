"""The predictor of classifiers and encoders, and the command line."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterable
from itertools import islice
from operator import sub, truediv
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...base.tagging_tokenizer import encodable
from ...data.writing import json_line, rounded_score
from ...tasks.routing import known_share
from .bulk_bag import BulkTexts
from .chunk_table import ChunkTable
from .graph import Graph
from .inputs import Inputs, Tokenized, read_tokenizer
from .word_bag import WordBag

EXPORT_VERSION = 1
_PROBABILITY_DECIMALS = 6
_PROBABILITY_SCALE = 10.0**_PROBABILITY_DECIMALS
_LINES_PER_BATCH = 4096
_FEWEST_TEXTS_IN_BULK = 64
_LONGEST_TEXT_IN_BULK = 20_000  # In characters. Each word of the longest text costs a call into NumPy.


class TextPredictor:
    """A predictor gives the fields of `hf-pretrain predict`, or an encoder's `embedding`. Threads may share one.

    Args:
        folder: The folder that `hf-pretrain export --format onnx` wrote.
        threads: The number of threads for each call. The default is one for each core.
    """

    _inputs_class = Inputs

    def __init__(self, folder: str | os.PathLike[str], threads: int = 0) -> None:
        folder = Path(folder)
        self.settings = json.loads((folder / "predictor.json").read_text("utf-8"))
        if not self._can_run(self.settings):
            raise ValueError(f"This predict.py cannot run {folder}. Use the predict.py that is in it.")
        self.task = self.settings["task"]
        self.labels = self.settings["labels"]
        tokenizer = read_tokenizer(folder, self.settings)
        self._inputs = self._inputs_class(tokenizer, self.settings)
        # An input that has only these ids is marked `no_known_words`.
        self._non_word_ids = frozenset(self.settings["not_words"])
        self._routing = self.settings.get("routing")
        self._chunk_table: ChunkTable | None = None  # The first call in bulk makes it.
        self._model: WordBag | Graph
        if self.settings["word_bag"]:
            self._model = WordBag(folder, self.settings)
        else:
            self._model = Graph(folder, self.settings, threads)

    def _can_run(self, settings: dict[str, Any]) -> bool:
        """Return whether an export is no newer than this script, and needs the inputs that this script makes."""
        if settings["version"] > EXPORT_VERSION:
            return False
        reads_words = self._inputs_class is not Inputs
        has_word_pattern = "word_pattern" in settings
        return settings["by_word"] == reads_words and has_word_pattern == reads_words

    def __call__(self, texts: Iterable[str | list[str] | dict[str, Any]]) -> list[dict[str, Any]]:
        """Return a result for each input: a text, a list of words, or {"text": ..., "text_pair": ...}."""
        if isinstance(texts, (str, dict)):
            raise TypeError("Pass a list of inputs, even for one: predictor([text]).")
        if self.task == "classification" and isinstance(self._model, WordBag):
            return self._classify_all(list(texts), self._model)
        examples = list(map(_as_example, texts))
        encoded = self.encode(examples)
        outputs = self.outputs(encoded)
        return list(map(self._result, examples, encoded, outputs))

    def encode(self, examples: list[dict[str, Any]]) -> list[Tokenized]:
        """Return the model's inputs for each example."""
        return list(map(self._inputs, examples))

    def outputs(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        """Return each input's logits, or an encoder's states."""
        return self._model(encoded)

    def _result(self, example: dict[str, Any], tokenized: Tokenized, output: np.ndarray) -> dict[str, Any]:
        """Return the fields for one example, given the model's output for it."""
        if self.task == "embedding":
            length = len(tokenized.ids)
            mean_state = output[:length].sum(0) / max(length, 1)
            return {"embedding": mean_state.tolist()}
        result = dict(example)
        if self.task == "multi-label":
            result["labels"], result["scores"] = self._chosen_labels(output)
        elif self.task == "regression":
            result["score"] = rounded_score(float(output[0]))
        else:
            label_id, probability = _likeliest(output)
            result["label"] = self.labels[label_id]
            result["score"] = probability
        if self._non_word_ids.issuperset(tokenized.ids):
            result["no_known_words"] = True
        if self._routing:
            self._route(result, output.tolist(), tokenized.ids)
        return result

    def _route(self, result: dict[str, Any], logits: list[float], ids: list[int]) -> None:
        """Say whether a text is like no class. Under a saved threshold, such a text or an unsure one gets no label."""
        routing = self._routing
        cosine = max(map(truediv, map(sub, logits, routing["offsets"]), routing["scales"]))
        familiarity = cosine * known_share(ids, self.settings["unk_token_id"]) ** routing["known_share_power"]
        result["out_of_scope"] = familiarity < routing["least_familiarity"] or "no_known_words" in result
        threshold = routing["threshold"]
        if threshold is not None and (result["out_of_scope"] or result["score"] < threshold):
            result["label"] = None

    def _chosen_labels(self, logits: np.ndarray) -> tuple[list[str], list[float]]:
        """Return the labels that a multi-label classifier gives, likeliest first, and their probabilities."""
        # This is the sigmoid, in a form that cannot overflow.
        probabilities = ((1 + np.tanh(logits / 2)) / 2).tolist()
        ranked_ids = sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True)
        threshold = self.settings["threshold"]
        passing = [probability for probability in probabilities if probability >= threshold]
        chosen_ids = ranked_ids[: max(len(passing), self.settings["min_labels"])]
        labels = [self.labels[label_id] for label_id in chosen_ids]
        scores = [round(probabilities[label_id], _PROBABILITY_DECIMALS) for label_id in chosen_ids]
        return labels, scores

    def _classify_all(self, items: list[Any], bag: WordBag) -> list[dict[str, Any]]:
        """Return a word bag's results. Many plain texts are answered in bulk."""
        chunks = self._inputs.chunks
        if len(items) < _FEWEST_TEXTS_IN_BULK or chunks is None:
            return list(map(self._classify_with_word_bag, items))
        self._chunk_table = self._chunk_table or ChunkTable(chunks.packed, self.settings)
        results: list[dict[str, Any]] = []
        for start in range(0, len(items), _LINES_PER_BATCH):
            texts = items[start : start + _LINES_PER_BATCH]
            if set(map(type, texts)) != {str} or max(map(len, texts)) > _LONGEST_TEXT_IN_BULK:
                results += map(self._classify_with_word_bag, texts)
                continue
            texts = [text if text.isascii() else encodable(text) for text in texts]
            bulk = self._chunk_table.read(texts)
            results += self._results_in_bulk(texts, bulk, bag.logits_in_bulk(bulk))
        return results

    def _results_in_bulk(self, texts: list[str], bulk: BulkTexts, logits: np.ndarray) -> list[dict[str, Any]]:
        """Return what `_classify_with_word_bag` gives for each text, given their logits (texts, labels)."""
        totals = np.exp(logits - logits.max(1, keepdims=True)).sum(1, dtype=np.float64)
        scores = (_PROBABILITY_SCALE / totals).round() / _PROBABILITY_SCALE
        labels = map(self.labels.__getitem__, logits.argmax(1).tolist())
        answers = zip(texts, labels, scores.tolist(), strict=True)
        results = [{"text": text, "label": label, "score": score} for text, label, score in answers]
        has_no_word = bulk.totals(np.isin(bulk.ids, self.settings["not_words"], invert=True)) == 0
        for row in np.flatnonzero(has_no_word).tolist():
            results[row]["no_known_words"] = True
        routing = self._routing
        if not routing:
            return results
        cosines = ((logits - np.array(routing["offsets"])) / routing["scales"]).max(1)
        known_shares = bulk.totals(bulk.ids != self.settings["unk_token_id"]) / bulk.totals().clip(min=1)
        familiarities = cosines * known_shares ** routing["known_share_power"]
        are_out_of_scope = (familiarities < routing["least_familiarity"]) | has_no_word
        for result, is_out_of_scope in zip(results, are_out_of_scope.tolist(), strict=True):
            result["out_of_scope"] = is_out_of_scope
        if routing["threshold"] is not None:
            for row in np.flatnonzero(are_out_of_scope | (scores < routing["threshold"])).tolist():
                results[row]["label"] = None
        return results

    def _classify_with_word_bag(self, item: object) -> dict[str, Any]:
        """Return what `encode`, `outputs` and `_result` would give for one input, in fewer calls."""
        result = _as_example(item)
        chunks = self._inputs.chunks
        if chunks is not None and isinstance(item, str):
            ids = chunks.encode(result["text"])
        else:
            ids = self._inputs(result).ids
        logits = self._model.logits(ids)  # type: ignore[union-attr]
        label_id, probability = _likeliest(logits)
        result["label"] = self.labels[label_id]
        result["score"] = probability
        if self._non_word_ids.issuperset(ids):
            result["no_known_words"] = True
        if self._routing:
            self._route(result, logits if isinstance(logits, list) else logits.tolist(), ids)
        return result


def _likeliest(logits: np.ndarray | list[float]) -> tuple[int, float]:
    """Return the index of the largest logit, and its probability, which is 1 / sum(exp(logits - largest))."""
    if isinstance(logits, list):
        largest = max(logits)
        index = logits.index(largest)
        total = sum([math.exp(logit - largest) for logit in logits])
    else:
        index = int(logits.argmax())
        total = float(np.add.reduce(np.exp(logits - logits[index])))
    # Rounding to a whole number is faster than rounding to decimals.
    return index, round(_PROBABILITY_SCALE / total) / _PROBABILITY_SCALE


def _as_example(item: object) -> dict[str, Any]:
    """Return an input as a new dict with `text`, with `text` and `text_pair`, or with `tokens`."""
    if isinstance(item, str):
        if item.isascii():
            return {"text": item}
        return {"text": encodable(item)}
    example = item
    if isinstance(item, list):
        example = {"tokens": item}
    if isinstance(example, dict) and set(example) in ({"text"}, {"text", "text_pair"}, {"tokens"}):
        strings = example.get("tokens", list(example.values()))
        if isinstance(strings, list) and all(isinstance(string, str) for string in strings):
            return {name: encodable(value) for name, value in sorted(example.items())}
    raise TypeError(f'Expected a text, a list of words or {{"text": ..., "text_pair": ...}}, not {item!r:.60}.')


def _answer_lines(predictor: TextPredictor, lines: TextIO) -> None:
    """Write a line of JSON to standard output for each line of text."""
    # A program at the other end of a pipe may be waiting for each answer, so only a file is read in batches.
    batch_size = _LINES_PER_BATCH if lines.seekable() else 1
    while True:
        batch = list(islice(lines, batch_size))
        if not batch:
            return
        texts = [line.removeprefix("\ufeff").removesuffix("\n") for line in batch]
        answers = "".join(map(json_line, predictor(texts)))
        sys.stdout.buffer.write(answers.encode())
        sys.stdout.flush()


def main(predictor_class: type[TextPredictor]) -> None:
    """Run the model that is in this script's folder on the lines of standard input."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.parse_args()
    predictor = predictor_class(Path(__file__).resolve().parent)
    with open(sys.stdin.fileno(), encoding="utf-8") as lines:
        try:
            _answer_lines(predictor, lines)
        except BrokenPipeError:
            os._exit(0)  # The reader has all that it wants, and a normal exit would flush again.
        except UnicodeDecodeError:
            sys.exit("The input is not UTF-8. Save it in that encoding.")
