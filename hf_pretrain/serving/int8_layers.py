"""Linear layers and LSTMs with int8 weights, for inference on a CPU."""

import warnings
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..layers.character_cnn import HighwayGate
from ..layers.linear import Linear
from ..layers.recurrent import Lstm, State, lstm_steps
from ..layers.softmax import WordSoftmax

_OUTLIER, _MOST_OUTLIERS = 1.6, 1 / 16
_BY_TORCH = (
    "quantize_dynamic cannot choose among hf_pretrain's layers, so it quantizes them all. "
    "hf_pretrain.quantize(model) is faster and more accurate."
)


class InputStatistics(NamedTuple):
    """Of each input feature."""

    mean: Tensor
    deviation: Tensor


def rounded_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """int8 codes, and the step (rows, 1) by which to multiply them."""
    steps = (matrix.abs().amax(1, keepdim=True) / 127).clamp(min=1e-12)
    return (matrix / steps).round_().to(torch.int8), steps


def _choose_engine() -> None:
    """On Apple Silicon, torch has an engine for int8 and leaves it unselected."""
    backend = torch.backends.quantized
    usable = [name for name in backend.supported_engines if name != "none"]
    if not usable:
        raise InputError("This build of torch cannot compute in int8. Leave out --quantize, or export to ONNX.")
    if backend.engine not in usable:
        backend.engine = "qnnpack" if "qnnpack" in usable else usable[0]


class Int8Linear(nn.Module):
    """Each row of the input is rounded on a scale of its own, so that a large one costs the others no precision.

    A Transformer has a few features that are far larger than the others, which would leave those no precision. Given
    `statistics`, inputs are centred, part of their scale moves into the weights (SmoothQuant: Xiao et al. 2023), and
    the features that still stand out stay in float32 (LLM.int8: Dettmers et al. 2022).
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, statistics: InputStatistics | None = None, for_onnx: bool = False
    ) -> None:
        super().__init__()
        (self.out_features, self.in_features), weight = weight.shape, weight.detach().float()
        bias = weight.new_zeros(len(weight)) if bias is None else bias.detach().float()
        self._outliers, self._factor, self._shift = torch.zeros(0, dtype=torch.long), None, torch.zeros(())
        exact = weight[:, :0]
        if statistics is not None and statistics.deviation.median() > 0:
            scale = (statistics.deviation / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
            scale = scale.clamp(min=float(scale.median()) / 4)
            spread = statistics.deviation / scale
            largest = spread.topk(int(len(spread) * _MOST_OUTLIERS))
            self._outliers = largest.indices[largest.values > _OUTLIER * spread.median()]
            self._factor = (1 / scale).index_fill(0, self._outliers, 0)
            self._shift, exact = -statistics.mean * self._factor, weight[:, self._outliers]
            weight = (weight * scale).index_fill(1, self._outliers, 0)
            bias = bias - weight @ self._shift
        codes, self._steps = rounded_rows(weight)
        self._codes, self._packed = codes.T.contiguous() if for_onnx else None, None
        with warnings.catch_warnings(action="ignore"):  # Torch deprecates these operators, and has none as fast.
            if not for_onnx:
                _choose_engine()
                scales = self._steps[:, 0].double()
                rounded = torch.quantize_per_channel(weight, scales, scales.long() * 0, 0, torch.qint8)
                self._packed, codes = torch.ops.quantized.linear_prepack(rounded, None), rounded.int_repr()
        # What multiplies a row's minimum, a constant 1, and its outliers.
        self._rest = torch.cat([codes.sum(1, dtype=torch.int32) * self._steps.T, bias[None], exact.T])

    @classmethod
    def from_float(cls, layer: nn.Linear, **options: object) -> Self:
        warnings.warn(_BY_TORCH, stacklevel=1)
        return cls(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().reshape(-1, self.in_features)
        smooth = rows if self._factor is None else torch.addcmul(self._shift, rows, self._factor)
        low, high = smooth.amin(1, keepdim=True), smooth.amax(1, keepdim=True)
        span = (high - low).clamp(min=1e-20)
        outliers = [rows.index_select(1, self._outliers)] if len(self._outliers) else []
        rest = torch.cat([low, torch.ones_like(low), *outliers], 1)
        # Inputs get seven bits, since AVX2's products would overflow on eight.
        if self._codes is None:
            outputs = torch.ops.quantized.linear_dynamic((smooth - low).div_(span), self._packed, True)
            outputs = outputs.mul_(span).addmm_(rest, self._rest)
        else:
            codes, shape = ((smooth - low) * (127 / span)).round().to(torch.uint8), [rows.shape[0], self.out_features]
            outputs = torch.onnx.ops.symbolic("MatMulInteger", [codes, self._codes], dtype=torch.int32, shape=shape)
            outputs = torch.addmm(outputs.float() * (self._steps[:, 0] / 127) * span, rest, self._rest)
        return outputs.view(*inputs.shape[:-1], self.out_features)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if self._codes is None:
            raise ValueError("A quantized model cannot be saved. Save the float32 one, and quantize it after loading.")
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class Int8Lstm(nn.Module):
    """Stands in for `Lstm`."""

    def __init__(self, lstm: Lstm, for_onnx: bool = False) -> None:
        super().__init__()
        self.input = Int8Linear(lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0, None, for_onnx)
        self.recurrent = Int8Linear(lstm.weight_hh_l0, None, None, for_onnx)
        self.projection = Int8Linear(lstm.weight_hr_l0, None, None, for_onnx) if lstm.proj_size else None
        self.cell_clip, self._sizes = lstm.cell_clip, (lstm.proj_size or lstm.hidden_size, lstm.hidden_size)

    @classmethod
    def from_float(cls, lstm: Lstm, **options: object) -> Self:
        warnings.warn(_BY_TORCH, stacklevel=1)
        return cls(lstm)

    def read(self, inputs: Tensor, state: State | None = None, lengths: Tensor | None = None) -> tuple[Tensor, State]:
        state = state or (
            inputs.new_zeros(1, inputs.shape[0], self._sizes[0]),
            inputs.new_zeros(1, inputs.shape[0], self._sizes[1]),
        )
        if inputs.shape[1] == 0:
            return inputs.new_zeros(inputs.shape[0], 0, self._sizes[0]), state
        return lstm_steps(self.input(inputs), state, lengths, self.recurrent, self.projection, self.cell_clip)


class Int8Embedding(nn.Module):
    """A quarter of the size, and no faster."""

    weight: Tensor
    steps: Tensor

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        for name, tensor in zip(("weight", "steps"), rounded_rows(embedding.weight.detach()), strict=True):
            self.register_buffer(name, tensor)

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight[ids].float() * self.steps[ids]


def register_with_torch() -> None:
    """`quantize_dynamic` matches exact classes, and would pass over ours in silence. Torch means to remove it."""
    if (quantization := getattr(torch.ao, "quantization", None)) is not None:
        mappings = quantization.quantization_mappings.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS
        mappings |= {Lstm: Int8Lstm} | dict.fromkeys((Linear, HighwayGate, WordSoftmax), Int8Linear)
        for layer_class in list[Any]([Linear, Lstm]):
            layer_class.qconfig = quantization.default_dynamic_qconfig
