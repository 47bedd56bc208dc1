"""What a stage returns about its work, for the model card and the training log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ..hub.cards import TRAINING_LOG, DataUse

_PRESET_STEPS = "preset_steps"


@dataclass(frozen=True)
class TrainerResult:
    """This is what one `Trainer` did.

    Attributes:
        log: Its `log_history`.
        preset_steps: The steps that it would have taken without a time limit.
        settings: Every setting that took effect.
    """

    log: list[dict[str, float]]
    preset_steps: int
    settings: Mapping[str, object] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return int(self.log[-1]["step"])

    @property
    def losses(self) -> list[tuple[float, float]]:
        """Return the step and the loss of each logged point."""
        return [(entry["step"], entry["loss"]) for entry in self.log if "loss" in entry]

    @classmethod
    def load(cls, folder: Path) -> dict[str, Self]:
        """Return the result of each stage that made the model in `folder`, in order."""
        log = json.loads((folder / TRAINING_LOG).read_text())
        return {name: cls(log[name], steps) for name, steps in log.get(_PRESET_STEPS, {}).items()}


@dataclass(frozen=True)
class Report:
    """A report says what one or several stages did. Reports add up in the order of their stages.

    Attributes:
        data: The rows of the card's table of data.
        settings: The rows of the card's table of settings.
        scores: The card's scores, by the data that they were measured on.
        results: The log's result of each `Trainer`, by the name of its stage.
        details: The log's other entries.
    """

    data: list[DataUse] = field(default_factory=list)
    settings: dict[str, object] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    results: dict[str, TrainerResult] = field(default_factory=dict)
    details: dict[str, object] = field(default_factory=dict)

    def __add__(self, later: "Report") -> "Report":
        return Report(
            data=self.data + later.data,
            settings=self.settings | later.settings,
            scores=self.scores | later.scores,
            results=self.results | later.results,
            details=self.details | later.details,
        )

    def for_log_only(self) -> "Report":
        """Return the report of work that did not go into the saved model, and so stays off its card."""
        return Report(results=self.results, details=self.details)

    def training_log(self) -> dict[str, object]:
        """Return the entries of `training_log.json`."""
        log: dict[str, object] = {name: result.log for name, result in self.results.items()}
        if self.results:
            log["settings"] = {name: result.settings for name, result in self.results.items()}
        log |= self.details
        log[_PRESET_STEPS] = {name: result.preset_steps for name, result in self.results.items()}
        return log
