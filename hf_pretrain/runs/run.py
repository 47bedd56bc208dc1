"""What the stages of one command share, and what each leaves behind."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..hub.cards import TRAINING_LOG, CardFacts
from .budget import Budget
from .folder import RunFolder


@dataclass(frozen=True)
class StageResult:
    log: list[dict[str, float]]  # Trainer's `log_history`.
    preset_steps: int  # What it would have taken without a time limit.

    @property
    def steps(self) -> int:
        return int(self.log[-1]["step"])

    @property
    def losses(self) -> list[tuple[float, float]]:
        return [(entry["step"], entry["loss"]) for entry in self.log if "loss" in entry]

    @classmethod
    def load(cls, folder: Path) -> dict[str, Self]:
        """Of each stage that made the model in `folder`, in order."""
        log = json.loads((folder / TRAINING_LOG).read_text())
        return {name: cls(log[name], steps) for name, steps in log.get("preset_steps", {}).items()}


@dataclass
class Run:
    folder: RunFolder
    budget: Budget
    facts: CardFacts = field(default_factory=CardFacts)
    results: dict[str, StageResult] = field(default_factory=dict)
    reports: dict[str, Any] = field(default_factory=dict)  # Further entries for the training log.

    def log(self) -> dict[str, Any]:
        steps = {name: result.preset_steps for name, result in self.results.items()}
        return {name: result.log for name, result in self.results.items()} | self.reports | {"preset_steps": steps}
