"""ULMFiT's three fine-tuning techniques, as callbacks for the stock `Trainer` and any transformers model.

Each derives what it does from the trainer's step or epoch alone, so they combine in any order and resume exactly.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError
from .layer_groups import GroupPatterns, LayerGroup, layer_groups


def _trainable_groups(model: nn.Module, patterns: GroupPatterns | None) -> list[LayerGroup]:
    """The groups without what the user has frozen, such as the base weights under an adapter."""
    groups = [
        LayerGroup(group.name, {name: value for name, value in group.parameters.items() if value.requires_grad})
        for group in layer_groups(model, patterns)
    ]
    return [group for group in groups if group.parameters]


def add_to_log(state: TrainerState, logs: dict[str, float], entries: dict[str, float]) -> None:
    if "loss" in logs:
        logs.update(entries)
        # Trainer copied `logs` into the history before calling the callbacks.
        state.log_history[-1].update(entries)


class DiscriminativeLRCallback(TrainerCallback):
    """Discriminative fine-tuning: lower layers train at a lower learning rate.

    The top group has the scheduler's learning rate. Each group's is logged as `learning_rate/<group>`.

    Args:
        factor: The ratio between a layer group's learning rate and that of the group below.
        groups: Your own layer groups, as `layer_groups` takes them.

    Examples:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[hf_pretrain.DiscriminativeLRCallback(1.4)])
        ```
    """

    def __init__(self, factor: float = 2.6, groups: GroupPatterns | None = None) -> None:
        if factor <= 0:
            raise InputError(
                f"factor is {factor}; it must be positive, and above 1 to give the lower layers lower learning rates."
            )
        self.factor, self.groups = factor, groups
        self._owners: dict[int, tuple[str, float]] = {}
        self._whole_groups: list[dict[str, Any]] = []
        self._parts: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._learning_rates: dict[str, float] = {}

    def scales(self, model: nn.Module) -> dict[str, float]:
        """Each group's share of the top learning rate."""
        groups = layer_groups(model, self.groups)
        return {group.name: self.factor ** (index + 1 - len(groups)) for index, group in enumerate(groups)}

    def on_train_begin(self, *args: Any, model: nn.Module, **kwargs: Any) -> None:
        scales = self.scales(model)
        self._owners = {
            id(parameter): (group.name, scales[group.name])
            for group in layer_groups(model, self.groups)
            for parameter in group.parameters.values()
        }

    def on_pre_optimizer_step(self, *args: Any, optimizer: Any, **kwargs: Any) -> None:
        # The split lasts for this step only: a checkpoint with more groups than a fresh optimizer would not resume.
        if any("layer_group" in group for group in optimizer.param_groups):
            raise InputError("This Trainer has two DiscriminativeLRCallbacks. Take one out with `remove_callback`.")
        self._whole_groups = list(optimizer.param_groups)
        self._parts, self._learning_rates = [], {}
        for whole in self._whole_groups:
            members = defaultdict(list)
            for parameter in whole["params"]:
                members[self._owners.get(id(parameter), ("other", 1.0))].append(parameter)
            for (name, scale), parameters in members.items():
                self._parts.append(
                    (whole, whole | {"params": parameters, "lr": whole["lr"] * scale, "layer_group": name})
                )
                self._learning_rates.setdefault(f"learning_rate/{name}", float(whole["lr"] * scale))
        optimizer.param_groups[:] = [part for _, part in self._parts]

    def on_optimizer_step(self, *args: Any, optimizer: Any, **kwargs: Any) -> None:
        # Some optimizers count their steps in the group.
        for whole, part in self._parts:
            whole.update({key: value for key, value in part.items() if key not in ("params", "lr", "layer_group")})
        optimizer.param_groups[:] = self._whole_groups

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        add_to_log(state, kwargs["logs"], self._learning_rates)


class SlantedTriangularLRCallback(TrainerCallback):
    """Slanted triangular learning rates: a short linear rise and a long linear fall.

    The peak is `TrainingArguments.learning_rate`. This replaces `lr_scheduler_type` and `warmup_steps`.

    Args:
        cut_fraction: The fraction of the steps over which the learning rate rises.
        ratio: The peak learning rate divided by the first and the last.

    Examples:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[hf_pretrain.SlantedTriangularLRCallback()])
        ```
    """

    def __init__(self, cut_fraction: float = 0.1, ratio: float = 32) -> None:
        if not 0 <= cut_fraction < 1 or ratio < 1:
            raise InputError(f"Need 0 <= cut_fraction < 1 and ratio >= 1; got {cut_fraction} and {ratio}.")
        self.cut_fraction, self.ratio = cut_fraction, ratio

    def scale(self, step: int, total_steps: int) -> float:
        """The share of the peak learning rate at `step`, counted from 0."""
        cut = math.floor(total_steps * self.cut_fraction)
        # The authors' code divides by the steps left; the paper's formula goes negative when `cut` is rounded down.
        progress = step / cut if step < cut else 1 - (step - cut) / (total_steps - cut)
        return (1 + progress * (self.ratio - 1)) / self.ratio

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        groups = kwargs["optimizer"].param_groups
        for group in groups:
            group["lr"] = group.get("initial_lr", args.learning_rate) * self.scale(state.global_step, state.max_steps)
        # Trainer logs the scheduler's record of the learning rate, not the optimizer's.
        kwargs["lr_scheduler"]._last_lr = [group["lr"] for group in groups]


class GradualUnfreezingCallback(TrainerCallback):
    """Gradual unfreezing: the head trains first, and the next lower layer group joins at each stage.

    Frozen groups get no gradient, no weight decay and no new BatchNorm statistics. Parameters that were frozen before
    training stay frozen. The number of groups in training is logged as `unfrozen_groups`.

    Args:
        epochs_per_stage: The length of a stage in epochs. It may be a fraction.
        steps_per_stage: The length of a stage in optimizer steps instead, for datasets that have no length.
        stages: Unfreeze all the remaining groups in this stage, counted from 1. The authors' scripts use 3.
        groups: Your own layer groups, as `layer_groups` takes them.

    Examples:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[hf_pretrain.GradualUnfreezingCallback(0.5)])
        ```
    """

    def __init__(
        self,
        epochs_per_stage: float = 1,
        *,
        steps_per_stage: int | None = None,
        stages: int | None = None,
        groups: GroupPatterns | None = None,
    ) -> None:
        for name, value in (
            ("epochs_per_stage", epochs_per_stage),
            ("steps_per_stage", steps_per_stage),
            ("stages", stages),
        ):
            if value is not None and value <= 0:
                raise InputError(f"{name} is {value}; it must be positive.")
        self.epochs_per_stage, self.steps_per_stage = epochs_per_stage, steps_per_stage
        self.stages, self.groups = stages, groups
        self._managed: list[LayerGroup] = []
        self._frozen_statistics: list[Any] = []
        self._stage: int | None = None
        self._with_eager_attention: Any = None

    def first_stages(self, model: nn.Module) -> dict[str, int]:
        """The stage, counted from 0, in which each trainable group starts to train."""
        groups = self._managed or _trainable_groups(model, self.groups)
        last = (self.stages or len(groups)) - 1
        return {group.name: min(len(groups) - 1 - index, last) for index, group in enumerate(groups)}

    def on_init_end(self, *args: Any, **kwargs: Any) -> None:
        # A run that crashed leaves layers frozen, and the next optimizer would be built without them.
        self._release()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._release()
        model = kwargs["model"]
        finds_unused = args.ddp_find_unused_parameters
        if args.world_size > 1 and not (not args.activation_checkpointing if finds_unused is None else finds_unused):
            raise InputError(
                "Unfreezing in several processes needs TrainingArguments(ddp_find_unused_parameters=True)."
            )
        optimized = {id(parameter) for group in kwargs["optimizer"].param_groups for parameter in group["params"]}
        left_out = []
        for group in layer_groups(model, self.groups):
            idle = [
                name
                for name, value in group.parameters.items()
                if not value.requires_grad or id(value) not in optimized
            ]
            left_out += [group.name] if len(idle) == len(group.parameters) else idle
        if left_out and not hasattr(model, "peft_config"):
            warnings.warn(
                f"These parameters were frozen before training began and will never train: {', '.join(left_out)}. "
                "To unfreeze them on schedule, call model.requires_grad_(True) before building the Trainer.",
                stacklevel=2,
            )
        self._managed = _trainable_groups(model, self.groups)
        # On MPS, fused attention has no dropout for inputs that need no gradient, which a frozen layer's do not.
        if args.device.type == "mps" and getattr(getattr(model, "config", None), "_attn_implementation", 0) == "sdpa":
            model.set_attn_implementation("eager")
            self._with_eager_attention = model

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.steps_per_stage:
            stage = state.global_step // self.steps_per_stage
        else:
            stage = math.floor((state.epoch or 0) / self.epochs_per_stage + 1e-9)
        if stage != self._stage:
            self._stage = stage
            starts = self.first_stages(kwargs["model"])
            self._freeze(kwargs["model"], [group for group in self._managed if starts[group.name] > stage])

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        add_to_log(state, kwargs["logs"], {"unfrozen_groups": len(self._managed) - len(self._frozen_names())})

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if (never := self._frozen_names()) and state.global_step >= state.max_steps:
            warnings.warn(
                f"Training ended before these groups were unfrozen: {', '.join(never)}. "
                "Train for longer, or make the stages shorter or fewer.",
                stacklevel=2,
            )
        self._release()

    def _frozen_names(self) -> list[str]:
        return [group.name for group in self._managed if not next(iter(group.parameters.values())).requires_grad]

    def _freeze(self, model: nn.Module | None, groups: Iterable[LayerGroup]) -> None:
        frozen = {id(parameter) for group in groups for parameter in group.parameters.values()}
        for group in self._managed:
            for parameter in group.parameters.values():
                parameter.requires_grad_(id(parameter) not in frozen)
        for hook in self._frozen_statistics:
            hook.remove()
        # Trainer puts the whole model in training mode at every step, so these switch themselves back.
        self._frozen_statistics = [
            module.register_forward_pre_hook(_evaluation_mode)
            for module in _modules_with_frozen_statistics(model, frozen)
        ]

    def _release(self) -> None:
        self._freeze(None, [])
        if self._with_eager_attention is not None:
            self._with_eager_attention.set_attn_implementation("sdpa")
        self._managed, self._stage, self._with_eager_attention = [], None, None


def _evaluation_mode(module: nn.Module, inputs: Any) -> None:
    module.training = False


def _modules_with_frozen_statistics(model: nn.Module | None, frozen: set[int]) -> list[nn.Module]:
    modules = dict(model.named_modules()) if model is not None else {}
    found = []
    for name, module in modules.items():
        if getattr(module, "track_running_stats", False):
            # A norm without parameters of its own follows the nearest enclosing module that has some.
            while name and next(modules[name].parameters(), None) is None:
                name = name.rpartition(".")[0]
            if all(id(parameter) in frozen for parameter in modules[name].parameters()):
                found.append(module)
    return found
