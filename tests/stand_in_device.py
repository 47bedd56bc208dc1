"""A pretended GPU. Its tensors stay on the CPU but report the device, whose rules in torch are enforced."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_CROSSING = {"copy_", "__set__", "__setitem__", "_has_compatible_shallow_copy_type", "__deepcopy__"}
# These keep their lengths on the CPU.
_PACKING = {"_pack_padded_sequence", "_pad_packed_sequence", "lstm"}


def _holder(tensor):
    return tensor if tensor.is_sparse or tensor.is_mkldnn else tensor.untyped_storage()


def _is_there(tensor):
    return getattr(_holder(tensor), "is_there", False)


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


class StandIn(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device, self.operations = torch.device(kind, 0), set()

    def _is_ours(self, device):
        return device is not None and not isinstance(device, int) and torch.device(device).type == self.device.type

    def _move(self, tensor, goes_there, dtype=None):
        moved = tensor.to(dtype or tensor.dtype, copy=_is_there(tensor) != goes_there)
        return self._mark(moved) if goes_there else moved

    def _mark(self, result):
        for tensor in _tensors(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            _holder(tensor).is_there = True
        return result

    def _check_rules(self, name, args, kwargs):
        if name == "lstm":
            weights = next(one for one in args if isinstance(one, list))
            if self.device.type == "mps" and len(weights) == 5:
                raise RuntimeError("MPS has no LSTM with a projection.")
            is_bf16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
            if self.device.type == "cuda" and (is_bf16 or (args[0].dim() == 3 and args[0].shape[1] > 65_535)):
                raise RuntimeError("cuDNN would run this LSTM in fp16, or refuse its length.")
        if name == "scaled_dot_product_attention" and self.device.type == "mps":
            dropout = args[4] if len(args) > 4 else kwargs.get("dropout_p", 0)
            if dropout and not any(one.requires_grad for one in args[:3]):
                raise RuntimeError("MPS has no attention dropout for inputs that need no gradient.")
        if name in ("numpy", "__array__"):
            raise TypeError(f"A tensor on {self.device} cannot become an array.")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__" and _is_there(args[0]):
            answers = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            field = function.__self__.__name__
            if field in answers:
                return answers[field]
        if name == "cpu":
            return self._move(args[0], False)
        if name in ("to", "type_as") and not args[0].is_meta:
            moved = self._move_as_asked(args, kwargs)
            if moved is not None:
                return moved
        if kwargs.get("device") is not None and name != "_parse_to":
            return self._create(function, args, kwargs)
        return self._compute(function, name, args, kwargs)

    def _move_as_asked(self, args, kwargs):
        """Return the result of `to` or `type_as`, or None if the arguments name no device that holds data."""
        if len(args) > 1 and isinstance(args[1], torch.Tensor):
            return self._move(args[0], _is_there(args[1]), args[1].dtype)
        device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **{key: kwargs[key] for key in kwargs.keys() - {"copy"}})
        if device is None or device.type == "meta":
            return None
        return self._move(args[0], self._is_ours(device), dtype)

    def _create(self, function, args, kwargs):
        """Return the result of a function that was given a `device`."""
        if not self._is_ours(kwargs["device"]):
            return function(*args, **kwargs)
        result = function(*args, **kwargs | {"device": "cpu"})
        return self._move(result, True)

    def _compute(self, function, name, args, kwargs):
        """Return the result of any other function, which is on the device if its inputs are."""
        inputs = _tensors((args, kwargs))
        if not any(map(_is_there, inputs)):
            return function(*args, **kwargs)
        self.operations.add(name)
        self._check_rules(name, args, kwargs)
        left = [one for one in inputs if not _is_there(one) and one.dim()]
        if name in _PACKING or (name == "__getitem__" and _is_there(args[0])):
            left = [one for one in left if one.is_floating_point()]
        if left and name not in _CROSSING:
            raise RuntimeError(f"{name}: expected all tensors on {self.device}, but found one on the CPU.")
        result = function(*args, **kwargs)
        if name != "copy_":
            self._mark(result[0] if name in ("_pack_padded_sequence", "_pad_packed_sequence") else result)
        return result
