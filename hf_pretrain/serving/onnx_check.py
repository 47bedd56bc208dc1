"""Comparing an exported folder with torch, on made-up texts of many lengths."""

import random
import runpy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..base.tokenization_base import TextTokenizer
from ..data.encoding import Encoder
from ..data.examples import Example
from ..errors import InputError
from ..evaluation.inference import run_model
from ..tasks.base import Task
from ..tasks.similarity import Similarity
from .onnx_graph import silently

_AWKWARD_TEXTS = ["", "?", "Don't go, Zoë: it's 3.14 e\u0301clairs!!! <unk> [SEP]", "今天 很好吃 ดีมาก \U0001f600\tOK"]
# The other texts are of random words from the start of the vocabulary.
_VOCABULARY_SAMPLE = 3000
_SHORT_TEXT_WORDS = range(1, 30, 3)
# One text is twice as long as the model reads at once. A model that has no such limit is given this one.
_ASSUMED_LIMIT = 50
_MAX_TEXT_WORDS = 2100
_TEXTS_RUN_ALONE = 5

_TOLERANCE = 1e-3
_INT8_TOLERANCE = 0.1
# Paths that tie in a CRF change a few words' logits, so a tagger's largest differences are left out.
_TAGGING_QUANTILE = 0.99


def _made_up_examples(model: PreTrainedModel, encoder: Encoder, task: Task | None) -> list[Example]:
    """Return awkward texts, short ones and one that is too long to read at once. They are the same every time."""
    tokenizer = encoder.tokenizer
    rng = random.Random(0)
    words = [tokenizer.decode([token_id]).strip() for token_id in range(min(len(tokenizer), _VOCABULARY_SAMPLE))]
    limit = getattr(model.config, "window_size", None) or encoder.max_length or _ASSUMED_LIMIT
    texts = list(_AWKWARD_TEXTS)
    for n_words in (*_SHORT_TEXT_WORDS, min(2 * limit, _MAX_TEXT_WORDS)):
        texts.append(" ".join(rng.choices(words, k=n_words)))
    if not isinstance(tokenizer, TextTokenizer) and not tokenizer("")["input_ids"]:
        # As with GPT-2: attention over no token at all is undefined, so there is no answer to compare.
        texts = [text for text in texts if text]
    if isinstance(task, Similarity):
        short_texts = texts[:-1]
        return [{"text": text, "text_pair": rng.choice(short_texts)} for text in texts]
    return [{"text": text} for text in texts]


class Reference:
    """A reference holds the float32 model's outputs for made-up texts."""

    def __init__(self, model: PreTrainedModel, encoder: Encoder, task: Task | None) -> None:
        self.examples = _made_up_examples(model, encoder, task)
        with silently():
            encoded = (task or Task()).encode(encoder, self.examples)
        self._lengths = list(map(len, encoded))
        if task is None:
            self._outputs = run_model(model, encoded, lambda **batch: model(**batch).last_hidden_state)
        else:
            self._outputs = task.outputs(model, encoded)

    def check(self, folder: Path, is_quantized: bool) -> float:
        """Run the folder's own script, and return its mean difference from torch for int8, or else the largest.

        Raises:
            InputError: The difference is too large.
        """
        task_name, runs = self._run_script(folder)
        differences = [self._differences(outputs, task_name) for outputs in runs]
        if is_quantized:
            summaries = [run_differences.mean() for run_differences in differences]
            tolerance = _INT8_TOLERANCE
            fix = "Export it without --quantize."
        else:
            quantile = _TAGGING_QUANTILE if task_name == "tagging" else 1
            summaries = [np.quantile(run_differences, quantile) for run_differences in differences]
            tolerance = _TOLERANCE
            fix = "Use `predict` for this model."
        worst = float(np.max(summaries))
        if np.isnan(worst) or worst > tolerance:
            raise InputError(f"The exported model differs from torch's by {worst:.2g}, so it was not saved. {fix}")
        return worst

    def _run_script(self, folder: Path) -> tuple[str, list[list[np.ndarray]]]:
        """Return the name of the folder's task, and its outputs from each way of running it."""
        script = runpy.run_path(str(folder / "predict.py"))
        predictor = script["Predictor"](folder)
        with silently():
            encoded = predictor.encode(self.examples)
        in_batches = predictor.outputs(encoded)
        one_by_one = [predictor.outputs([tokenized])[0] for tokenized in encoded[:_TEXTS_RUN_ALONE]]
        runs = [in_batches, one_by_one]
        if predictor.settings["word_bag"]:  # The script then has no use for the graph, but other programs may.
            graph = script["Graph"](folder, predictor.settings, threads=0)
            runs.append(graph(encoded))
        return predictor.task, runs

    def _differences(self, outputs: list[np.ndarray], task_name: str) -> np.ndarray:
        """Return the difference from torch for each text, or for each token. `outputs` may be of the first few."""
        differences = []
        for output, expected, length in zip(outputs, self._outputs, self._lengths, strict=False):
            exported = torch.from_numpy(output).float()
            is_by_token = expected.dim() == 2
            if is_by_token:
                exported = exported[:length]
                expected = expected[:length]
            else:
                exported = exported[None]
                expected = expected[None]
            if exported.shape != expected.shape:
                return np.array([np.inf])
            differences.append(_row_differences(exported, expected, task_name))
        return torch.cat(differences).numpy()


def _row_differences(exported: Tensor, expected: Tensor, task_name: str) -> Tensor:
    """Return for each row the largest difference of a probability, or else the distance relative to the row's size."""
    if task_name in ("embedding", "regression"):
        return (exported - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1)
    if task_name == "multi-label":
        return (exported.sigmoid() - expected.sigmoid()).abs().amax(1)
    return (exported.softmax(1) - expected.softmax(1)).abs().amax(1)
