"""What the name that a training command is given stands for: `auto`, a method, or a saved model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, cast

from .. import auto
from ..auto import planning as auto_planning
from ..errors import InputError
from ..hub.loading import ModelName
from ..models.registry import find_source, is_shadowed_by_folder
from ..training.method import Method
from ..training.pretraining import Pretraining
from ..training.request import ModelSource, Request
from ..training.stage import Stage


@dataclass(frozen=True)
class Planner:
    """A planner turns a command's request into stages.

    Attributes:
        name: What the user typed.
        source: What the first stage starts from.
        plan: Returns the stages of `train`.
        plan_pretraining: Returns the stage of `pretrain`.
        default_minutes: The time limit if the user gives none.
        finds_raw_text: Whether the rows that have no label are raw text, unasked.
        takes_encoder: Whether `--encoder` is read.
    """

    name: str
    source: ModelSource
    plan: Callable[[Request], list[Stage]]
    plan_pretraining: Callable[[Request], Pretraining]
    default_minutes: float | None
    finds_raw_text: bool
    takes_encoder: bool

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.source.method.tasks


def _refuse_pretraining(request: Request) -> NoReturn:
    raise InputError(f"{auto.NAME} learns from labels and raw text together. Use `train` with --unlabeled.")


AUTO = Planner(
    name=auto.NAME,
    source=auto_planning.FIRST_SOURCE,
    plan=auto_planning.plan,
    plan_pretraining=_refuse_pretraining,
    default_minutes=None,
    finds_raw_text=True,
    takes_encoder=True,
)


def find_planner(model: ModelName) -> Planner:
    """Return `AUTO`, or else the planner of the method that `model` names or was made by."""
    if model == auto.NAME and not is_shadowed_by_folder(auto.NAME):
        return AUTO
    source = find_source(model)
    method = cast(Method, source.method)
    return Planner(
        name=source.name,
        source=source,
        plan=method.plan,
        plan_pretraining=method.plan_pretraining,
        default_minutes=method.default_minutes,
        finds_raw_text=method.finds_raw_text,
        takes_encoder=method.takes_encoder,
    )
