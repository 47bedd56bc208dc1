"""ULMFiT's gradual unfreezing, as a callback for the stock `Trainer` and any transformers model.

It derives what it does from the trainer's step or epoch alone, so it combines with other callbacks in any order and
resumes exactly.
"""

import math
import warnings
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError
from .layer_groups import GroupPatterns, LayerGroup, layer_groups
from .logs import add_to_log
from .sharding import is_sharded, reshard, settle_gradient_types

# An epoch is a float, so one that ends a stage may divide to just under a whole number.
_ROUNDING_TOLERANCE = 1e-9


class GradualUnfreezingCallback(TrainerCallback):
    """Unfreezes a model gradually: the head trains first, and the next lower layer group joins at each stage.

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
        _require_positive("epochs_per_stage", epochs_per_stage)
        _require_positive("steps_per_stage", steps_per_stage)
        _require_positive("stages", stages)
        self.epochs_per_stage = epochs_per_stage
        self.steps_per_stage = steps_per_stage
        self.stages = stages
        self.groups = groups
        self._scheduled: list[LayerGroup] = []  # The groups that this freezes and unfreezes in the current run.
        self._norm_hooks: list[RemovableHandle] = []
        self._stage: int | None = None
        self._model_with_eager_attention: PreTrainedModel | None = None

    def first_stages(self, model: nn.Module) -> dict[str, int]:
        """Return the stage, counted from 0, in which each trainable group starts to train."""
        groups = self._scheduled or _trainable_groups(model, self.groups)
        last_stage = (self.stages or len(groups)) - 1
        first_stages = {}
        for index, group in enumerate(groups):
            depth = len(groups) - 1 - index
            first_stages[group.name] = min(depth, last_stage)
        return first_stages

    def on_init_end(self, *args: Any, **kwargs: Any) -> None:
        # A run that crashed leaves layers frozen, and the next optimizer would be built without them.
        self._release()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._release()
        model = kwargs["model"]
        settle_gradient_types(model)
        reshard(model)
        if args.world_size > 1 and not is_sharded(model) and not _finds_unused_parameters(args):
            raise InputError(
                "Unfreezing in several processes needs TrainingArguments(ddp_find_unused_parameters=True)."
            )
        left_out = _left_out_of_training(layer_groups(model, self.groups), kwargs["optimizer"])
        if left_out and not hasattr(model, "peft_config"):
            warnings.warn(
                f"These parameters were frozen before training began and will never train: {', '.join(left_out)}. "
                "To unfreeze them on schedule, call model.requires_grad_(True) before building the Trainer.",
                stacklevel=2,
            )
        self._scheduled = _trainable_groups(model, self.groups)
        # On MPS, fused attention has no dropout for inputs that need no gradient, which a frozen layer's do not.
        if args.device.type == "mps" and _has_fused_attention(model):
            model.set_attn_implementation("eager")
            self._model_with_eager_attention = model

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        stage = self._stage_at(state)
        if stage == self._stage:
            return
        self._stage = stage
        model = kwargs["model"]
        first_stages = self.first_stages(model)
        waiting = [group for group in self._scheduled if first_stages[group.name] > stage]
        self._freeze_only(model, waiting)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        n_unfrozen = len(self._scheduled) - len(self._frozen_names())
        add_to_log(state, kwargs["logs"], {"unfrozen_groups": n_unfrozen})

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        still_frozen = self._frozen_names()
        if still_frozen and state.global_step >= state.max_steps:
            warnings.warn(
                f"Training ended before these groups were unfrozen: {', '.join(still_frozen)}. "
                "Train for longer, or make the stages shorter or fewer.",
                stacklevel=2,
            )
        self._release()

    def _stage_at(self, state: TrainerState) -> int:
        """Return the stage, counted from 0, that the next step belongs to."""
        if self.steps_per_stage:
            return state.global_step // self.steps_per_stage
        epoch = state.epoch or 0
        return math.floor(epoch / self.epochs_per_stage + _ROUNDING_TOLERANCE)

    def _frozen_names(self) -> list[str]:
        """Return the names of the groups that wait for their stage."""
        names = []
        for group in self._scheduled:
            first_parameter = next(iter(group.parameters.values()))
            if not first_parameter.requires_grad:
                names.append(group.name)
        return names

    def _freeze_only(self, model: nn.Module, groups: list[LayerGroup]) -> None:
        """Freeze `groups`, with the running statistics of their norms, and let the other groups train."""
        self._unfreeze_all()
        frozen_ids = set()
        for group in groups:
            for parameter in group.parameters.values():
                parameter.requires_grad_(False)
                frozen_ids.add(id(parameter))
        # Trainer puts the whole model in training mode at every step, so these switch themselves back.
        for norm in _frozen_norms(model, frozen_ids):
            self._norm_hooks.append(norm.register_forward_pre_hook(_enter_evaluation_mode))

    def _unfreeze_all(self) -> None:
        for group in self._scheduled:
            for parameter in group.parameters.values():
                parameter.requires_grad_(True)
        for hook in self._norm_hooks:
            hook.remove()
        self._norm_hooks = []

    def _release(self) -> None:
        """Leave the model as it was before training, and forget it."""
        self._unfreeze_all()
        if self._model_with_eager_attention is not None:
            self._model_with_eager_attention.set_attn_implementation("sdpa")
        self._scheduled = []
        self._stage = None
        self._model_with_eager_attention = None


def _require_positive(name: str, value: float | None) -> None:
    if value is not None and value <= 0:
        raise InputError(f"{name} is {value}; it must be positive.")


def _finds_unused_parameters(args: TrainingArguments) -> bool:
    """Return whether distributed training will allow for parameters that get no gradient."""
    if args.ddp_find_unused_parameters is None:
        return not args.activation_checkpointing
    return args.ddp_find_unused_parameters


def _has_fused_attention(model: nn.Module) -> bool:
    config = getattr(model, "config", None)
    return getattr(config, "_attn_implementation", None) == "sdpa"


def _trainable_groups(model: nn.Module, patterns: GroupPatterns | None) -> list[LayerGroup]:
    """Return the groups without what the user has frozen, such as the base weights under an adapter."""
    groups = []
    for group in layer_groups(model, patterns):
        trainable = {name: parameter for name, parameter in group.parameters.items() if parameter.requires_grad}
        if trainable:
            groups.append(LayerGroup(group.name, trainable))
    return groups


def _left_out_of_training(groups: list[LayerGroup], optimizer: Optimizer) -> list[str]:
    """Return the names of the parameters that cannot train. Where that is all of a group, its name stands for them."""
    optimized_ids = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    left_out = []
    for group in groups:
        idle = []
        for name, parameter in group.parameters.items():
            if not parameter.requires_grad or id(parameter) not in optimized_ids:
                idle.append(name)
        if len(idle) == len(group.parameters):
            left_out.append(group.name)
        else:
            left_out.extend(idle)
    return left_out


def _frozen_norms(model: nn.Module, frozen_ids: set[int]) -> list[nn.Module]:
    """Return the modules that keep running statistics, such as BatchNorm, and whose parameters are all frozen."""
    modules = dict(model.named_modules())
    norms = []
    for name, module in modules.items():
        if not getattr(module, "track_running_stats", False):
            continue
        # A norm without parameters of its own follows the nearest enclosing module that has some.
        owner = name
        while owner and not list(modules[owner].parameters()):
            owner = owner.rpartition(".")[0]
        if all(id(parameter) in frozen_ids for parameter in modules[owner].parameters()):
            norms.append(module)
    return norms


def _enter_evaluation_mode(module: nn.Module, inputs: object) -> None:
    module.training = False
