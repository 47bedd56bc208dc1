"""What the stages of one command share."""

from dataclasses import dataclass

from .budget import Budget
from .folder import RunFolder


@dataclass(frozen=True)
class Run:
    """A run is one command's folder and its time."""

    folder: RunFolder
    budget: Budget

    def with_own_budget(self, minutes: float | None) -> "Run":
        """Return a run in the same folder whose clock starts now. None sets no limit."""
        return Run(self.folder, Budget(minutes))
