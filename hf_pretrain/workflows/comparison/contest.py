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

import torch

from ..._files import write_whole
from ..._progress import OutOfTime, time_limit
from ...data.examples import Example, texts_of
from ...data.labelled import split_sample
from ...data.sources import NamedData
from ...data.tag_schemes import detect_scheme
from ...errors import InputError
from ...evaluation.baselines import frequent_tagger, tfidf_classifier
from ...evaluation.bootstrap import count_items, score
from ...hub.cards import TRAINING_LOG
from ...hub.loading import load_model
from ..fine_tuning import train
from ..pretraining import VECTOR_METHOD, pretrain, pretraining_settings, settings_for_task
from ..stages import UNHURRIED_STEPS
from ..start import Start
from ..tasks.base import Task
from ..tasks.lookup import require_task
from .jobs import Job
from .splits import RawText, Splits, affordable, count_characters

logger = logging.getLogger(__name__)

Record = dict[str, Any]
Labeller = Callable[[list[Example]], list[Any]]
# Characters: roughly what a `small` model scores on two cores, and several times the raw text that it can train on.
_SCORED_PER_SECOND, _GIVEN_PER_SECOND = 200_000, 200_000
_SCORING_SHARE = 0.2
# Past this many passes over a small text, the time is better spent on later jobs.
_MOST_EPOCHS, _MOST_VECTOR_EPOCHS = 10, 50
# A job may overrun its share by this factor, at the cost of those after it, before it is stopped.
_LEEWAY = 3
_VECTORS = Job(VECTOR_METHOD.name, "pre-training")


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
        characters = _SCORING_SHARE * self.seconds * _SCORED_PER_SECOND / sum(job.labels > 0 for job in self.jobs)
        self.validation = NamedData(affordable(self.splits.validation, characters / 2), self.splits.validation.name)
        self.test = affordable(self.splits.test, characters / 2)
        scoring = count_characters([*self.validation, *self.test]) / _SCORED_PER_SECOND
        self._scoring_seconds = min(scoring, characters / _SCORED_PER_SECOND)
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
            share = self._training_seconds(self.jobs[index:], left)
            logger.info(f"Job {index + 1} of {len(self.jobs)}: {job.method}, {job.kind}, {job.labels or 'no'} labels")
            self.records[job] = self._attempt(job, share, left) | {"elapsed": time.monotonic() - self.started}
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
            with time_limit(limit if self.winners() else float("inf")):
                return self._train(job, share)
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
        if job == _VECTORS or "seconds" not in self.records.get(_VECTORS, {}):
            return None
        start = Start.find(job.method)
        wants = job.kind == "joint" or pretraining_settings(start, self.options["size"], {}).options.vector_epochs
        return self.folder(_VECTORS) if wants else None

    def _minutes(self, job: Job, share: float) -> float:
        """A job that was interrupted must resume with the same budget."""
        if not (budget := self.work / f"{job.key}.minutes").exists():
            write_whole(budget, str(share / 60))
        return float(budget.read_text())

    def _raw(self, job: Job, minutes: float) -> RawText:
        """On a CPU, just tokenizing a large text would use up the time of a network that can read little of it."""
        if job == _VECTORS or torch.accelerator.is_available():
            return self.splits.raw
        return self.splits.raw.thinned(max(60 * minutes, 5) * _GIVEN_PER_SECOND)

    def _pretrain(self, job: Job, common: dict[str, Any]) -> None:
        settings = settings_for_task(Start.find(job.method), self.options["size"], self.task.name)
        settings["num_train_epochs"] = _MOST_VECTOR_EPOCHS if job == _VECTORS else _MOST_EPOCHS
        raw = self._raw(job, common["minutes"])
        pretrain(job.method, raw, self.folder(job), vectors=self._vectors(job), set=settings, **common)

    def _train(self, job: Job, share: float) -> Record:
        began, out = time.monotonic(), self.folder(job)
        common: dict[str, Any] = self.options | {
            "resume": True,
            "overwrite": True,
            "minutes": self._minutes(job, share),
        }
        if job.kind == "pre-training":
            self._pretrain(job, common)
            return {"seconds": time.monotonic() - began} | _course(out, "pre-training")
        start: str | Path = job.method
        if job.pretraining in self.records:
            if "error" in self.records[job.pretraining]:
                raise InputError("its pre-training did not finish")
            start = self.folder(job.pretraining)
        if job.kind == "joint":
            common |= {"unlabeled": self._raw(job, common["minutes"]), "vectors": self._vectors(job)}
        if job.kind == "self-trained":
            one_round = {"self_training_share": 0.5, "self_training_rounds": 1}
            common |= {"unlabeled": self._raw(job, common["minutes"]), "self_train": True, "set": one_round}
        # The card of the model that wins gets the full scores later.
        glimpse = NamedData(self.validation[:20], "20 validation examples")
        train(start, self.splits.pool, out, task=self.task.name, labels=job.labels, validation=glimpse, **common)
        seconds, size = time.monotonic() - began, sum(file.stat().st_size for file in out.glob("*.safetensors"))
        return self._scored(self.labeller(job), seconds, size) | _course(out, "fine-tuning")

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


def _course(folder: Path, stage: str) -> Record:
    """The loss curve, and the share of its usual steps that the stage had time for."""
    log = json.loads((folder / TRAINING_LOG).read_text())
    entries, wanted = log.get(stage, []), log["card"]["settings"].get(f"{stage}: {UNHURRIED_STEPS}")
    return {
        "losses": [[entry["step"], entry["loss"]] for entry in entries if "loss" in entry],
        "share_of_steps": entries[-1]["step"] / wanted if wanted else 1.0,
    }
