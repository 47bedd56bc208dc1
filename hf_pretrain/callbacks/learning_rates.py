"""ULMFiT's learning rates, by layer and by step, as callbacks for the stock `Trainer` and any transformers model.

Each derives what it does from the trainer's step alone, so they combine in any order, with gradual unfreezing too, and
resume exactly.
"""

import math
from collections import defaultdict
from typing import Any

from torch import nn
from torch.optim import Optimizer
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError
from .layer_groups import GroupPatterns, layer_groups
from .logs import add_to_log
from .sharding import reshard

# An entry of an optimizer's `param_groups`.
_ParamGroup = dict[str, Any]
# The keys in which one layer group's part differs from the optimizer's group that it was split from.
_KEYS_OF_A_PART = ("params", "lr", "layer_group")
# The name and the scale for parameters that the optimizer has and the model does not.
_OUTSIDE_THE_MODEL = ("other", 1.0)


class DiscriminativeLRCallback(TrainerCallback):
    """Trains lower layers at a lower learning rate, which is called discriminative fine-tuning.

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
        self.factor = factor
        self.groups = groups
        self._name_and_scale: dict[int, tuple[str, float]] = {}  # Of each parameter's layer group, by its id.
        self._whole_groups: list[_ParamGroup] = []
        self._splits: list[tuple[_ParamGroup, _ParamGroup]] = []  # A whole group and one of its parts.
        self._learning_rates: dict[str, float] = {}

    def scales(self, model: nn.Module) -> dict[str, float]:
        """Return each group's share of the top learning rate."""
        groups = layer_groups(model, self.groups)
        scales = {}
        for index, group in enumerate(groups):
            depth = len(groups) - 1 - index
            scales[group.name] = self.factor**-depth
        return scales

    def on_train_begin(self, *args: Any, model: nn.Module, **kwargs: Any) -> None:
        reshard(model)
        scales = self.scales(model)
        self._name_and_scale = {}
        for group in layer_groups(model, self.groups):
            for parameter in group.parameters.values():
                self._name_and_scale[id(parameter)] = (group.name, scales[group.name])

    def on_pre_optimizer_step(self, *args: Any, optimizer: Optimizer, **kwargs: Any) -> None:
        """Split each of the optimizer's groups into a part for each layer group, with that group's learning rate."""
        # The split lasts for this step only: a checkpoint with more groups than a fresh optimizer would not resume.
        if any("layer_group" in group for group in optimizer.param_groups):
            raise InputError("This Trainer has two DiscriminativeLRCallbacks. Take one out with `remove_callback`.")
        self._whole_groups = list(optimizer.param_groups)
        self._splits = []
        self._learning_rates = {}
        for whole in self._whole_groups:
            for (name, scale), parameters in self._by_layer_group(whole["params"]).items():
                learning_rate = whole["lr"] * scale
                part = whole | {"params": parameters, "lr": learning_rate, "layer_group": name}
                self._splits.append((whole, part))
                self._learning_rates.setdefault(f"learning_rate/{name}", float(learning_rate))
        optimizer.param_groups[:] = [part for _, part in self._splits]

    def on_optimizer_step(self, *args: Any, optimizer: Optimizer, **kwargs: Any) -> None:
        """Give the optimizer its whole groups back."""
        # Some optimizers count their steps in the group.
        for whole, part in self._splits:
            whole.update({key: value for key, value in part.items() if key not in _KEYS_OF_A_PART})
        optimizer.param_groups[:] = self._whole_groups

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        add_to_log(state, kwargs["logs"], self._learning_rates)

    def _by_layer_group(self, parameters: list[nn.Parameter]) -> dict[tuple[str, float], list[nn.Parameter]]:
        """Return the parameters under the name and the scale of their layer group."""
        members = defaultdict(list)
        for parameter in parameters:
            name_and_scale = self._name_and_scale.get(id(parameter), _OUTSIDE_THE_MODEL)
            members[name_and_scale].append(parameter)
        return members


class SlantedTriangularLRCallback(TrainerCallback):
    """Gives the learning rate a short linear rise and a long linear fall, which make a slanted triangle.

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
        self.cut_fraction = cut_fraction
        self.ratio = ratio

    def scale(self, step: int, total_steps: int) -> float:
        """Return the share of the peak learning rate at `step`, counted from 0."""
        cut = math.floor(total_steps * self.cut_fraction)
        height = _triangle_height(step, cut, total_steps)
        return (1 + height * (self.ratio - 1)) / self.ratio

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        groups = kwargs["optimizer"].param_groups
        scale = self.scale(state.global_step, state.max_steps)
        for group in groups:
            peak = group.get("initial_lr", args.learning_rate)
            group["lr"] = peak * scale
        # Trainer logs the scheduler's record of the learning rate, not the optimizer's.
        kwargs["lr_scheduler"]._last_lr = [group["lr"] for group in groups]


def _triangle_height(step: int, cut: int, total_steps: int) -> float:
    """Return a number that rises from 0 to 1 at step `cut`, and then falls toward 0."""
    if step < cut:
        return step / cut
    # The authors' code divides by the steps left; the paper's formula goes negative when `cut` is rounded down.
    return 1 - (step - cut) / (total_steps - cut)
