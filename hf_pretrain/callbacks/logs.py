"""Adding a callback's own numbers to the `Trainer`'s log."""

from transformers import TrainerState


def add_to_log(state: TrainerState, logs: dict[str, float], entries: dict[str, float]) -> None:
    """Add `entries` to a log of the training loss. Other logs, such as an evaluation's, stay as they are."""
    if "loss" in logs:
        logs.update(entries)
        # Trainer copied `logs` into the history before calling the callbacks.
        state.log_history[-1].update(entries)
