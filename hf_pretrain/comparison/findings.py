"""A finished comparison as the content of `results.json`."""

from collections import Counter
from typing import Any

from ..evaluation.bootstrap import Counts, interval, score
from .jobs import Job, Variant
from .runner import Record, Runner

Entry = dict[str, Any]

_MOST_MISTAKES = 20


def _lead(counts: Counts, other: Counts) -> Entry:
    low, high = interval(counts, other)
    return {"difference": score(counts) - score(other), "interval": [low, high], "within_noise": low <= 0 <= high}


def _name(runner: Runner, job: Job) -> Entry:
    method = runner.task.baseline_name if job.variant == Variant.BASELINE else job.method
    return {"method": method, "variant": job.variant.value, "labels": job.labels}


def _rivals(job: Job, winner: Job | None) -> dict[str, Job]:
    """Return the jobs that this one is compared with, by the key of each comparison."""
    rivals = {}
    if job.variant != Variant.SCRATCH:
        rivals["gain_over_scratch"] = Job(job.method, Variant.SCRATCH, job.labels)
    if job.variant in (Variant.PRETRAINED, Variant.JOINT):
        rivals["gain_over_vectors"] = Job(job.method, Variant.VECTORS_ONLY, job.labels)
    if winner is not None and winner != job:
        rivals["against_winner"] = winner
    return rivals


def _figures(runner: Runner, job: Job, record: Record) -> Entry:
    """Return the scores and costs of a job that was scored."""
    training_seconds = record["seconds"]
    if job.pretraining in runner.records:
        training_seconds += runner.records[job.pretraining].get("seconds", 0)
    winner = runner.winners().get(job.labels)
    figures: Entry = {
        "validation": record["validation"],
        "score": score(record["test"]),
        "interval": interval(record["test"]),
        "training_seconds": training_seconds,
        "share_of_steps": record.get("share_of_steps", 1.0),
        "bytes": record["bytes"],
        "texts_per_second": record["speed"],
        "winner": job == winner,
    }
    for key, rival in _rivals(job, winner).items():
        if "test" in runner.records.get(rival, {}):
            figures[key] = _lead(record["test"], runner.records[rival]["test"])
    return figures


def entries(runner: Runner) -> list[Entry]:
    """Return every job that has labels or has failed, by number of labels, and the best on validation first."""
    rows = []
    for job, record in runner.records.items():
        if "error" in record:
            rows.append(_name(runner, job) | {"error": record["error"]})
        elif job.labels:
            rows.append(_name(runner, job) | _figures(runner, job, record))
    return sorted(rows, key=lambda row: (row["labels"], -row.get("validation", -1)))


def loss_curves(runner: Runner) -> list[Entry]:
    """Return the losses of the pre-trainings, and of the jobs with the most labels."""
    shown_label_counts = (0, runner.splits.label_counts[-1])
    curves = []
    for job, record in runner.records.items():
        # The only losses of a pre-training without steps are those of its word vectors.
        if record.get("losses") and job.labels in shown_label_counts and job.variant != Variant.VECTOR_TRAINING:
            curves.append(_name(runner, job) | {"losses": record["losses"]})
    return curves


def winner(runner: Runner, job: Job, seconds: float) -> Entry:
    """Return a winner's score and its errors, on the whole test set if that takes under `seconds`."""
    examples = runner.splits.test if runner.whole_test_seconds(job) < seconds else runner.test
    results = runner.predict(job, examples)
    counts = runner.counts(runner.answers(results), examples)
    cases = []
    for example, result in zip(examples, results, strict=True):
        cases += runner.task.cases(example, result)
    confusions = Counter((case["expected"], case["predicted"]) for case in cases)
    mistakes = [case for case in cases if case["expected"] != case["predicted"]]
    mistakes.sort(key=lambda case: -case["score"])
    return _name(runner, job) | {
        "validation": runner.records[job]["validation"],
        "score": score(counts),
        "interval": interval(counts),
        "test_examples": len(examples),
        "confusions": [
            {"expected": expected, "predicted": predicted, "count": count}
            for (expected, predicted), count in confusions.most_common()
        ],
        "mistakes": mistakes[:_MOST_MISTAKES],
    }
