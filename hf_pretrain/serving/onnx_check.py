"""Comparing an exported folder with torch, on made-up texts of many lengths."""

import random
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from ..base.tokenization_base import TextTokenizer
from ..data.encoding import Encoder
from ..data.examples import Example
from ..errors import InputError
from ..evaluation.inference import run_model
from ..tasks.base import Task
from ..tasks.similarity import Similarity
from .onnx_graph import silently

_AWKWARD = ["", "?", "Don't go, Zoë: it's 3.14 e\u0301clairs!!! <unk> [SEP]", "今天 很好吃 ดีมาก \U0001f600\tOK"]
_TOLERANCE, _INT8_TOLERANCE = 1e-3, 0.1


class Reference:
    """The float32 model's outputs."""

    def __init__(self, model: PreTrainedModel, encoder: Encoder, task: Task | None) -> None:
        tokenizer, rng = encoder.tokenizer, random.Random(0)
        words = [tokenizer.decode([index]).strip() for index in range(min(len(tokenizer), 3000))]
        longest = min(2 * (getattr(model.config, "window_size", None) or encoder.max_length or 50), 2100)
        texts = [*_AWKWARD, *(" ".join(rng.choices(words, k=count)) for count in (*range(1, 30, 3), longest))]
        if not isinstance(tokenizer, TextTokenizer) and not tokenizer("")["input_ids"]:
            # As with GPT-2: attention over no token at all is undefined, so there is no answer to compare.
            texts = [text for text in texts if text]
        self.examples: list[Example] = [{"text": text} for text in texts]
        if isinstance(task, Similarity):
            self.examples = [one | {"text_pair": rng.choice(texts[:-1])} for one in self.examples]
        with silently():
            encoded = (task or Task()).encode(encoder, self.examples)
        outputs = (
            task.outputs(model, encoded)
            if task
            else run_model(model, encoded, lambda **batch: model(**batch).last_hidden_state)
        )
        self._lengths, self._outputs = list(map(len, encoded)), outputs

    def check(self, folder: Path, is_quantized: bool) -> float:
        """Runs the folder's own script. Returns a typical difference for int8, and else the largest."""
        script = runpy.run_path(str(folder / "predict.py"))
        predictor = script["Predictor"](folder)
        with silently():
            encoded = predictor.encode(self.examples)
        runs = [predictor.outputs(encoded), [predictor.outputs([one])[0] for one in encoded[:5]]]
        if predictor.settings["word_bag"]:  # The script then has no use for the graph, but other programs may.
            runs.append(script["Graph"](folder, predictor.settings, 0)(encoded))
        differences = [self._differences(outputs, predictor.task) for outputs in runs]
        if is_quantized:
            worst = float(np.max([one.mean() for one in differences]))
        else:  # Paths that tie in a CRF change a few words' logits.
            worst = float(np.max([np.quantile(one, 0.99 if predictor.task == "tagging" else 1) for one in differences]))
        if not worst <= (_INT8_TOLERANCE if is_quantized else _TOLERANCE):
            fix = "Export it without --quantize." if is_quantized else "Use `predict` for this model."
            raise InputError(f"The exported model differs from torch's by {worst:.2g}, so it was not saved. {fix}")
        return worst

    def _differences(self, outputs: list[Any], task: str) -> np.ndarray:
        """For each text, or each token: of probabilities, or else relative to the size of the output."""
        found = []
        for output, expected, length in zip(outputs, self._outputs, self._lengths, strict=False):
            given = torch.from_numpy(output).float()
            given, expected = (one[:length] if expected.dim() == 2 else one[None] for one in (given, expected))
            if given.shape != expected.shape:
                return np.array([np.inf])
            if task in ("embedding", "regression"):
                found.append((given - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1))
            else:
                scores = torch.sigmoid if task == "multi-label" else torch.nn.Softmax(1)
                found.append((scores(given) - scores(expected)).abs().amax(1))
        return torch.cat(found).numpy()
