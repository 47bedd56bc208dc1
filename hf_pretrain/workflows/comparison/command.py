"""The `compare` function."""

import json
import math
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._files import write_whole
from ..._processes import process_count
from ...data.records import Columns
from ...data.sources import Source, describe
from ...errors import InputError, suggestion
from ...hub.cards import CardFacts, recorded_facts, render_card
from ...hub.loading import load_config, load_model
from ...models.table import METHODS, SIZES
from ..tasks.lookup import named_task
from . import findings
from .contest import Contest
from .jobs import SELF_TRAINING, Job, plan_jobs
from .report import write_report
from .splits import Splits

_TASKS = ("classification", "tagging")
_OUTPUTS = ("results.json", "report.html", "best", "work")


def compare(
    train: Source,
    test: Source,
    out: str | os.PathLike[str],
    *,
    task: str = "classification",
    unlabeled: Source | None = None,
    validation: Source | None = None,
    methods: Sequence[str] | str | None = None,
    labels: Sequence[int] | int | str | None = None,
    minutes: float = 30.0,
    text_column: str | None = None,
    label_column: str | None = None,
    size: str = "small",
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Find which kind of pre-training pays. Returns `out/results.json`, and leaves `out/best` and `out/report.html`.

    Args:
        test: Only ever scored on, never chosen by.
        unlabeled: Raw text. The texts of `train` count as raw text too.
        validation: Chooses the winner. By default up to 1,000 examples of `train`, unused ones if there are enough.
        methods: METHOD names, `self-training`, folders and Hub ids; by default every method and self-training.
        labels: Numbers of labelled examples, for learning curves. `best` is the winner with the most.
        minutes: For the whole run.
    """
    started, folder = time.monotonic(), Path(out).expanduser()
    known = [*METHODS, SELF_TRAINING]
    kind, names, counts = named_task(task, _TASKS, "compare"), _items(methods) or known, _items(labels)
    if not all(count.isdecimal() for count in counts):
        raise InputError(f"labels is {labels!r}. Give whole numbers, such as 100,500,2000.")
    if not 0 < minutes < math.inf or process_count() > 1:
        raise InputError("compare needs a positive number of minutes, and runs in one process.")
    if size not in SIZES:
        raise InputError(f"There is no size {size!r}.{suggestion(size, SIZES)}")
    for name in set(names) - set(known):
        load_config(name)
    sources = {"train": train, "test": test, "validation": validation, "unlabeled": unlabeled}
    options = {name: None if source is None else describe(source) for name, source in sources.items()}
    description = options | {
        "task": task,
        "text_column": text_column,
        "label_column": label_column,
        "methods": names,
        "labels": counts,
        "minutes": minutes,
        "size": size,
        "seed": seed,
    }
    if (finished := _check_folder(folder, description, resume, overwrite)) is not None:
        return finished

    splits = Splits.read(kind, sources, Columns(text_column, label_column), list(map(int, counts)))
    kind.fitted(splits.pool, {})  # Refuses data with one label.
    overlap, work = splits.overlap(), folder / "work"
    if not resume:
        shutil.rmtree(work, ignore_errors=True)
    write_whole(work / "options.json", json.dumps(description))
    jobs = plan_jobs(names, splits)
    contest = Contest(kind, splits, jobs, work, 60 * minutes, started, {"size": size, "seed": seed})
    contest.run()
    if not (winners := contest.winners()):
        raise InputError(f"No model could be trained. {contest.records[jobs[-1]].get('error', '')}")
    spare = (contest.time_left() + 6 * minutes) / len(winners)
    results: dict[str, Any] = {
        "options": description,
        "measure": "f1" if contest.by_span else "accuracy",
        "validation": {"source": splits.validation.name, "examples": len(contest.validation)},
        "test": {"examples": len(splits.test), "scored_by_all": len(contest.test), "overlap": overlap},
        "entries": findings.entries(contest),
        "winners": [findings.winner(contest, job, spare) for job in winners.values()],
        "loss_curves": findings.loss_curves(contest),
        "best": str(folder / "best"),
    }
    _keep_best(contest, winners[max(winners)], folder / "best", results)
    results["minutes"] = (time.monotonic() - contest.started) / 60
    write_report(results, folder)
    write_whole(folder / "results.json", json.dumps(results, indent=1))
    shutil.rmtree(work)
    return results


def _items(values: Any) -> list[str]:
    """From a list, one value, or text with commas."""
    items = values if isinstance(values, list | tuple) else [] if values is None else str(values).split(",")
    return list(dict.fromkeys(str(item).strip() for item in items))


def _check_folder(folder: Path, description: dict[str, Any], resume: bool, overwrite: bool) -> dict[str, Any] | None:
    """The results, if this is the resumption of a run that has finished."""
    record, results = folder / "work" / "options.json", folder / "results.json"
    if (folder / "work").exists() and not record.exists():
        raise InputError(f"{folder / 'work'} is not from this program, which needs that name. Choose another --out.")
    if resume and (record.exists() or results.exists()):
        saved = json.loads((record if record.exists() else results).read_text())
        if saved.get("options", saved) != description:
            raise InputError(
                f"The run in {folder} had other options. Resume with the same, or use --overwrite instead."
            )
        return None if record.exists() else saved
    if not overwrite and (taken := [name for name in _OUTPUTS if (folder / name).exists()]):
        raise InputError(f"{folder} already holds {taken[0]}. Pass --resume or --overwrite, or choose another --out.")
    return None


def _card_facts(contest: Contest, job: Job, results: dict[str, Any]) -> CardFacts:
    """The job's own, with the pre-training that it started from and the scores of the comparison."""
    facts, winner, measure = recorded_facts(contest.folder(job)), results["winners"][-1], results["measure"]
    if job.pretraining in contest.records:
        earlier = recorded_facts(contest.folder(job.pretraining))
        facts = CardFacts(None, earlier.data + facts.data, settings=earlier.settings | facts.settings)
    chosen_by = {measure: winner["validation"], "examples": len(contest.validation)}
    facts.scores = {
        f"{contest.validation.name}, which chose this model": chosen_by,
        results["options"]["test"]: {measure: winner["score"], "examples": winner["test_examples"]},
    }
    return facts


def _keep_best(contest: Contest, job: Job, best: Path, results: dict[str, Any]) -> None:
    staged = Path(shutil.copytree(contest.folder(job), contest.work / "best", dirs_exist_ok=True))
    model = load_model(staged)[0]
    if column := getattr(contest.task, "tag_column", None):
        # The jobs were given examples, and not the CoNLL-U file that they came from.
        model.config.tag_column = column
        model.config.save_pretrained(staged)
    write_whole(staged / "README.md", render_card(model, str(best), _card_facts(contest, job, results)))
    shutil.rmtree(best, ignore_errors=True)
    staged.rename(best)
