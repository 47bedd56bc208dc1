"""Running `model.onnx`."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...data.padding import token_batches
from .inputs import Tokenized


def import_onnxruntime() -> ModuleType:
    """Return onnxruntime with its telemetry off. By default it reports each session to its maker."""
    # The variable counts only before the first import. Windows' own event tracing heeds only the call.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Graph:
    def __init__(self, folder: Path, settings: dict[str, Any], threads: int) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # By itself, onnxruntime would start a thread even for the cores that this process may not use.
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        options.intra_op_num_threads = threads or allowed * (allowed != os.cpu_count())
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self._shapes = {one.name: one.shape[2:] for one in self._session.get_inputs()}
        self._pad = settings["pad_token_id"]

    def __call__(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        rows = [one.others | {"input_ids": one.ids, "attention_mask": [1] * len(one.ids)} for one in encoded]
        lengths, outputs = [len(row["input_ids"]) for row in rows], dict[int, np.ndarray]()
        for batch in token_batches(lengths, 1024):
            inputs, size = {}, (len(batch), max(lengths[batch[-1]], 1))
            for name, shape in self._shapes.items():
                inputs[name] = np.full((*size, *shape), self._pad * (name == "input_ids"), np.int64)
                for place, index in enumerate(batch):
                    inputs[name][place, : lengths[index]] = rows[index][name] or 0
            outputs.update(zip(batch, self._session.run(None, inputs)[0], strict=True))
        return [outputs[index] for index in range(len(rows))]
