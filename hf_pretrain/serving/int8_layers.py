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

_LARGEST_WEIGHT_CODE = 127
# Inputs get seven bits, since AVX2's products would overflow on eight. Torch calls this reducing the range.
_LARGEST_INPUT_CODE = 127

# These floors keep zeros out of divisions.
_SMALLEST_STEP = 1e-12
_SMALLEST_WEIGHT_SIZE = 1e-6
_SMALLEST_INPUT_SPAN = 1e-20

# No feature's scale is under this share of the median scale.
_MIN_RELATIVE_SCALE = 1 / 4
# A feature is an outlier if its spread after scaling is over this many times the median.
_OUTLIER_RATIO = 1.6
_MAX_OUTLIER_SHARE = 1 / 16

_QUANTIZE_DYNAMIC_WARNING = (
    "quantize_dynamic cannot choose among hf_pretrain's layers, so it quantizes them all. "
    "hf_pretrain.quantize(model) is faster and more accurate."
)


class InputStatistics(NamedTuple):
    """These statistics have a value for each feature of a layer's input."""

    mean: Tensor
    deviation: Tensor


def rounded_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return a matrix as int8 codes, and the step (rows, 1) by which to multiply them."""
    steps = (matrix.abs().amax(1, keepdim=True) / _LARGEST_WEIGHT_CODE).clamp(min=_SMALLEST_STEP)
    codes = (matrix / steps).round_().to(torch.int8)
    return codes, steps


def _choose_engine() -> None:
    """Select an engine for int8 if none is selected. On Apple Silicon, torch has one and leaves it unselected."""
    backend = torch.backends.quantized
    usable = [name for name in backend.supported_engines if name != "none"]
    if not usable:
        raise InputError("This build of torch cannot compute in int8. Leave out --quantize, or export to ONNX.")
    if backend.engine not in usable:
        backend.engine = "qnnpack" if "qnnpack" in usable else usable[0]


def _smoothing_scales(weight: Tensor, deviation: Tensor) -> Tensor:
    """Return for each input feature the factor that moves from the inputs into the weights."""
    weight_sizes = weight.square().mean(0).sqrt().clamp(min=_SMALLEST_WEIGHT_SIZE)
    scales = (deviation / weight_sizes).sqrt()
    return scales.clamp(min=float(scales.median()) * _MIN_RELATIVE_SCALE)


def _outlier_features(spreads: Tensor) -> Tensor:
    """Return the indices of the features whose spread stands out."""
    largest = spreads.topk(int(len(spreads) * _MAX_OUTLIER_SHARE))
    return largest.indices[largest.values > _OUTLIER_RATIO * spreads.median()]


class Int8Linear(nn.Module):
    """This linear layer multiplies in int8.

    Each row of the input is rounded on a scale of its own, so that a large one costs the others no precision.

    A Transformer has a few features that are far larger than the others, which would leave those no precision. Given
    `statistics`, inputs are centred, part of their scale moves into the weights (SmoothQuant: Xiao et al. 2023), and
    the features that still stand out stay in float32 (LLM.int8: Dettmers et al. 2022).
    """

    weight = None  # T5 asks whether this is a tensor before it calls the layer.

    def __init__(
        self, weight: Tensor, bias: Tensor | None, statistics: InputStatistics | None = None, for_onnx: bool = False
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._for_onnx = for_onnx
        weight = weight.detach().float()
        if bias is None:
            bias = weight.new_zeros(self.out_features)
        bias = bias.detach().float()

        self._outliers = torch.zeros(0, dtype=torch.long)
        self._input_factor: Tensor | None = None
        self._input_shift = torch.zeros(())
        outlier_weight = weight[:, :0]
        if statistics is not None and statistics.deviation.median() > 0:
            scales = _smoothing_scales(weight, statistics.deviation)
            self._outliers = _outlier_features(statistics.deviation / scales)
            self._input_factor = (1 / scales).index_fill(0, self._outliers, 0)
            self._input_shift = -statistics.mean * self._input_factor
            outlier_weight = weight[:, self._outliers]
            weight = (weight * scales).index_fill(1, self._outliers, 0)
            bias = bias - weight @ self._input_shift

        codes, self._steps = rounded_rows(weight)
        if for_onnx:
            self._codes = codes.T.contiguous()
        else:
            codes = self._pack_for_torch(weight)
        # (2 + outliers, out_features): what multiplies a row's minimum, a constant 1, and the row's outliers.
        weight_sums = codes.sum(1, dtype=torch.int32) * self._steps.T
        self._float_weight = torch.cat([weight_sums, bias[None], outlier_weight.T])

    def _pack_for_torch(self, weight: Tensor) -> Tensor:
        """Keep the weights in the form that torch's engine takes, and return the codes that torch rounded them to."""
        with warnings.catch_warnings(action="ignore"):  # Torch deprecates these operators, and has none as fast.
            _choose_engine()
            # QNNPACK always rounds inputs to eight bits, and prints a warning if it is asked for seven.
            self._reduces_range = torch.backends.quantized.engine != "qnnpack"
            scales = self._steps[:, 0].double()
            zero_points = torch.zeros_like(scales, dtype=torch.long)
            rounded = torch.quantize_per_channel(weight, scales, zero_points, axis=0, dtype=torch.qint8)
            self._packed_weight = torch.ops.quantized.linear_prepack(rounded, None)
            return rounded.int_repr()

    @classmethod
    def from_float(cls, layer: nn.Linear, **options: object) -> Self:
        """Return the stand-in for a layer. Torch's `quantize_dynamic` calls this."""
        warnings.warn(_QUANTIZE_DYNAMIC_WARNING, stacklevel=1)
        return cls(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().reshape(-1, self.in_features)
        if self._input_factor is None:
            smoothed = rows.clone()  # It is changed in place, which saves a pass over new memory.
        else:
            smoothed = torch.addcmul(self._input_shift, rows, self._input_factor)
        # Only what a row has above its minimum is rounded. The minimum, the bias and the outliers stay in float32.
        minimum = smoothed.amin(1, keepdim=True)
        maximum = smoothed.amax(1, keepdim=True)
        span = (maximum - minimum).clamp(min=_SMALLEST_INPUT_SPAN)
        float_columns = [minimum, torch.ones_like(minimum)]
        if len(self._outliers) > 0:
            float_columns.append(rows.index_select(1, self._outliers))
        float_inputs = torch.cat(float_columns, 1)
        if self._for_onnx:
            outputs = torch.addmm(self._onnx_product(smoothed - minimum, span), float_inputs, self._float_weight)
        else:
            outputs = self._torch_product(smoothed.sub_(minimum), span).addmm_(float_inputs, self._float_weight)
        return outputs.view(*inputs.shape[:-1], self.out_features)

    def _torch_product(self, rows: Tensor, span: Tensor) -> Tensor:
        """Return the int8 product of the weights and `rows`, each of which runs from 0 to its `span` and is changed."""
        product = torch.ops.quantized.linear_dynamic(rows.div_(span), self._packed_weight, self._reduces_range)
        return product.mul_(span)

    def _onnx_product(self, rows: Tensor, span: Tensor) -> Tensor:
        """Return what `_torch_product` does, by an operator that only an exported graph can run."""
        codes = (rows * (_LARGEST_INPUT_CODE / span)).round().to(torch.uint8)
        shape = [rows.shape[0], self.out_features]
        product = torch.onnx.ops.symbolic("MatMulInteger", [codes, self._codes], dtype=torch.int32, shape=shape)
        return product.float() * (self._steps[:, 0] / _LARGEST_INPUT_CODE) * span

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if not self._for_onnx:
            raise ValueError("A quantized model cannot be saved. Save the float32 one, and quantize it after loading.")
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class Int8Lstm(nn.Module):
    """This layer stands in for an `Lstm`, with each of its matrices in int8."""

    def __init__(self, lstm: Lstm, for_onnx: bool = False) -> None:
        super().__init__()
        self.input = Int8Linear(lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0, for_onnx=for_onnx)
        self.recurrent = Int8Linear(lstm.weight_hh_l0, None, for_onnx=for_onnx)
        self.projection: Int8Linear | None = None
        if lstm.proj_size:
            self.projection = Int8Linear(lstm.weight_hr_l0, None, for_onnx=for_onnx)
        self.cell_clip = lstm.cell_clip
        self._output_size = lstm.proj_size or lstm.hidden_size
        self._cell_size = lstm.hidden_size

    @classmethod
    def from_float(cls, lstm: Lstm, **options: object) -> Self:
        """Return the stand-in for an LSTM. Torch's `quantize_dynamic` calls this."""
        warnings.warn(_QUANTIZE_DYNAMIC_WARNING, stacklevel=1)
        return cls(lstm)

    def read(self, inputs: Tensor, state: State | None = None, lengths: Tensor | None = None) -> tuple[Tensor, State]:
        """Return the outputs for (batch, words, size) and the last state, as `Lstm.read` does."""
        batch_size = inputs.shape[0]
        if state is None:
            output = inputs.new_zeros(1, batch_size, self._output_size)
            cell = inputs.new_zeros(1, batch_size, self._cell_size)
            state = (output, cell)
        if inputs.shape[1] == 0:
            return inputs.new_zeros(batch_size, 0, self._output_size), state
        return lstm_steps(self.input(inputs), state, lengths, self.recurrent, self.projection, self.cell_clip)


class Int8Embedding(nn.Module):
    """This embedding is a quarter of the size of a float32 one, and no faster."""

    weight: Tensor
    steps: Tensor

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        codes, steps = rounded_rows(embedding.weight.detach())
        self.register_buffer("weight", codes)
        self.register_buffer("steps", steps)

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight[ids].float() * self.steps[ids]


class _QConfigOnDemand:
    """This class attribute tells torch's `quantize_dynamic` of our layers when it first meets one.

    That function matches exact classes, and would pass over ours in silence. It asks every layer for its `qconfig`
    before it looks the class up in its table, so the table is left alone in a program that does not use it.
    """

    def __get__(self, layer: nn.Module | None, layer_class: type) -> object:
        if layer is None:
            return self
        quantization = getattr(torch.ao, "quantization", None)
        if quantization is None:  # Torch means to remove it.
            raise AttributeError("qconfig")
        stand_ins = quantization.quantization_mappings.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS
        stand_ins.setdefault(Lstm, Int8Lstm)
        for linear_class in (Linear, HighwayGate, WordSoftmax):
            stand_ins.setdefault(linear_class, Int8Linear)
        return quantization.default_dynamic_qconfig


Linear.qconfig = _QConfigOnDemand()  # type: ignore[attr-defined]
Lstm.qconfig = _QConfigOnDemand()  # type: ignore[attr-defined]
