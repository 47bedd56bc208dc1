"""Trains and scores the entries of a comparison, sharing out the time that is left."""

import errno
import json
import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from transformers import PreTrainedModel, TokenizersBackend

from .._files import write_whole
from ..base.tokenization_base import WordTokenizer
from ..data.examples import Example
from ..data.labelled import split_sample
from ..data.sources import NamedData
from ..errors import InputError
from ..evaluation.bootstrap import item_counts, score
from ..hub.loading import load_model, pick_device
from ..models.registry import METHODS, named_method
from ..runs.budget import Budget, Deadline, OutOfTime
from ..runs.folder import rules_for
from ..runs.older_releases import can_reuse_job
from ..runs.reports import TrainerResult
from ..tasks.base import Labeller, Result, Task
from ..tasks.lookup import require_task
from ..training.method import Method
from ..training.request import Setup
from ..training.settings import Values
from ..workflows import fine_tuning
from ..workflows.fine_tuning import train
from ..workflows.pretraining import pretrain
from .jobs import Job, Variant, pretraining_stage, takes_vectors_with_labels
from .splits import Splits, TextPool, count_characters, sample_of_size

logger = logging.getLogger(__name__)

_CHARACTERS_SCORED_PER_SECOND = 200_000  # This is roughly what a `small` model scores on two cores.
# Shares of the whole budget.
_SCORING_SHARE = 0.2  # It is for scoring every job on samples of the validation and test data.
_MOST_WINNERS_SHARE = 0.2  # It is for scoring the winners on the whole test set.
_REPORT_SHARE = 0.02
OVERRUN_SHARE = 0.1  # The comparison may end this much too late.
# A job may overrun its time by this factor, at the cost of those after it, before it is stopped.
_LEEWAY = 3
_SHORTEST_DEADLINE = 30  # In seconds, as are the next two.
_SHORTEST_JOB = 0.1
_SHORTEST_READING = 5
_EXAMPLES_FOR_CARD = 20  # The card of the model that wins gets the full scores later.
_ONE_ROUND_OF_SELF_TRAINING = {"self_training_share": 0.5, "self_training_rounds": 1}
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Record(TypedDict, total=False):
    """A record is what a job gave."""

    error: str
    elapsed: float  # Since the comparison began.
    seconds: float  # Of training.
    losses: list[tuple[float, float]]
    share_of_steps: float  # Of those that its preset asks for.
    validation: float
    test: list[list[int]]  # Each example's correct, predicted and expected items.
    bytes: int
    speed: float  # In texts per second.


@dataclass
class Runner:
    """This runs the jobs in order. Each one's record becomes a file in `work`, which is all that resuming needs."""

    task: Task
    splits: Splits
    jobs: list[Job]
    work: Path
    budget: Budget
    setup: Setup
    records: dict[Job, Record] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.metric, self._items = self.task.items(self.splits.pool)
        # Every job is scored on the same samples, which are as large as its part of the scoring time allows.
        seconds_per_job = _SCORING_SHARE * self.budget.seconds / _count_scored(self.jobs)
        characters_per_sample = seconds_per_job * _CHARACTERS_SCORED_PER_SECOND / 2
        validation = sample_of_size(self.splits.validation, characters_per_sample)
        self.validation = NamedData(validation, self.splits.validation.name)
        self.test = sample_of_size(self.splits.test, characters_per_sample)
        expected_seconds = count_characters([*self.validation, *self.test]) / _CHARACTERS_SCORED_PER_SECOND
        self._scoring_seconds = min(expected_seconds, seconds_per_job)

    def run(self) -> None:
        for index, job in enumerate(self.jobs):
            path = self.work / f"{job.key}.json"
            if self._restore(job, path):
                continue
            seconds_left = self.budget.seconds_left - self._seconds_for_winners()
            seconds = self._training_seconds(self.jobs[index:], seconds_left)
            logger.info(
                f"Job {index + 1} of {len(self.jobs)}: {job.method}, {job.variant}, {job.labels or 'no'} labels"
            )
            record = self._attempt(job, seconds, seconds_left)
            record["elapsed"] = self.budget.seconds_spent
            self.records[job] = record
            if "validation" in record:
                logger.info(
                    f"Validation {self.metric}: {record['validation']:.1%} on {len(self.validation):,} examples"
                )
            write_whole(path, json.dumps(record))
            self._remove_losers()

    def folder(self, job: Job) -> Path:
        return self.work / job.key

    def winners(self) -> dict[int, Job]:
        """Return the trained model that does best on the validation data, for each number of labels in order."""
        winners: dict[int, Job] = {}
        for job, record in self.records.items():
            if "test" not in record or job.variant == Variant.BASELINE:
                continue
            rival = winners.get(job.labels)
            if rival is None or record["validation"] > self.records[rival]["validation"]:
                winners[job.labels] = job
        return dict(sorted(winners.items()))

    def _restore(self, job: Job, path: Path) -> bool:
        """Take over the job's record from an interrupted run, and return whether there was one."""
        if not path.exists():
            return False
        record = json.loads(path.read_text())
        if not can_reuse_job(record):
            return False
        self.records[job] = record
        self.budget.restore(record["elapsed"])
        return True

    def _remove_losers(self) -> None:
        for job in self.records.keys() - self.winners().values():
            if job.labels:
                shutil.rmtree(self.folder(job), ignore_errors=True)

    # Time.

    def whole_test_seconds(self, job: Job) -> float:
        return len(self.splits.test) / self.records[job]["speed"]

    def _seconds_for_winners(self) -> float:
        """Return the time to set aside for scoring the winners on the whole test set, and for the report."""
        scoring = sum(self.whole_test_seconds(job) for job in self.winners().values())
        return min(scoring, _MOST_WINNERS_SHARE * self.budget.seconds) + _REPORT_SHARE * self.budget.seconds

    def _training_seconds(self, jobs: list[Job], seconds_left: float) -> float:
        """Return the first job's part of what is left once the scoring of all is set aside."""
        weights = [job.weight(len(self.splits.label_counts)) for job in jobs]
        for_training = seconds_left - self._scoring_seconds * _count_scored(jobs)
        return max(for_training * weights[0] / sum(weights), _SHORTEST_JOB)

    def _deadline(self, seconds: float, seconds_left: float) -> Deadline:
        if not self.winners():  # Until some model has finished, there is nothing to save the time for.
            return Deadline(math.inf)
        with_leeway = max(_LEEWAY * (seconds + self._scoring_seconds), _SHORTEST_DEADLINE)
        until_the_end = seconds_left + OVERRUN_SHARE * self.budget.seconds
        return Deadline(min(with_leeway, until_the_end), self.budget.clock)

    def _minutes(self, job: Job, seconds: float) -> float:
        """Return the job's budget. It is recorded, since a job that was interrupted must resume with the same."""
        record = self.work / f"{job.key}.minutes"
        if not record.exists():
            write_whole(record, str(seconds / 60))
        return float(record.read_text())

    # Training.

    def _attempt(self, job: Job, seconds: float, seconds_left: float) -> Record:
        """Return the job's record, which holds the cause if it failed."""
        try:
            if job.variant == Variant.BASELINE:
                return self._baseline(job)
            deadline = self._deadline(seconds, seconds_left)
            if job.labels:
                return self._train(job, seconds, deadline)
            return self._pretrain(job, seconds, deadline)
        except OutOfTime:
            cause = "ran out of time"
        except Exception as error:  # Whatever it is, the other methods go on.
            if isinstance(error, OSError) and error.errno in _DISK_IS_FULL:
                raise  # This is no fault of the method's, so --resume should try it again.
            cause = f"{type(error).__name__}: {error}"
        logger.warning(f"{job.method} ({job.variant}) is left out: {cause}")
        shutil.rmtree(self.folder(job), ignore_errors=True)
        return {"error": cause.removeprefix(f"{InputError.__name__}: ")}

    def _baseline(self, job: Job) -> Record:
        began = self.budget.clock()
        examples, _ = split_sample(self.splits.pool, job.labels, self.setup.seed)
        labeller, size = self.task.baseline(examples)
        return self._scored(labeller, self.budget.clock() - began, size)

    def _vectors(self, method: Method) -> Path | None:
        """Return the folder of the comparison's own word vectors, if it has those that `method` starts from."""
        if method.vector_method is None:
            return None
        job = Job(method.vector_method.name, Variant.PRETRAINING)
        has_finished = "seconds" in self.records.get(job, {})
        return self.folder(job) if has_finished else None

    def _raw(self, job: Job, minutes: float) -> TextPool:
        """Return the job's raw text. On a CPU, just tokenizing all of a large one would use up a network's time."""
        if pick_device(self.setup.device) != "cpu":
            return self.splits.raw
        pace = Method.characters_per_second if job.labels else METHODS[job.method].characters_per_second
        return self.splits.raw.thinned(max(60 * minutes, _SHORTEST_READING) * pace)

    def _shared_arguments(self, minutes: float, deadline: Deadline) -> dict[str, Any]:
        return {
            "size": self.setup.size,
            "seed": self.setup.seed,
            "device": self.setup.device,
            "minutes": minutes,
            "callbacks": [deadline],
            "resume": True,
            "overwrite": True,
        }

    def _settings_for_task(self, job: Job, method: Method) -> Values:
        """Return the settings that `train` would give the pre-training, and that `pretrain` cannot know of."""
        preset = self.setup.preset_of(method).for_task(self.task)
        settings = dict(preset.pretraining)
        if "before_linear_start" not in rules_for(self.folder(job), resume=True).skipped_layers:
            settings |= preset.before_linear_start
        return settings

    def _pretrain(self, job: Job, seconds: float, deadline: Deadline) -> Record:
        began = self.budget.clock()
        method = METHODS[job.method]
        settings = self._settings_for_task(job, method)
        if job.variant == Variant.VECTOR_TRAINING:
            settings["max_steps"] = 0
        # A model that reads subwords trains vectors for those.
        vectors = None
        has_vector_stage = pretraining_stage(method, self.task, self.setup.size).vector_stage is not None
        if has_vector_stage and issubclass(method.tokenizer_class, WordTokenizer):
            vectors = self._vectors(method)

        # The control gets the same time as the pre-training, so that it reads the same text.
        minutes = self._minutes(Job(job.method, Variant.PRETRAINING), seconds)
        out = self.folder(job)
        arguments = self._shared_arguments(minutes, deadline)
        pretrain(job.method, self._raw(job, minutes), out, vectors=vectors, set=settings, **arguments)
        return _last_stage(out) | {"seconds": self.budget.clock() - began}

    def _start_of(self, job: Job) -> str | Path:
        """Return the folder of the job's pre-training, or else the name of its method or saved model."""
        if job.pretraining not in self.records:
            return job.method
        if "error" in self.records[job.pretraining]:
            raise InputError("its pre-training did not finish")
        return self.folder(job.pretraining)

    def _vectors_for_labels(self, job: Job) -> Path | None:
        method = named_method(job.method)
        if method is None or job.variant == Variant.SCRATCH or not takes_vectors_with_labels(method, self.task):
            return None
        if job.variant != Variant.JOINT and not rules_for(self.folder(job), resume=True).classifiers_take_vectors:
            return None
        return self._vectors(method)

    def _arguments_for_raw_text(self, job: Job, minutes: float) -> dict[str, Any]:
        if job.variant == Variant.JOINT:
            return {"unlabeled": self._raw(job, minutes)}
        if job.variant == Variant.AUTOMATIC:
            return {"unlabeled": self.splits.raw, "encoder": self.setup.encoder}
        if job.variant == Variant.SELF_TRAINED:
            return {"unlabeled": self._raw(job, minutes), "self_train": True, "set": _ONE_ROUND_OF_SELF_TRAINING}
        return {}

    def _train(self, job: Job, seconds: float, deadline: Deadline) -> Record:
        began = self.budget.clock()
        out = self.folder(job)
        minutes = self._minutes(job, seconds)
        with _without_scores_of_train():
            train(
                self._start_of(job),
                self.splits.pool,
                out,
                task=self.task.name,
                labels=job.labels,
                validation=NamedData(self.validation[:_EXAMPLES_FOR_CARD], f"{_EXAMPLES_FOR_CARD} validation examples"),
                vectors=self._vectors_for_labels(job),
                **self._arguments_for_raw_text(job, minutes),
                **self._shared_arguments(minutes, deadline),
            )
        training_seconds = self.budget.clock() - began
        size = sum(file.stat().st_size for file in out.glob("*.safetensors"))
        model, tokenizer = load_model(out, self.setup.device)
        model.register_forward_pre_hook(deadline.check)

        def label(examples: list[Example]) -> list[Any]:
            return self.answers(_predict(model, tokenizer, examples))

        return self._scored(label, training_seconds, size) | _last_stage(out)

    # Scoring.

    def predict(self, job: Job, examples: list[Example]) -> list[Result]:
        """Return the results of a finished job's model."""
        model, tokenizer = load_model(self.folder(job), self.setup.device)
        return _predict(model, tokenizer, examples)

    def answers(self, rows: list[Result]) -> list[Any]:
        """Return the label, labels or tags of each result or example."""
        return [row[self.task.label_key] for row in rows]

    def counts(self, answers: list[Any], examples: list[Example]) -> list[list[int]]:
        """Return each example's numbers of correct, predicted and expected items."""
        return item_counts(answers, self.answers(examples), self._items)

    def _scored(self, label: Labeller, training_seconds: float, size: int) -> Record:
        began = self.budget.clock()
        validation = self.counts(label(self.validation), self.validation)
        test = self.counts(label(self.test), self.test)
        speed = (len(validation) + len(test)) / (self.budget.clock() - began)
        return {
            "validation": score(validation),
            "test": test,
            "seconds": training_seconds,
            "bytes": size,
            "speed": speed,
        }


@contextmanager
def _without_scores_of_train() -> Iterator[None]:
    """Keep `train` from printing its score on the few examples for the card, which chooses nothing."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    logger_of_train = fine_tuning.logger
    logger_of_train.addFilter(is_warning)
    try:
        yield
    finally:
        logger_of_train.removeFilter(is_warning)


def _count_scored(jobs: list[Job]) -> int:
    return len([job for job in jobs if job.labels])


def _predict(model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]) -> list[Result]:
    task = require_task(model.name_or_path, model.config)
    return list(task.predict(model, tokenizer, examples))


def _last_stage(folder: Path) -> Record:
    """Return the losses of the last stage in a model's training log, and how far it got. The log may have none."""
    results = list(TrainerResult.load(folder).values())
    if not results:
        return {}
    last = results[-1]
    return {"losses": last.losses, "share_of_steps": min(last.steps / last.preset_steps, 1.0)}
