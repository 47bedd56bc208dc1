"""The folder that a command writes to: the only code that knows about locking, resuming and replacing."""

import errno
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from .._files import refuse_inputs, writing_to
from .._signals import deferring_signals, exiting_on_sigterm
from ..data.fingerprints import fingerprint
from ..errors import InputError
from ..hub.cards import TRAINING_LOG
from ..hub.loading import MODEL_FILES
from .processes import writing

logger = logging.getLogger(__name__)

# What `flock` answers on Lustre, on NFS without its lock daemon, and on some FUSE mounts.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
_KEEPS_COPIES = "keeps copies together"


class Layout(NamedTuple):
    results: tuple[str, ...]  # Not replaced without `overwrite`. The first shows that the others are whole.
    log: str  # The result that holds a finished run's `identity`.
    record: str  # Describes an unfinished run. Its folder holds the work in progress.
    progress: str  # A pattern for the work there that is worth resuming.
    others: tuple[str, ...] = ()  # Patterns for what else may be replaced.
    stale: tuple[str, ...] = ()  # What old results may have and new ones not.
    carries_code: bool = False  # Whether the results are a model, which brings its code files.


MODEL_LAYOUT = Layout(
    ("config.json", "README.md"),
    TRAINING_LOG,
    "checkpoints/run.json",
    "*/checkpoint-*",
    MODEL_FILES,
    ("generation_config.json", TRAINING_LOG),
    carries_code=True,
)


def predates_fingerprints(path: str | os.PathLike[str], layout: Layout = MODEL_LAYOUT) -> bool:
    """Whether the folder holds a run that the first release left unfinished."""
    record = Path(path).expanduser() / layout.record
    return record.is_file() and "fingerprints" not in json.loads(record.read_text())


def divides_copies(path: str | os.PathLike[str], layout: Layout = MODEL_LAYOUT) -> bool:
    """Whether the folder holds a run of a release whose splits did not keep the copies of a text together."""
    record = Path(path).expanduser() / layout.record
    return record.is_file() and _KEEPS_COPIES not in json.loads(record.read_text())


def _carried_names() -> set[str]:
    """Return the names of the code files that a checkpoint may carry."""
    package = Path(__file__).parents[1]
    files = [*package.glob("base/*.py"), *package.glob("layers/*.py"), *package.glob("models/*/*.py")]
    return {file.name for file in files} - {"__init__.py"}


class RunFolder:
    """A context in which one run holds the folder. Its results replace the old ones only once they are whole.

    Args:
        options: What a resumed run must repeat.
        inputs: Files that must not be written over.

    Attributes:
        contents: For the options that name data or a model, the fingerprint of what they hold, which then counts in
            place of the name. Fill it before the first call of `is_finished` or `stage`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Mapping[str, Any],
        inputs: Iterable[Path],
        resume: bool,
        overwrite: bool,
        layout: Layout = MODEL_LAYOUT,
    ) -> None:
        self.path, self._layout, self._inputs = Path(path).expanduser(), layout, list(inputs)
        self._options = json.loads(json.dumps(options, default=str))
        self._resume, self._overwrite = resume, overwrite
        self._record, self._log = self.path / layout.record, self.path / layout.log
        self.work, self._spare = self._record.parent, self.path / ".checkpoints-in-transit"
        self._incoming = self.path / ".incoming"
        self.contents: dict[str, Callable[[], str]] = {}
        self.is_resuming = self._has_begun = False

    def __enter__(self) -> Self:
        if any(part.is_file() for part in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} is a file, or inside one. Give a folder for --out.")
        names = (*self._layout.results, *self._layout.others, *self._layout.stale, self.work.name)
        refuse_inputs((path for name in names for path in self.path.glob(name)), self._inputs)
        with ExitStack() as stack:
            stack.enter_context(exiting_on_sigterm())
            stack.enter_context(writing_to(self.path))
            with writing() as writes:
                if writes:
                    self._lock(stack)
                    self._move_in()
            self._check()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def _lock(self, stack: ExitStack) -> None:
        file = self.path / ".lock"
        created = [path for path in (self.path, *self.path.parents) if not path.exists()]

        def tidy() -> None:
            with suppress(OSError):
                file.unlink()
                for folder in created:
                    folder.rmdir()  # Only if the run has left nothing.

        try:
            stack.enter_context(FileLock(file, timeout=0))
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or choose another --out.") from None
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            logger.warning(f"The file system of {self.path} has no locks. Start no second run in that folder.")
        stack.callback(tidy)

    def _check(self) -> None:
        if self.work.exists() and not self._record.exists():
            raise InputError(
                f"{self.work} was not made by hf_pretrain, which needs that name for its checkpoints. "
                "Choose another --out."
            )
        has_progress = any(self.work.glob(self._layout.progress))
        if self._resume and self._record.exists():
            before = json.loads(self._record.read_text())
            named = (name for name in self._options if name not in before.get("fingerprints", {}))
            changed = next((name for name in named if self._options[name] != before.get(name)), None)
            self.is_resuming = changed is None
            if changed and has_progress:
                raise self._mismatch(f"{changed}={before.get(changed)!r}, not {self._options[changed]!r}")
        if self._may_replace():
            self._warn_of_export()
            return
        if has_progress:
            raise InputError(f"{self.path} holds an unfinished run. Continue it with --resume, or pass --overwrite.")
        layout = self._layout
        patterns = [*layout.results, *layout.others, *layout.stale, *(_carried_names() if layout.carries_code else ())]
        self._refuse_to_replace(file for pattern in patterns for file in self.path.glob(pattern))

    def _may_replace(self) -> bool:
        return self.is_resuming or self._overwrite or (self._resume and self._log.exists())

    def _refuse_to_replace(self, files: Iterable[Path]) -> None:
        if taken := next((file.name for file in files if file.exists()), None):
            what = {"config.json": "a model", "results.json": "results"}.get(taken, taken)
            raise InputError(f"{self.path} already holds {what}. Choose another --out, or pass --overwrite.")

    def _warn_of_export(self) -> None:
        if self._layout.carries_code and (self.path / "predictor.json").exists():
            logger.warning(f"{self.path} holds an ONNX export, which will not run once its tokenizer is replaced.")

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"The run in {self.path} had {what}. "
            "Resume with the same data and options, or pass --overwrite in place of --resume."
        )

    def _other_content(self, saved: Mapping[str, Any]) -> str | None:
        if "fingerprints" not in saved:
            logger.warning(
                f"An earlier release wrote {self.path}, and recorded only the names of its data. "
                "Make sure that the data has not changed."
            )
            return None
        now, before = self.identity()["fingerprints"], saved["fingerprints"]
        return next((f"other content for `{name}`" for name in now | before if now.get(name) != before.get(name)), None)

    def _run_id(self, options: Mapping[str, Any], by_content: Iterable[str] = ()) -> str:
        return fingerprint([json.dumps({name: options[name] for name in options.keys() - by_content}, sort_keys=True)])

    def _option_id(self, name: str) -> str:
        return self._run_id({name: self._options.get(name)})[:8]

    def identity(self) -> dict[str, Any]:
        """For the layout's `log`. It may be shared, so it holds only hashes."""
        fingerprints = {name: content() for name, content in self.contents.items()}
        each = {name: self._option_id(name) for name in self._options if name not in fingerprints}
        return {"run": self._run_id(self._options, fingerprints), "fingerprints": fingerprints, "option_ids": each}

    def is_finished(self) -> bool:
        """Whether this resumes a run whose results are already in place."""
        if not self._resume or self.is_resuming or not self._log.exists():
            return False
        saved = json.loads(self._log.read_text())
        run_id = saved.get("run") or self._run_id(saved.get("options", {}))
        is_same = run_id == self._run_id(self._options, saved.get("fingerprints", ()))
        changed = (name for name, before in saved.get("option_ids", {}).items() if before != self._option_id(name))
        other = next((f"another value for `{name}`" for name in changed), "other options")
        difference = self._other_content(saved) if is_same else other
        if difference and not self._overwrite:
            raise self._mismatch(difference)
        return not difference

    def any_checkpoint(self) -> Path | None:
        """A whole one of the run that is being resumed."""
        return next((mark.parent for mark in self.work.glob("*/checkpoint-*/.whole") if self.is_resuming), None)

    @property
    def predates_fingerprints(self) -> bool:
        return self.is_resuming and predates_fingerprints(self.path, self._layout)

    def stage(self, name: str) -> Path:
        """A working folder. Nothing is created or removed before the first call, by when the input has been read."""
        if (
            not self._has_begun
            and self.is_resuming
            and (other := self._other_content(json.loads(self._record.read_text())))
        ):
            raise self._mismatch(other)
        with writing() as writes:
            if writes and not (self._has_begun or self.is_resuming):
                # The working folder appears and goes in one move, so that it is never there without its record.
                self._discard_work()
                self._spare.mkdir()
                (self._spare / self._record.name).write_text(
                    json.dumps(self._options | self.identity() | {_KEEPS_COPIES: True})
                )
                self._spare.rename(self.work)
            if writes:
                (self.work / name).mkdir(exist_ok=True)
        self._has_begun = True
        return self.work / name

    def publish(self, write: Callable[[Path], object]) -> Path:
        """Put in place the results that `write` leaves in the folder that it is given."""
        staged = self.stage("finished")
        with writing() as writes:
            if writes:
                write(staged)
                refuse_inputs((self.path / file.name for file in staged.iterdir()), self._inputs)
                if not self._may_replace():
                    self._refuse_to_replace(self.path / file.name for file in staged.iterdir())
                with deferring_signals():
                    staged.rename(self._incoming)
                    self._move_in()
        return self.path

    def _move_in(self) -> None:
        """Meanwhile the folder lacks its first result, so old and new files are never taken for one whole.

        If this is cut short, the next run in the folder completes it.
        """
        if not self._incoming.exists():
            return
        last = self._layout.results[0]
        if (self._incoming / last).exists() and (self.path / last).exists():
            for name in (*self._layout.stale, last):
                (self.path / name).unlink(missing_ok=True)
        for file in sorted(self._incoming.iterdir(), key=lambda file: file.name == last):
            if file.is_dir():
                shutil.rmtree(self.path / file.name, ignore_errors=True)
            file.replace(self.path / file.name)
        self._discard_work()
        self._incoming.rmdir()

    def _discard_work(self) -> None:
        shutil.rmtree(self._spare, ignore_errors=True)
        if self.work.exists():
            shutil.rmtree(self.work.rename(self._spare))
