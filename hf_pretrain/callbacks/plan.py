"""What the fine-tuning callbacks will do to a model, as a table."""

from collections.abc import Iterable
from typing import TypeVar

from torch import nn
from transformers import TrainerCallback

from .._text import table
from .layer_groups import LayerGroup, layer_groups
from .learning_rates import DiscriminativeLRCallback
from .unfreezing import GradualUnfreezingCallback

_Callback = TypeVar("_Callback")


def fine_tuning_plan(model: nn.Module, callbacks: Iterable[TrainerCallback], learning_rate: float) -> str:
    """Return a table with a row for each layer group: its size, its peak learning rate and when it starts to train.

    Args:
        model: Any torch model.
        callbacks: The callbacks that will be given to `Trainer`.
        learning_rate: The top group's peak learning rate.

    Examples:
        ```python
        print(hf_pretrain.fine_tuning_plan(model, [hf_pretrain.GradualUnfreezingCallback()], 1e-3))
        ```
    """
    callbacks = list(callbacks)
    discriminative = _first_of_type(DiscriminativeLRCallback, callbacks)
    unfreezing = _first_of_type(GradualUnfreezingCallback, callbacks)
    scales = _scales_by_parameter(model, discriminative)
    unfreezing_times = _unfreezing_times(model, unfreezing)

    # The two callbacks may group the layers differently. The rows are then the groups that unfreeze together.
    grouping = unfreezing or discriminative
    patterns = grouping.groups if grouping else None
    rows = [("group", "parameters", "peak learning rate", "trains from")]
    for group in reversed(layer_groups(model, patterns)):
        peak = max(learning_rate * scales.get(name, 1) for name in group.parameters)
        rows.append((group.name, f"{group.size:,}", f"{peak:.2e}", _trains_from(group, unfreezing_times)))
    return table(rows)


def _first_of_type(callback_class: type[_Callback], callbacks: list[TrainerCallback]) -> _Callback | None:
    for callback in callbacks:
        if isinstance(callback, callback_class):
            return callback
    return None


def _scales_by_parameter(model: nn.Module, discriminative: DiscriminativeLRCallback | None) -> dict[str, float]:
    """Return the share of the top learning rate that the callback gives each parameter."""
    if discriminative is None:
        return {}
    scales = discriminative.scales(model)
    groups = layer_groups(model, discriminative.groups)
    return {name: scales[group.name] for group in groups for name in group.parameters}


def _unfreezing_times(model: nn.Module, unfreezing: GradualUnfreezingCallback | None) -> dict[str, str]:
    """Return when the callback unfreezes each group, such as `epoch 2` or `step 300`."""
    if unfreezing is None:
        return {}
    unit = "step" if unfreezing.steps_per_stage else "epoch"
    stage_length = unfreezing.steps_per_stage or unfreezing.epochs_per_stage
    times = {}
    for name, stage in unfreezing.first_stages(model).items():
        start = round(stage * stage_length, ndigits=2)
        times[name] = f"{unit} {start:g}"
    return times


def _trains_from(group: LayerGroup, unfreezing_times: dict[str, str]) -> str:
    """Return a group's entry in the column `trains from`."""
    if group.name in unfreezing_times:
        return unfreezing_times[group.name]
    if any(parameter.requires_grad for parameter in group.parameters.values()):
        return "epoch 0"
    return "never"
