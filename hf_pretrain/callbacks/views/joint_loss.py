"""Adding L_CVT to the loss of each forward pass in training."""

from collections import defaultdict
from typing import Any

from torch import Tensor, nn

from ...base.modeling_base import CarryLoss
from ...errors import InputError
from ..sharding import is_sharded, is_true_anywhere
from .course import Term


class JointLoss:
    """This is a forward hook. It runs inside `DistributedDataParallel`, which therefore sees the whole loss.

    Args:
        model: It gets the hook until `remove`.
        term: L_CVT.
        has_logits: Whether the model's logits can carry the term, if it is given no labels.

    Attributes:
        next_number: That of the next unlabelled batch. It is negative during the delay.
        scale: The factor that the backward pass will put on a loss which is made from the logits.
    """

    def __init__(self, model: nn.Module, term: Term, has_logits: bool) -> None:
        self.next_number = 0
        self.scale = 1.0
        self._model = model
        self._is_sharded = is_sharded(model)
        self._term = term
        self._has_logits = has_logits
        self._is_inside = False
        self._records: dict[str, list[Tensor | float]] = defaultdict(list)
        self._hook = model.register_forward_hook(self._add_term, with_kwargs=True)

    def remove(self) -> None:
        self._hook.remove()

    def means(self) -> dict[str, float]:
        """Return the means of the terms since the last call."""
        means = {name: sum(map(float, values)) / len(values) for name, values in self._records.items()}
        self._records.clear()
        return means

    def _add_term(self, model: nn.Module, args: object, kwargs: dict[str, Any], output: Any) -> Any:
        if self._is_inside or not model.training:
            return None
        has_loss = kwargs.get("labels") is not None
        if not (has_loss or self._has_logits):
            raise InputError(
                "This model computes its own loss. Leave out label_smoothing_factor and compute_loss_func."
            )
        extra = self._weighted_term()
        if extra is None:
            return None

        # An output starts with its loss, or with its logits if it has none.
        first = output[0]
        if has_loss:
            self._records["supervised_loss"].append(first.detach())
            first = first + extra
        else:
            first = CarryLoss.apply(first, extra, self.scale)
        if isinstance(output, tuple):
            return (first, *output[1:])
        output[next(iter(output.keys()))] = first
        return output

    def _must_compute(self, weight: float) -> bool:
        """Return whether the term is needed. A sharded model must be called in every process or in none."""
        if self._is_sharded:
            return is_true_anywhere(bool(weight), next(self._model.parameters()).device)
        return bool(weight)

    def _weighted_term(self) -> Tensor | None:
        """Return the next batch's term, or None if it has none."""
        number = self.next_number
        self.next_number += 1
        if number < 0:
            return None
        self._is_inside = True  # The term calls the model.
        try:
            weight = self._term.weight(number)
            loss = self._term.loss(number) if self._must_compute(weight) else None
        finally:
            self._is_inside = False
        self._records["cross_view_weight"].append(weight)
        if loss is None:
            return None
        self._records["cross_view_loss"].append(loss.detach())
        return weight * loss
