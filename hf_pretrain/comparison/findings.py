"""A finished comparison as the content of `results.json`."""

from collections import Counter
from typing import Any

from ..evaluation.bootstrap import Counts, interval, score
from .jobs import Job
from .runner import Runner

_MOST_MISTAKES = 20


def _lead(counts: Counts, other: Counts) -> dict[str, Any]:
    low, high = interval(counts, other)
    return {"difference": score(counts) - score(other), "interval": [low, high], "within_noise": low <= 0 <= high}


def _name(runner: Runner, job: Job) -> dict[str, Any]:
    return {
        "method": runner.task.baseline_name if job.kind == "baseline" else job.method,
        "variant": job.kind,
        "labels": job.labels,
    }


def entries(runner: Runner) -> list[dict[str, Any]]:
    """Every job with labels, the best on validation first. All are scored on the same test examples."""
    records, winners, rows = runner.records, runner.winners(), []
    for job, record in records.items():
        row = _name(runner, job)
        if "test" in record:
            earlier = records.get(job.pretraining, {}) if job.pretraining else {}
            row |= {
                "validation": record["validation"],
                "score": score(record["test"]),
                "interval": interval(record["test"]),
                "training_seconds": record["seconds"] + earlier.get("seconds", 0),
                "share_of_steps": record.get("share_of_steps", 1.0),
                "bytes": record["bytes"],
                "texts_per_second": record["speed"],
                "winner": job == winners.get(job.labels),
            }
            scratch = records.get(Job(job.method, "scratch", job.labels), {})
            if job.kind != "scratch" and "test" in scratch:
                row["gain_over_scratch"] = _lead(record["test"], scratch["test"])
            control = records.get(Job(job.method, "vectors only", job.labels), {})
            if job.kind in ("pre-trained", "joint") and "test" in control:
                row["gain_over_vectors"] = _lead(record["test"], control["test"])
            if job.labels in winners and not row["winner"]:
                row["against_winner"] = _lead(record["test"], records[winners[job.labels]]["test"])
        if job.labels or "error" in record:
            rows.append(row | ({"error": record["error"]} if "error" in record else {}))
    return sorted(rows, key=lambda row: (row["labels"], -row.get("validation", -1)))


def loss_curves(runner: Runner) -> list[dict[str, Any]]:
    shown = (0, runner.splits.label_counts[-1])
    records = runner.records.items()
    return [
        _name(runner, job) | {"losses": one["losses"]}
        for job, one in records
        if one.get("losses") and job.labels in shown
    ]


def winner(runner: Runner, job: Job, seconds: float) -> dict[str, Any]:
    """Its score on the whole test set, if that takes under `seconds`, and its errors."""
    examples = runner.splits.test if runner.whole_test_seconds(job) < seconds else runner.test
    results: list[Any] = []
    counts = runner.counts(runner.labeller(job, results), examples)
    cases = [
        case for example, result in zip(examples, results, strict=True) for case in runner.task.cases(example, result)
    ]
    confusions = Counter((case["expected"], case["predicted"]) for case in cases)
    mistakes = sorted(
        (case for case in cases if case["expected"] != case["predicted"]), key=lambda case: -case["score"]
    )
    return _name(runner, job) | {
        "validation": runner.records[job]["validation"],
        "score": score(counts),
        "interval": interval(counts),
        "test_examples": len(examples),
        "confusions": [{"expected": pair[0], "predicted": pair[1], "count": n} for pair, n in confusions.most_common()],
        "mistakes": mistakes[:_MOST_MISTAKES],
    }
