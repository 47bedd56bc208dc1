"""Trains and scores the entries of a comparison, sharing out the time that is left."""

import json
import logging
import pickle
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._files import replacing
from ..._progress import OutOfTime, time_limit
from ...data.examples import Example, texts_of
from ...data.labelled import split_sample
from ...data.sources import NamedData
from ...data.tag_schemes import detect_scheme
from ...errors import InputError
from ...evaluation.baselines import frequent_tagger, tfidf_classifier
from ...evaluation.bootstrap import count_items, score
from ...hub.loading import load_model
from ...models.table import METHODS
from ..fine_tuning import train
from ..pretraining import VECTOR_METHOD, pretrain, pretraining_settings
from ..start import Start
from ..tasks.base import Task
from ..tasks.several import require_task
from .splits import Splits, affordable

logger = logging.getLogger(__name__)

Record = dict[str, Any]
Labeller = Callable[[list[Example]], list[Any]]
# Scoring gets about a fifth of the time, at a rough speed for `small` models on two cores.
_SCORED_CHARACTERS_PER_SECOND = 0.2 * 100_000
# Each job's share of the time. Learning from raw text takes the most.
_WEIGHTS = {"baseline": 0.1, "scratch": 1.0, "pre-training": 4.0, "pre-trained": 1.0, "joint": 3.0}
# A job may overrun its share by this factor, at the cost of those after it, before it is stopped.
_LEEWAY = 3


@dataclass(frozen=True)
class Job:
    method: str
    kind: str
    labels: int = 0

    @property
    def key(self) -> str:
        return "-".join(map(str, ("".join(c if c.isalnum() else "_" for c in self.method), self.kind, self.labels)))


def plan_jobs(methods: list[str], label_counts: list[int]) -> list[Job]:
    """Word vectors come first: they are quick, and other methods start from them."""
    jobs = [Job("baseline", "baseline", count) for count in label_counts]
    for name in sorted(methods, key=lambda name: name != VECTOR_METHOD.name):
        kinds = ["pre-trained"]
        if name in METHODS:
            kinds = ["pre-trained" if METHODS[name].objective else "joint", "scratch"]
            jobs += [Job(name, "pre-training")] if METHODS[name].objective else []
        jobs += [Job(name, kind, count) for count in reversed(label_counts) for kind in kinds]
    return jobs


@dataclass
class Contest:
    """Each finished job's record is a file in `work`, which is all that resuming needs."""

    task: Task
    splits: Splits
    jobs: list[Job]
    work: Path
    seconds: float
    started: float
    options: dict[str, Any]
    records: dict[Job, Record] = field(default_factory=dict)

    def __post_init__(self) -> None:
        characters = self.seconds * _SCORED_CHARACTERS_PER_SECOND / sum(job.labels > 0 for job in self.jobs)
        self.validation = NamedData(affordable(self.splits.validation, characters / 2), self.splits.validation.name)
        self.test = affordable(self.splits.test, characters / 2)
        self.by_span = self.task.by_word and detect_scheme(example["tags"] for example in self.splits.pool) is not None

    def time_left(self) -> float:
        return self.started + self.seconds - time.monotonic()

    def run(self) -> None:
        for index, job in enumerate(self.jobs):
            path = self.work / f"{job.key}.json"
            if path.exists():
                self.records[job] = json.loads(path.read_text())
                self.started = min(self.started, time.monotonic() - self.records[job]["elapsed"])
                continue
            left = self.time_left() - self._time_for_winners()
            share = left * _WEIGHTS[job.kind] / sum(_WEIGHTS[later.kind] for later in self.jobs[index:])
            logger.info(f"Job {index + 1} of {len(self.jobs)}: {job.method}, {job.kind}, {job.labels or 'no'} labels")
            self.records[job] = self._attempt(job, share, left) | {"elapsed": time.monotonic() - self.started}
            with replacing(path) as partial:
                partial.write_text(json.dumps(self.records[job]))
            self._remove_losers()

    def _attempt(self, job: Job, share: float, left: float) -> Record:
        try:
            if job.kind == "baseline":
                return self._baseline(job)
            # Until some model has finished, there is nothing to save the time for.
            limit = min(max(_LEEWAY * share, 30), left + self.seconds / 10) if self.winners() else float("inf")
            with time_limit(limit):
                return self._train(job, max(share, 0.1))
        except Exception as error:  # Whatever it is, the other methods go on.
            cause = "ran out of time" if isinstance(error, OutOfTime) else f"{type(error).__name__}: {error}"
            logger.warning(f"{job.method} ({job.kind}) is left out: {cause}")
            shutil.rmtree(self.folder(job), ignore_errors=True)
            return {"error": cause.removeprefix(f"{InputError.__name__}: ")}

    def folder(self, job: Job) -> Path:
        return self.work / job.key

    def _baseline(self, job: Job) -> Record:
        examples, began = split_sample(self.splits.pool, job.labels, self.options["seed"])[0], time.monotonic()
        if self.task.by_word:
            tag, size = frequent_tagger(examples), None
            return self._scored(lambda rows: [tag(row["tokens"]) for row in rows], time.monotonic() - began, size)

        def texts(rows: list[Example]) -> list[str]:
            return [" ".join(texts_of(row)) for row in rows]

        fitted = tfidf_classifier(texts(examples), [example["label"] for example in examples])
        size = len(pickle.dumps(fitted))
        return self._scored(lambda rows: list(fitted.predict(texts(rows))), time.monotonic() - began, size)

    def _vectors(self, job: Job) -> Path | None:
        """The comparison's own word vectors, for a method that would otherwise train some."""
        trained, start = Job(VECTOR_METHOD.name, "pre-training"), Start.find(job.method)
        if job == trained or "seconds" not in self.records.get(trained, {}):
            return None
        wants = job.kind == "joint" or pretraining_settings(start, self.options["size"], {}).options.vector_epochs
        return self.folder(trained) if wants else None

    def _train(self, job: Job, share: float) -> Record:
        began, out = time.monotonic(), self.folder(job)
        common: dict[str, Any] = self.options | {"resume": True, "overwrite": True}
        # A job that was interrupted must resume with the same budget.
        if not (budget := self.work / f"{job.key}.minutes").exists():
            with replacing(budget) as partial:
                partial.write_text(str(share / 60 * (1 if job.kind == "pre-training" else 0.8)))
        common["minutes"] = float(budget.read_text())
        if job.kind == "pre-training":
            pretrain(job.method, self.splits.raw, out, vectors=self._vectors(job), **common)
            return {"seconds": time.monotonic() - began, "losses": _losses(out, "pre-training")}
        start: str | Path = job.method
        if job.kind == "pre-trained" and (earlier := Job(job.method, "pre-training")) in self.records:
            if "error" in self.records[earlier]:
                raise InputError("its pre-training did not finish")
            start = self.folder(earlier)
        if job.kind == "joint":
            common |= {"unlabeled": self.splits.raw, "vectors": self._vectors(job)}
        # The card of the model that wins gets the full scores later.
        glimpse = NamedData(self.validation[:20], "20 validation examples")
        train(start, self.splits.pool, out, task=self.task.name, labels=job.labels, validation=glimpse, **common)
        seconds, size = time.monotonic() - began, sum(file.stat().st_size for file in out.glob("*.safetensors"))
        return self._scored(self.labeller(job), seconds, size) | {"losses": _losses(out, "fine-tuning")}

    def labeller(self, job: Job, results: list[Any] | None = None) -> Labeller:
        """`results` receives the last call's whole results."""
        model, tokenizer = load_model(self.folder(job))
        task, kept = require_task(job.method, model.config), [] if results is None else results

        def label(examples: list[Example]) -> list[Any]:
            kept[:] = task.predict(model, tokenizer, examples)
            return [result["tags" if task.by_word else "label"] for result in kept]

        return label

    def counts(self, labeller: Labeller, examples: list[Example]) -> list[list[int]]:
        truths = [row["tags" if self.task.by_word else "label"] for row in examples]
        return [count_items(*pair, self.by_span) for pair in zip(labeller(examples), truths, strict=True)]

    def _scored(self, labeller: Labeller, seconds: float, size: int | None) -> Record:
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


def _losses(folder: Path, stage: str) -> list[list[float]]:
    log = json.loads((folder / "training_log.json").read_text()).get(stage, [])
    return [[entry["step"], entry["loss"]] for entry in log if "loss" in entry]
