"""The folder that a command writes a model to."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from .._processes import writing
from ..errors import InputError
from ..hub.cards import CardFacts, render_card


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
        self._record = self.work / "run.json"
        self._description = json.dumps(description, default=str, sort_keys=True)
        if any(part.is_file() for part in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} is a file, or inside one. Give a folder for --out.")
        has_checkpoints = self._record.exists() and any(self.work.glob("*/checkpoint-*"))
        self.resuming = resume and has_checkpoints
        if self.resuming:
            before, now = json.loads(self._record.read_text()), json.loads(self._description)
            if changed := [name for name in now if now[name] != before.get(name)]:
                raise InputError(
                    f"The run in {self.path} had {changed[0]}={before.get(changed[0])!r}, not {now[changed[0]]!r}. "
                    "Resume with the same options, or start again with --overwrite."
                )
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
                shutil.rmtree(self.work, ignore_errors=True)
                self.work.mkdir(parents=True)
                self._record.write_text(self._description)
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
        if history:
            (staged / "training_log.json").write_text(json.dumps(history, indent=1))
        # What the model that is being replaced may have, and the new one may not.
        for name in ("generation_config.json", "training_log.json"):
            (self.path / name).unlink(missing_ok=True)
        for file in sorted(staged.iterdir(), key=lambda file: file.name == "config.json"):
            file.replace(self.path / file.name)
        shutil.rmtree(self.work)
