"""The recurrent state that passes from one training batch to the next."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.hooks import RemovableHandle
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.utils import ModelOutput

from ..base.recurrent_base import RecurrentCache


class CarryStateCallback(TrainerCallback):
    """Hands each training batch the detached state that the last one ended in, and checkpoints that state."""

    def __init__(self) -> None:
        self._cache: RecurrentCache | None = None
        self._hooks: list[RemovableHandle] = []

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._release()
        model = kwargs["model"]
        path = _state_path(args, state)
        if state.global_step and path.exists():
            self._cache = _load_cache(path, str(model.device))
        self._hooks = [
            model.register_forward_pre_hook(self._give_state, with_kwargs=True),
            model.register_forward_hook(self._keep_state),
        ]

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        ends_epoch = float(state.epoch).is_integer()
        if ends_epoch:
            self._cache = None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._cache is not None:
            _save_cache(self._cache, _state_path(args, state))

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._release()

    def _release(self) -> None:
        """Take the hooks off the model, and forget the state."""
        for hook in self._hooks:
            hook.remove()
        self._cache = None

    def _give_state(
        self, model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]] | None:
        """Add the carried state to the arguments of a forward pass in training."""
        if not model.training:
            return None
        return args, kwargs | {"cache": self._cache, "use_cache": True}

    def _keep_state(self, model: nn.Module, args: object, output: ModelOutput) -> None:
        """Keep the state in which a forward pass in training ended."""
        if model.training:
            self._cache = output.cache.detach()


def _state_path(args: TrainingArguments, state: TrainerState) -> Path:
    return Path(args.output_dir, f"checkpoint-{state.global_step}", f"carried_state_{args.process_index}.safetensors")


def _save_cache(cache: RecurrentCache, path: Path) -> None:
    tensors = {}
    for layer, (hidden, cell) in enumerate(cache.states):
        tensors[f"{layer}.0"] = hidden.contiguous()
        tensors[f"{layer}.1"] = cell.contiguous()
    save_file(tensors, path)


def _load_cache(path: Path, device: str) -> RecurrentCache:
    tensors = load_file(path, device=device)
    n_layers = len(tensors) // 2  # Each has a hidden state and a cell state.
    return RecurrentCache([(tensors[f"{layer}.0"], tensors[f"{layer}.1"]) for layer in range(n_layers)])
