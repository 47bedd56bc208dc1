"""Running `model.onnx`."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...data.padding import token_batches
from .inputs import Tokenized

_TOKENS_PER_GRAPH_BATCH = 1024


def import_onnxruntime() -> ModuleType:
    """Return onnxruntime with its telemetry off. By default it reports each session to its maker."""
    # The variable counts only before the first import. Windows' own event tracing heeds only the call.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _default_threads() -> int:
    """Return the number of cores that this process is limited to, or else 0, which lets onnxruntime choose."""
    if not hasattr(os, "sched_getaffinity"):
        return 0
    allowed_cores = len(os.sched_getaffinity(0))
    if allowed_cores == os.cpu_count():
        return 0
    # By itself, onnxruntime would start a thread even for the cores that this process may not use.
    return allowed_cores


class Graph:
    """A graph runs the folder's `model.onnx` on the CPU, in batches of inputs of similar length."""

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or _default_threads()
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        # Every input is (batch, tokens, ...), and these are the sizes after the first two.
        self._token_shapes = {graph_input.name: graph_input.shape[2:] for graph_input in self._session.get_inputs()}
        self._pad_id = settings["pad_token_id"]

    def __call__(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        """Return the output for each input, in order. An output for every token includes those of the padding."""
        lengths = [len(tokenized.ids) for tokenized in encoded]
        outputs: dict[int, np.ndarray] = {}
        for indices in token_batches(lengths, _TOKENS_PER_GRAPH_BATCH):
            inputs = self._padded_inputs([encoded[index] for index in indices])
            batch_outputs = self._session.run(None, inputs)[0]
            outputs.update(zip(indices, batch_outputs, strict=True))
        return [outputs[index] for index in range(len(encoded))]

    def _padded_inputs(self, batch: list[Tokenized]) -> dict[str, np.ndarray]:
        """Return the arrays that the graph takes, padded on the right to the last input, which is the longest."""
        width = max(len(batch[-1].ids), 1)
        inputs = {}
        for name, token_shape in self._token_shapes.items():
            padding = self._pad_id if name == "input_ids" else 0
            array = np.full((len(batch), width, *token_shape), padding, np.int64)
            for row, tokenized in enumerate(batch):
                length = len(tokenized.ids)
                if name == "input_ids":
                    array[row, :length] = tokenized.ids
                elif name == "attention_mask":
                    array[row, :length] = 1
                elif tokenized.other_inputs[name]:
                    array[row, :length] = tokenized.other_inputs[name]
            inputs[name] = array
        return inputs
