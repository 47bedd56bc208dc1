"""A model as an ONNX graph that takes any batch size and length."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..errors import InputError, cause_of

_OPSET = 20


class _Call(nn.Module):
    def __init__(self, model: PreTrainedModel, names: list[str], output: str) -> None:
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, *inputs: Tensor) -> Tensor:
        options = {"use_cache": False} if getattr(self.model.config, "use_cache", False) else {}
        return self.model(**dict(zip(self.names, inputs, strict=True)), **options, return_dict=True)[self.output]


@contextmanager
def silently() -> Iterator[None]:
    """The exporter's notes are on its own workings, and the tokenizer's on texts that are not the user's."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def write_graph(model: PreTrainedModel, batch: dict[str, Tensor], output: str, path: Path) -> None:
    """`batch` is an example of the inputs, each (batch, tokens, ...), and `output` the field of the model's to keep."""
    from onnxscript import ir

    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    with silently(), torch.no_grad():
        try:
            program = torch.onnx.export(
                _Call(model, list(batch), output).eval(),
                tuple(batch.values()),
                input_names=list(batch),
                output_names=[output],
                dynamic_shapes=((axes,) * len(batch),),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"torch cannot export this {model.config.model_type} model: {cause_of(error.__cause__ or error)}"
            ) from error
        assert program is not None
        graph = program.model.graph
        # The exporter's notes hold paths of this machine, and its names for the axes mean nothing to a user.
        for node in graph.all_nodes():
            node.metadata_props.clear()
        graph.metadata_props.clear()
        for value in (*graph.inputs, *graph.outputs):
            sizes = list(value.shape or ())
            has_tokens = value in graph.inputs or len(sizes) == 3
            value.shape = ir.Shape(["batch", *["tokens"] * has_tokens, *sizes[1 + has_tokens :]])
        program.save(path, external_data=False)
