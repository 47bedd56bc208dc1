"""`quantize`: a model's large layers in int8."""

import copy
import logging
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..errors import InputError
from ..layers.recurrent import Lstm
from .int8_layers import InputStatistics, Int8Embedding, Int8Linear, Int8Lstm

logger = logging.getLogger(__name__)

# A smaller matrix stays in the processor's cache, where rounding the inputs costs more than int8 saves.
_MIN_LINEAR_WEIGHTS = 1 << 17
_MIN_LSTM_WEIGHTS = 1 << 20
_MIN_EMBEDDING_WEIGHTS = 1 << 12
_TOO_SMALL = "This model has no layer that is large enough to gain from int8, so it stays in float32."

# The layers' inputs are measured on one batch of random tokens.
_CALIBRATION_TEXTS = 8
_CALIBRATION_LENGTH = 32
_CALIBRATION_VOCABULARY = 10_000  # Vocabularies put their frequent tokens first.
_RESERVED_POSITIONS = 2
_MIN_CALIBRATION_ROWS = 64  # A pooled layer sees too few.


def check_quantize(quantize: str | None) -> None:
    if quantize not in (None, "int8"):
        raise InputError(f"quantize is {quantize!r}. The only choice is int8.")


def quantize(model: PreTrainedModel) -> PreTrainedModel:
    """Replace the model's large linear layers and LSTMs with int8 ones, in place, for inference on a CPU.

    The model can then be called, generate text and serve in a pipeline, but can no longer be trained or saved.

    Args:
        model: A loaded float32 model on the CPU, ours or from the Hub. It is also returned.

    Examples:
        ```python
        model = hf_pretrain.quantize(AutoModelForSequenceClassification.from_pretrained("classifier"))
        ```
    """
    if not isinstance(model, PreTrainedModel):
        raise InputError(f"quantize takes a loaded model, not {model!r:.60}. Call from_pretrained first.")
    if model.device.type != "cpu" or model.dtype != torch.float32:
        raise InputError("quantize takes a float32 model on the CPU. Call model.to('cpu', torch.float32) first.")
    _replace_large_layers(model, for_onnx=False)
    if not any(isinstance(layer, Int8Linear) for layer in model.modules()):
        logger.warning(_TOO_SMALL)
    return model


def quantized_copy(model: PreTrainedModel) -> PreTrainedModel:
    """Return what `quantize` would make of a model, which stays as it is. The two share their other weights."""
    shared = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in model.parameters()}
    return quantize(copy.deepcopy(model, shared))


def has_large_layers(model: PreTrainedModel) -> bool:
    """Return whether `quantize` would replace any of the model's layers."""
    return any(map(_is_large, model.modules()))


def quantize_for_export(model: PreTrainedModel) -> PreTrainedModel:
    """Quantize a model in place, its embedding matrices too, for a small file. It can then only be exported."""
    n_replaced = _replace_large_layers(model, for_onnx=True)
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Embedding and layer.weight.numel() >= _MIN_EMBEDDING_WEIGHTS and "position" not in name:
            model.set_submodule(name, Int8Embedding(layer).eval())
            n_replaced += 1
    if n_replaced == 0:
        logger.warning(_TOO_SMALL)
    return model


def _replace_large_layers(model: PreTrainedModel, for_onnx: bool) -> int:
    """Put an int8 layer in place of each large linear layer and LSTM, and return how many there were."""
    model.eval()
    layers = {name: layer for name, layer in model.named_modules() if _is_large(layer)}
    if not layers:
        return 0
    statistics = _input_statistics(model, layers)
    for name, layer in layers.items():
        model.set_submodule(name, _int8_layer(layer, statistics.get(name), for_onnx))
    model.eval().requires_grad_(False)
    return len(layers)


def _is_large(layer: nn.Module) -> bool:
    if isinstance(layer, Lstm):
        return layer.weight_hh_l0.numel() >= _MIN_LSTM_WEIGHTS
    return isinstance(layer, nn.Linear | Conv1D) and layer.weight.numel() >= _MIN_LINEAR_WEIGHTS


def _int8_layer(layer: nn.Module, statistics: InputStatistics | None, for_onnx: bool) -> nn.Module:
    """Return the int8 layer that stands in for an LSTM or a linear layer."""
    if isinstance(layer, Lstm):
        return Int8Lstm(layer, for_onnx)
    parameters = dict(layer.named_parameters())
    weight: Tensor = parameters["weight"]
    if isinstance(layer, Conv1D):
        weight = weight.T  # GPT-2's linear layers keep their matrix as (inputs, outputs).
    return Int8Linear(weight, parameters.get("bias"), statistics, for_onnx)


@torch.no_grad()
def _input_statistics(model: PreTrainedModel, layers: dict[str, nn.Module]) -> dict[str, InputStatistics]:
    """Return the statistics of each layer's inputs by its name, for a Transformer encoder or decoder.

    They come from random tokens, since a Transformer's large features are the same whatever it reads.
    """
    config = getattr(model.base_model, "backbone", model).config
    if not hasattr(config, "num_attention_heads") or config.is_encoder_decoder:
        return {}
    statistics: dict[str, InputStatistics] = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2)  # (tokens, features)
        if len(rows) >= _MIN_CALIBRATION_ROWS:
            statistics[name] = InputStatistics(rows.mean(0), rows.std(0))

    network = model.base_model
    if model.can_generate():
        network = model
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        network(input_ids=_calibration_ids(config))
    return statistics


def _calibration_ids(config: PreTrainedConfig) -> Tensor:
    """Return a batch (texts, tokens) of random ids that the model can read. It is the same every time."""
    length = _CALIBRATION_LENGTH
    if hasattr(config, "max_position_embeddings"):
        length = min(length, config.max_position_embeddings - _RESERVED_POSITIONS)
    n_ids = min(config.vocab_size, _CALIBRATION_VOCABULARY)
    return torch.randint(n_ids, (_CALIBRATION_TEXTS, length), generator=torch.Generator().manual_seed(0))
