"""Trains and scores the entries of a comparison, sharing out the time that is left."""

import errno
import json
import logging
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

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
from ..runs.folder import predates_fingerprints
from ..runs.run import StageResult
from ..tasks.base import Labeller, Result, Task
from ..tasks.lookup import require_task
from ..training.method import Method
from ..workflows.fine_tuning import train
from ..workflows.pretraining import pretrain
from .jobs import Job, pretraining_stage, takes_vectors_with_labels
from .splits import Splits, TextPool, count_characters, sample_of_size

logger = logging.getLogger(__name__)

# Characters: roughly what a `small` model scores on two cores.
_SCORED_PER_SECOND = 200_000
_SCORING_SHARE = 0.2
# A job may overrun its share by this factor, at the cost of those after it, before it is stopped.
_LEEWAY = 3


class Record(TypedDict, total=False):
    """What a job gave."""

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
    """Each finished job's record is a file in `work`, which is all that resuming needs."""

    task: Task
    splits: Splits
    jobs: list[Job]
    work: Path
    budget: Budget
    size: str
    seed: int
    device: str | None
    encoder: str | None = None
    records: dict[Job, Record] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seconds = 60 * (self.budget.minutes or 0)
        characters = _SCORING_SHARE * self.seconds * _SCORED_PER_SECOND / sum(job.labels > 0 for job in self.jobs)
        self.validation = NamedData(sample_of_size(self.splits.validation, characters / 2), self.splits.validation.name)
        self.test = sample_of_size(self.splits.test, characters / 2)
        scoring = count_characters([*self.validation, *self.test]) / _SCORED_PER_SECOND
        self._scoring_seconds = min(scoring, characters / _SCORED_PER_SECOND)
        self.metric, self._items = self.task.items(self.splits.pool)

    def run(self) -> None:
        for index, job in enumerate(self.jobs):
            path = self.work / f"{job.key}.json"
            # The first release's baseline for tags had no size, and was not CRFsuite.
            if path.exists() and json.loads(path.read_text()).get("bytes", 0) is not None:
                self.records[job] = json.loads(path.read_text())
                self.budget.restore(self.records[job]["elapsed"])
                continue
            left = self.budget.seconds_left - self._time_for_winners()
            share = self._training_seconds(self.jobs[index:], left)
            logger.info(f"Job {index + 1} of {len(self.jobs)}: {job.method}, {job.kind}, {job.labels or 'no'} labels")
            self.records[job] = self._attempt(job, share, left) | {"elapsed": self.budget.seconds_spent}
            write_whole(path, json.dumps(self.records[job]))
            self._remove_losers()

    def _training_seconds(self, jobs: list[Job], left: float) -> float:
        """The first job's part of what is left once the scoring of all is set aside."""
        weights = [job.weight(len(self.splits.label_counts)) for job in jobs]
        scoring = self._scoring_seconds * sum(job.labels > 0 for job in jobs)
        return max((left - scoring) * weights[0] / sum(weights), 0.1)

    def _attempt(self, job: Job, share: float, left: float) -> Record:
        try:
            if job.kind == "baseline":
                return self._baseline(job)
            # Until some model has finished, there is nothing to save the time for.
            limit = min(max(_LEEWAY * (share + self._scoring_seconds), 30), left + self.seconds / 10)
            return self._train(job, share, Deadline(limit if self.winners() else float("inf")))
        except Exception as error:  # Whatever it is, the other methods go on.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise  # No fault of the method's, so --resume should try it again.
            cause = "ran out of time" if isinstance(error, OutOfTime) else f"{type(error).__name__}: {error}"
            logger.warning(f"{job.method} ({job.kind}) is left out: {cause}")
            shutil.rmtree(self.folder(job), ignore_errors=True)
            return {"error": cause.removeprefix(f"{InputError.__name__}: ")}

    def folder(self, job: Job) -> Path:
        return self.work / job.key

    def _baseline(self, job: Job) -> Record:
        began = time.monotonic()
        labeller, size = self.task.baseline(split_sample(self.splits.pool, job.labels, self.seed)[0])
        return self._scored(labeller, time.monotonic() - began, size)

    def _vectors(self, method: Method) -> Path | None:
        """The comparison's own word vectors, if it has those that `method` starts from."""
        job = method.vector_method and Job(method.vector_method.name, "pre-training")
        return self.folder(job) if job and "seconds" in self.records.get(job, {}) else None

    def _minutes(self, job: Job, share: float) -> float:
        """A job that was interrupted must resume with the same budget."""
        if not (budget := self.work / f"{job.key}.minutes").exists():
            write_whole(budget, str(share / 60))
        return float(budget.read_text())

    def _raw(self, job: Job, minutes: float) -> TextPool:
        """On a CPU, just tokenizing a large text would use up the time of a network that can read little of it."""
        if pick_device(self.device) != "cpu":
            return self.splits.raw
        pace = Method.characters_per_second if job.labels else METHODS[job.method].characters_per_second
        return self.splits.raw.thinned(max(60 * minutes, 5) * pace)

    def _pretrain(self, job: Job, common: dict[str, Any]) -> None:
        method = METHODS[job.method]
        stage = pretraining_stage(method, self.task, self.size)
        preset, is_old = stage.request.preset.for_task(self.task), predates_fingerprints(self.folder(job))
        settings = preset.pretraining | ({} if is_old else preset.before_linear_start)
        settings |= {"num_train_epochs": method.most_epochs} if job.kind == "pre-training" else {"max_steps": 0}
        # A model that reads pieces of words trains vectors for those.
        vectors = (
            self._vectors(method) if stage.vector_stage and issubclass(method.tokenizer_class, WordTokenizer) else None
        )
        settings = {name: value for name, value in settings.items() if name != "vector_epochs" or not vectors}
        # The control reads the same text.
        if job.kind != "pre-training":
            common["minutes"] = self._minutes(Job(job.method, "pre-training"), 60 * common["minutes"])
        pretrain(
            job.method, self._raw(job, common["minutes"]), self.folder(job), vectors=vectors, set=settings, **common
        )

    def _train(self, job: Job, share: float, deadline: Deadline) -> Record:
        began, out, minutes = time.monotonic(), self.folder(job), self._minutes(job, share)
        common: dict[str, Any] = {"size": self.size, "seed": self.seed, "device": self.device, "minutes": minutes}
        common |= {"callbacks": [deadline], "resume": True, "overwrite": True}
        if not job.labels:
            self._pretrain(job, common)
            return _last_stage(out) | {"seconds": time.monotonic() - began}
        start: str | Path = job.method
        if job.pretraining in self.records:
            if "error" in self.records[job.pretraining]:
                raise InputError("its pre-training did not finish")
            start = self.folder(job.pretraining)
        if job.kind == "joint":
            common |= {"unlabeled": self._raw(job, minutes)}
        if job.kind == "automatic":
            common |= {"unlabeled": self.splits.raw, "encoder": self.encoder}
        if (
            job.kind != "scratch"
            and named_method(job.method)
            and takes_vectors_with_labels(METHODS[job.method], self.task)
        ):
            is_old = job.kind != "joint" and predates_fingerprints(out)
            common |= {"vectors": None if is_old else self._vectors(METHODS[job.method])}
        if job.kind == "self-trained":
            one_round = {"self_training_share": 0.5, "self_training_rounds": 1}
            common |= {"unlabeled": self._raw(job, minutes), "self_train": True, "set": one_round}
        # The card of the model that wins gets the full scores later.
        sample = NamedData(self.validation[:20], "20 validation examples")
        train(start, self.splits.pool, out, task=self.task.name, labels=job.labels, validation=sample, **common)
        seconds, size = time.monotonic() - began, sum(file.stat().st_size for file in out.glob("*.safetensors"))
        return self._scored(self.labeller(job, deadline=deadline), seconds, size) | _last_stage(out)

    def labeller(self, job: Job, results: list[Result] | None = None, deadline: Deadline | None = None) -> Labeller:
        """`results` receives the last call's whole results."""
        model, tokenizer = load_model(self.folder(job), self.device)
        if deadline is not None:
            model.register_forward_pre_hook(deadline.check)
        task, kept = require_task(job.method, model.config), [] if results is None else results

        def label(examples: list[Example]) -> list[Any]:
            kept[:] = task.predict(model, tokenizer, examples)
            return [result[task.label_key] for result in kept]

        return label

    def counts(self, labeller: Labeller, examples: list[Example]) -> list[list[int]]:
        return item_counts(labeller(examples), (row[self.task.label_key] for row in examples), self._items)

    def _scored(self, labeller: Labeller, seconds: float, size: int) -> Record:
        began = time.monotonic()
        validation, test = self.counts(labeller, self.validation), self.counts(labeller, self.test)
        speed = (len(validation) + len(test)) / (time.monotonic() - began)
        return {"validation": score(validation), "test": test, "seconds": seconds, "bytes": size, "speed": speed}

    def winners(self) -> dict[int, Job]:
        """For each number of labels, the trained model that does best on the validation data."""
        trained = [job for job, record in self.records.items() if "test" in record and job.kind != "baseline"]
        # The best comes last, and on a tie that is the earlier job.
        ranked = sorted(trained, key=lambda job: (self.records[job]["validation"], -trained.index(job)))
        return dict(sorted({job.labels: job for job in ranked}.items()))

    def whole_test_seconds(self, job: Job) -> float:
        return len(self.splits.test) / self.records[job]["speed"]

    def _time_for_winners(self) -> float:
        return min(sum(map(self.whole_test_seconds, self.winners().values())), self.seconds / 5) + self.seconds / 50

    def _remove_losers(self) -> None:
        for job in self.records.keys() - self.winners().values():
            if job.labels:
                shutil.rmtree(self.folder(job), ignore_errors=True)


def _last_stage(folder: Path) -> Record:
    # A job that an earlier release finished has no stage results.
    for result in reversed(StageResult.load(folder).values()):
        return {"losses": result.losses, "share_of_steps": min(result.steps / result.preset_steps, 1.0)}
    return {}
