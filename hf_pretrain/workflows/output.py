"""The folder that a command writes a model to."""

import hashlib
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._processes import writing
from ..errors import InputError
from ..hub.cards import TRAINING_LOG, CardFacts, render_card


class OutputFolder:
    """Work in progress lives in `checkpoints/`. A finished model moves up from there only once it is whole.

    Args:
        description: The options that a resumed run must repeat.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: bool,
        resume: bool = False,
        description: dict[str, Any] | None = None,
    ) -> None:
        self.path = Path(path).expanduser()
        self.work = self.path / "checkpoints"
        self._record, self._spare = self.work / "run.json", self.path / ".checkpoints-in-transit"
        self._description = json.dumps(description, default=str, sort_keys=True)
        if any(part.is_file() for part in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} is a file, or inside one. Give a folder for --out.")
        has_checkpoints = self._record.exists() and any(self.work.glob("*/checkpoint-*"))
        self._fingerprint = hashlib.sha256(self._description.encode()).hexdigest()[:16]
        is_same_run = self._record.exists() and self._record.read_text() == self._description
        self.resuming = resume and (has_checkpoints or is_same_run)
        log = self.path / TRAINING_LOG
        # A run that was killed just after it had saved its model.
        self.is_finished = resume and not self.resuming and log.exists() and self._fingerprint in log.read_text()
        if self.resuming:
            before, now = json.loads(self._record.read_text()), json.loads(self._description)
            if changed := [name for name in now if now[name] != before.get(name)]:
                raise InputError(
                    f"The run in {self.path} had {changed[0]}={before.get(changed[0])!r}, not {now[changed[0]]!r}. "
                    "Resume with the same options, or start again with --overwrite."
                )
        elif self.is_finished:
            pass
        elif self.work.exists() and not self._record.exists():
            raise InputError(f"{self.work} is not from this program, which needs that name. Choose another --out.")
        elif has_checkpoints and not overwrite:
            raise InputError(f"{self.path} holds an unfinished run. Continue it with --resume, or pass --overwrite.")
        elif not overwrite and (
            taken := [name for name in ("config.json", "README.md") if (self.path / name).exists()]
        ):
            what = "a model" if taken[0] == "config.json" else "a README.md"
            raise InputError(f"{self.path} already holds {what}. Choose another --out, or pass --overwrite.")
        self._is_ready = self.resuming

    def stage(self, name: str) -> Path:
        """A working folder. Nothing is created or removed before the first call, by when the input has been read."""
        with writing() as writes:
            if writes and not self._is_ready:
                # The working folder appears and goes in one move, so that it is never there without its record.
                self._discard_work()
                self._spare.mkdir(parents=True)
                (self._spare / self._record.name).write_text(self._description)
                self._spare.rename(self.work)
            if writes:
                (self.work / name).mkdir(exist_ok=True)
        self._is_ready = True
        return self.work / name

    def save(self, model: Any, tokenizer: Any, facts: CardFacts, history: dict[str, Any] | None = None) -> Path:
        staged = self.stage("finished")
        with writing() as writes:
            if writes:
                self._publish(staged, model, tokenizer, facts, history)
        return self.path

    def _publish(self, staged: Path, model: Any, tokenizer: Any, facts: CardFacts, history: Any) -> None:
        model.save_pretrained(staged)
        tokenizer.save_pretrained(staged)
        (staged / "README.md").write_text(render_card(model, str(self.path), facts), "utf-8")
        if history is not None:
            (staged / TRAINING_LOG).write_text(
                json.dumps(history | {"card": asdict(facts), "run": self._fingerprint}, indent=1, default=str)
            )
        # What the model that is being replaced may have, and the new one may not.
        for name in ("generation_config.json", TRAINING_LOG):
            (self.path / name).unlink(missing_ok=True)
        for file in sorted(staged.iterdir(), key=lambda file: file.name == "config.json"):
            file.replace(self.path / file.name)
        self._discard_work()

    def _discard_work(self) -> None:
        shutil.rmtree(self._spare, ignore_errors=True)
        if self.work.exists():
            shutil.rmtree(self.work.rename(self._spare))
