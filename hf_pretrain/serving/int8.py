"""`quantize`: a model's large layers in int8."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..errors import InputError
from ..layers.recurrent import Lstm
from .int8_layers import InputStatistics, Int8Embedding, Int8Linear, Int8Lstm

logger = logging.getLogger(__name__)

# A smaller matrix stays in the processor's cache, where rounding the inputs costs more than int8 saves.
_LEAST_WEIGHTS, _LEAST_LSTM_WEIGHTS = 1 << 17, 1 << 20
_LEAST_EMBEDDING_WEIGHTS = 1 << 12
_TOO_SMALL = "This model has no layer that is large enough to gain from int8, so it stays in float32."


def check_quantize(quantize: str | None) -> None:
    if quantize not in (None, "int8"):
        raise InputError(f"quantize is {quantize!r}. The only choice is int8.")


def _is_large(layer: nn.Module) -> bool:
    if isinstance(layer, Lstm):
        return layer.weight_hh_l0.numel() >= _LEAST_LSTM_WEIGHTS
    return isinstance(layer, nn.Linear | Conv1D) and layer.weight.numel() >= _LEAST_WEIGHTS


@torch.no_grad()
def _input_statistics(model: PreTrainedModel, layers: dict[str, nn.Module]) -> dict[str, InputStatistics]:
    """From random tokens, since a Transformer's large features are the same whatever it reads."""
    found: dict[str, InputStatistics] = {}

    def recorder(name: str) -> Callable[[nn.Module, tuple[Tensor, ...]], None]:
        def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if len(rows := inputs[0].flatten(0, -2)) >= 64:  # A pooled layer sees too few.
                found[name] = InputStatistics(rows.mean(0), rows.std(0))

        return record

    config = getattr(model.base_model, "backbone", model).config
    if not hasattr(config, "num_attention_heads") or config.is_encoder_decoder:
        return found
    # Vocabularies put their frequent tokens first.
    shape, tokens = (8, min(getattr(config, "max_position_embeddings", 34) - 2, 32)), min(config.vocab_size, 10_000)
    input_ids = torch.randint(tokens, shape, generator=torch.Generator().manual_seed(0))
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(recorder(name)))
        (model if model.can_generate() else model.base_model)(input_ids=input_ids)
    return found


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
    if not _replace_layers(model, False) and not any(isinstance(layer, Int8Linear) for layer in model.modules()):
        logger.warning(_TOO_SMALL)
    return model


def quantize_for_export(model: PreTrainedModel) -> PreTrainedModel:
    """Also rounds the embedding matrices, for the size of the file. The result can only be exported."""
    count = _replace_layers(model, True)
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Embedding and layer.weight.numel() >= _LEAST_EMBEDDING_WEIGHTS and "position" not in name:
            model.set_submodule(name, Int8Embedding(layer).eval())
            count += 1
    if not count:
        logger.warning(_TOO_SMALL)
    return model


def _replace_layers(model: PreTrainedModel, for_onnx: bool) -> int:
    layers = {name: layer for name, layer in model.eval().named_modules() if _is_large(layer)}
    statistics = _input_statistics(model, layers) if layers else {}
    for name, layer in layers.items():
        if isinstance(layer, Lstm):
            model.set_submodule(name, Int8Lstm(layer, for_onnx))
        else:
            weights = dict(layer.named_parameters())
            matrix = weights["weight"].T if isinstance(layer, Conv1D) else weights["weight"]
            model.set_submodule(name, Int8Linear(matrix, weights.get("bias"), statistics.get(name), for_onnx))
    if layers:
        model.eval().requires_grad_(False)
    return len(layers)
