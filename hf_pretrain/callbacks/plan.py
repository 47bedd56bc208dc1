"""What the fine-tuning callbacks will do to a model, as a table."""

from collections.abc import Iterable

from torch import nn
from transformers import TrainerCallback

from .._text import table
from .layer_groups import layer_groups
from .ulmfit import DiscriminativeLRCallback, GradualUnfreezingCallback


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
    discriminative = next((callback for callback in callbacks if isinstance(callback, DiscriminativeLRCallback)), None)
    unfreezing = next((callback for callback in callbacks if isinstance(callback, GradualUnfreezingCallback)), None)
    scales, stages = (
        discriminative.scales(model) if discriminative else {},
        unfreezing.first_stages(model) if unfreezing else {},
    )
    learning_rates = {
        name: learning_rate * scales.get(group.name, 1)
        for group in layer_groups(model, discriminative.groups if discriminative else None)
        for name in group.parameters
    }
    rows = [("group", "parameters", "peak learning rate", "trains from")]
    for group in reversed(
        layer_groups(model, unfreezing.groups if unfreezing else discriminative.groups if discriminative else None)
    ):
        if unfreezing and group.name in stages:
            unit, length = (
                ("step", unfreezing.steps_per_stage)
                if unfreezing.steps_per_stage
                else ("epoch", unfreezing.epochs_per_stage)
            )
            start = f"{unit} {round(stages[group.name] * length, 2):g}"
        else:
            start = "epoch 0" if any(value.requires_grad for value in group.parameters.values()) else "never"
        rows.append(
            (group.name, f"{group.size:,}", f"{max(map(learning_rates.__getitem__, group.parameters)):.2e}", start)
        )
    return table(rows)
