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
_TOKEN_OUTPUT_AXES = 3  # (batch, tokens, size)


class _PositionalModel(nn.Module):
    """This wrapper takes a model's inputs by position, and returns one field of its output."""

    def __init__(self, model: PreTrainedModel, input_names: list[str], output_name: str) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names
        self.output_name = output_name

    def forward(self, *inputs: Tensor) -> Tensor:
        named_inputs = dict(zip(self.input_names, inputs, strict=True))
        options = {"return_dict": True}
        if getattr(self.model.config, "use_cache", False):
            options["use_cache"] = False
        return self.model(**named_inputs, **options)[self.output_name]


@contextmanager
def silently() -> Iterator[None]:
    """Hide warnings: the exporter's are on its own workings, and the tokenizer's on texts that are not the user's."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled_level)


def write_graph(model: PreTrainedModel, batch: dict[str, Tensor], output_name: str, path: Path) -> None:
    """Write the graph that computes one field of the model's output.

    `batch` is an example of the inputs, each (batch, tokens, ...).
    """
    with silently(), torch.no_grad():
        program = _export(model, batch, output_name)
        _remove_exporter_notes(program)
        _name_axes(program)
        program.save(path, external_data=False)


def _export(model: PreTrainedModel, batch: dict[str, Tensor], output_name: str) -> "torch.onnx.ONNXProgram":
    """Return the model as an ONNX program in which the first two axes of every input may have any size."""
    dynamic_axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    try:
        program = torch.onnx.export(
            _PositionalModel(model, list(batch), output_name).eval(),
            tuple(batch.values()),
            input_names=list(batch),
            output_names=[output_name],
            dynamic_shapes=((dynamic_axes,) * len(batch),),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = cause_of(error.__cause__ or error)
        raise InputError(f"torch cannot export this {model.config.model_type} model: {cause}") from error
    assert program is not None
    return program


def _remove_exporter_notes(program: "torch.onnx.ONNXProgram") -> None:
    """Remove the exporter's notes, which hold paths of the machine that it ran on."""
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()
    graph.metadata_props.clear()


def _name_axes(program: "torch.onnx.ONNXProgram") -> None:
    """Call the free axes `batch` and `tokens`. The exporter's names for them mean nothing to a user."""
    from onnxscript import ir

    graph = program.model.graph
    for value in (*graph.inputs, *graph.outputs):
        sizes = list(value.shape or ())
        names = ["batch"]
        if value in graph.inputs or len(sizes) == _TOKEN_OUTPUT_AXES:
            names.append("tokens")
        value.shape = ir.Shape([*names, *sizes[len(names) :]])
