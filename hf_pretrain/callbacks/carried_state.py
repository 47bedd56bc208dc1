"""The recurrent state that passes from one training batch to the next."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..base.recurrent_base import RecurrentCache


class CarryStateCallback(TrainerCallback):
    """Hands each training batch the detached state that the last one ended in, and checkpoints that state."""

    def __init__(self) -> None:
        self._cache: RecurrentCache | None = None
        self._hooks: list[Any] = []

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.on_train_end()
        model = kwargs["model"]
        if state.global_step and (path := self._path(args, state)).exists():
            saved = load_file(path, device=str(model.device))
            self._cache = RecurrentCache(
                [(saved[f"{layer}.0"], saved[f"{layer}.1"]) for layer in range(len(saved) // 2)]
            )
        self._hooks = [
            model.register_forward_pre_hook(self._give, with_kwargs=True),
            model.register_forward_hook(self._take),
        ]

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if float(state.epoch).is_integer():
            self._cache = None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._cache is not None:
            states = enumerate(self._cache.states)
            tensors = {f"{layer}.{part}": pair[part].contiguous() for layer, pair in states for part in (0, 1)}
            save_file(tensors, self._path(args, state))

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        for hook in self._hooks:
            hook.remove()
        self._cache = None

    def _give(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        return (args, kwargs | {"cache": self._cache, "use_cache": True}) if model.training else None

    def _take(self, model: nn.Module, args: Any, output: Any) -> None:
        if model.training:
            self._cache = output.cache.detach()

    @staticmethod
    def _path(args: TrainingArguments, state: TrainerState) -> Path:
        return Path(
            args.output_dir, f"checkpoint-{state.global_step}", f"carried_state_{args.process_index}.safetensors"
        )
