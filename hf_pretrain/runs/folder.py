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
from ..base.bundling import carried_files, carried_names
from ..data import remembered_rows
from ..errors import InputError
from ..hub.cards import TRAINING_LOG
from ..hub.loading import MODEL_FILES
from .guards import WHOLE_MARK
from .identity import Contents, changed_content, changed_option, changed_since_log, identity
from .older_releases import CURRENT_MARK, Rules, rules_of
from .processes import writing

logger = logging.getLogger(__name__)

# What `flock` answers on Lustre, on NFS without its lock daemon, and on some FUSE mounts.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
_WHAT_FILES_HOLD = {"config.json": "a model", "results.json": "results"}


class Layout(NamedTuple):
    """A layout names the files that one kind of run writes.

    Attributes:
        results: The files that are not replaced without `overwrite`. The first shows that the others are whole.
        log: The result that holds a finished run's `identity`.
        record: The file that describes an unfinished run. Its folder holds the work in progress.
        progress: A pattern for the work there that is worth resuming.
        others: Patterns for what else may be replaced.
        stale: The files that old results may have and new ones not.
        carries_code: Whether the results are a model, which brings its code files.
    """

    results: tuple[str, ...]
    log: str
    record: str
    progress: str
    others: tuple[str, ...] = ()
    stale: tuple[str, ...] = ()
    carries_code: bool = False

    @property
    def patterns(self) -> tuple[str, ...]:
        """Return patterns for all that new results may replace, apart from code."""
        return (*self.results, *self.others, *self.stale)


MODEL_LAYOUT = Layout(
    results=("config.json", "README.md"),
    log=TRAINING_LOG,
    record="checkpoints/run.json",
    progress="*/checkpoint-*",
    others=MODEL_FILES,
    stale=("generation_config.json", TRAINING_LOG, remembered_rows.FILE),
    carries_code=True,
)


def rules_for(folder: str | os.PathLike[str], resume: bool, layout: Layout = MODEL_LAYOUT) -> Rules:
    """Return the rules that a run in `folder` follows: a new run's, unless it resumes one of an earlier release."""
    if not resume:
        return Rules()
    return rules_of(Path(folder, layout.record))


def _carried_names() -> list[str]:
    """Return the names of the code files that a checkpoint of a built-in method may carry."""
    families = [
        file.stem.removeprefix("modeling_") for file in Path(__file__).parents[1].glob("models/*/modeling_*.py")
    ]
    return [name for family in families for name in carried_names(family)]


class RunFolder:
    """This is a context in which one run holds the folder. Its results replace the old ones only once they are whole.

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
        self.path = Path(path).expanduser()
        self.contents: Contents = {}
        self.is_resuming = False
        self._options = json.loads(json.dumps(options, default=str))  # As a record would give them back.
        self._inputs = list(inputs)
        self._resume = resume
        self._overwrite = overwrite
        self._layout = layout
        self._has_begun = False

        self._record = self.path / layout.record
        self._log = self.path / layout.log
        self.work = self._record.parent
        self._spare = self.path / ".checkpoints-in-transit"
        self._incoming = self.path / ".incoming"

    def __enter__(self) -> Self:
        if any(part.is_file() for part in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} is a file, or inside one. Give a folder for --out.")
        refuse_inputs(self._files([*self._layout.patterns, self.work.name]), self._inputs)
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

    def _files(self, patterns: Iterable[str]) -> list[Path]:
        return [file for pattern in patterns for file in self.path.glob(pattern)]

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
        """Find out whether this resumes the folder's run, and refuse to destroy work without `overwrite`."""
        if self.work.exists() and not self._record.exists():
            raise InputError(
                f"{self.work} was not made by hf_pretrain, which needs that name for its checkpoints. "
                "Choose another --out."
            )
        has_progress = any(self.work.glob(self._layout.progress))
        if self._resume and self._record.exists():
            change = changed_option(self._options, json.loads(self._record.read_text()))
            self.is_resuming = change is None
            if change and has_progress:
                raise self._mismatch(change)
        if self._may_replace():
            self._warn_of_export()
            return
        if has_progress:
            raise InputError(f"{self.path} holds an unfinished run. Continue it with --resume, or pass --overwrite.")
        self._refuse_to_replace(self._files(self._layout.patterns))
        if self._layout.carries_code:
            self._refuse_to_replace(self._files(_carried_names()))

    def _may_replace(self) -> bool:
        return self.is_resuming or self._overwrite or (self._resume and self._log.exists())

    def _refuse_to_replace(self, files: Iterable[Path]) -> None:
        for file in files:
            if file.exists():
                what = _WHAT_FILES_HOLD.get(file.name, file.name)
                raise InputError(f"{self.path} already holds {what}. Choose another --out, or pass --overwrite.")

    def _warn_of_export(self) -> None:
        if self._layout.carries_code and (self.path / "predictor.json").exists():
            logger.warning(f"{self.path} holds an ONNX export, which will not run once its tokenizer is replaced.")

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"The run in {self.path} had {what}. "
            "Resume with the same data and options, or pass --overwrite in place of --resume."
        )

    def identity(self) -> dict[str, Any]:
        """Return the entries by which the layout's `log` recognises this run."""
        return identity(self._options, self.contents)

    def is_finished(self) -> bool:
        """Return whether this resumes a run whose results are already in place."""
        if not self._resume or self.is_resuming or not self._log.exists():
            return False
        change = changed_since_log(self._options, self.contents, json.loads(self._log.read_text()), self.path)
        if change and not self._overwrite:
            raise self._mismatch(change)
        return change is None

    def any_checkpoint(self) -> Path | None:
        """Return a whole checkpoint of the run that is being resumed, if there is one."""
        if self.is_resuming:
            for mark in self.work.glob(f"*/checkpoint-*/{WHOLE_MARK}"):
                return mark.parent
        return None

    def stage(self, name: str) -> Path:
        """Return a working folder.

        Nothing is created or removed before the first call, by when the input has been read.
        """
        is_first_call = not self._has_begun
        if is_first_call and self.is_resuming:
            change = changed_content(self.contents, json.loads(self._record.read_text()), self.path)
            if change:
                raise self._mismatch(change)
        with writing() as writes:
            if writes:
                if is_first_call and not self.is_resuming:
                    self._begin_work()
                (self.work / name).mkdir(exist_ok=True)
        self._has_begun = True
        return self.work / name

    def _begin_work(self) -> None:
        # The working folder appears and goes in one move, so that it is never there without its record.
        self._discard_work()
        self._spare.mkdir()
        record = self._options | self.identity() | CURRENT_MARK
        (self._spare / self._record.name).write_text(json.dumps(record))
        self._spare.rename(self.work)

    def publish(self, write: Callable[[Path], object]) -> Path:
        """Put in place the results that `write` leaves in the folder that it is given, and return the run's folder."""
        staged = self.stage("finished")
        with writing() as writes:
            if writes:
                write(staged)
                destinations = [self.path / file.name for file in staged.iterdir()]
                refuse_inputs(destinations, self._inputs)
                if not self._may_replace():
                    self._refuse_to_replace(destinations)
                with deferring_signals():
                    staged.rename(self._incoming)
                    self._move_in()
        return self.path

    def _move_in(self) -> None:
        """Replace the old results by the incoming ones. If this is cut short, the next run in the folder completes it.

        Meanwhile the folder lacks its first result, so old and new files are never taken for one whole.
        """
        if not self._incoming.exists():
            return
        mark = self._layout.results[0]
        if (self._incoming / mark).exists() and (self.path / mark).exists():
            self._remove_old_results()
        with_mark_last = sorted(self._incoming.iterdir(), key=lambda file: file.name == mark)
        for file in with_mark_last:
            if file.is_dir():
                shutil.rmtree(self.path / file.name, ignore_errors=True)
            file.replace(self.path / file.name)
        self._discard_work()
        self._incoming.rmdir()

    def _remove_old_results(self) -> None:
        """Remove the first result, and the files that new results might leave behind."""
        old_files = [self.path / name for name in (self._layout.results[0], *self._layout.stale)]
        if self._layout.carries_code:
            old_files += carried_files(self.path)
        for file in old_files:
            file.unlink(missing_ok=True)

    def _discard_work(self) -> None:
        shutil.rmtree(self._spare, ignore_errors=True)
        if self.work.exists():
            self.work.rename(self._spare)
            shutil.rmtree(self._spare)
