"""The `compare` function."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._arguments import checked
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, source_files
from ..data.writing import json_document
from ..errors import InputError
from ..hub.cards import CardFacts, recorded_facts
from ..hub.loading import load_model, model_files
from ..models.registry import METHODS, method_of, named_method
from ..runs.budget import Budget
from ..runs.folder import Layout, RunFolder, rules_for
from ..runs.older_releases import Rules
from ..runs.processes import processes
from ..tasks.base import TASKS, Task
from ..tasks.lookup import named_task
from ..training.request import Setup
from ..workflows.inputs import learn_columns, recorded_columns
from ..workflows.overlap import text_was_seen
from ..workflows.planners import AUTO, find_planner
from ..workflows.planning import model_contents
from . import findings
from .jobs import SELF_TRAINING, Job, plan_jobs
from .report import write_report
from .runner import OVERRUN_SHARE, Runner
from .splits import Sources, Splits

_LAYOUT = Layout(
    results=("results.json", "report.html", "best"),
    log="results.json",
    record="work/options.json",
    progress="*",
    others=("learning_curve.svg",),
)


@checked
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
    encoder: str | None = None,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    unlabeled_value: str | int | None = None,
    group_column: str | int | None = None,
    label_column: ColumnNames | None = None,
    size: str = "small",
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train every method with and without the raw text, and report which kind of pre-training pays.

    Returns the content of `out/results.json`.

    Args:
        train: The labelled data.
        test: Labelled data that the models are scored on. It never chooses among them.
        out: The folder that gets `best/`, `results.json` and `report.html`.
        task: `classification`, `multi-label` or `tagging`.
        unlabeled: Raw text. The texts of `train` count as raw text too.
        validation: Labelled data that chooses the winner. The default is up to 1,000 examples of `train`, unused ones
            if there are enough.
        methods: Names of methods, `self-training`, folders and Hub ids. The default is every method, self-training and
            `auto`.
        labels: Numbers of labelled examples, for learning curves. `best` is the winner with the most labels.
        minutes: The time for the whole run.
        encoder: The sentence encoder for `auto`, as in `train`.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        unlabeled_value: A label that counts as blank, such as `-1` or `[]`.
        group_column: Rows with one value in this column, such as a ticket's number, stay on one side of every split.
        label_column: The column of labels or tags, by name or by number from 1. The columns of a list are joined.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        seed: The random seed for initial weights, sampling and batch order.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        resume: Continue an interrupted run in `out`.
        overwrite: Replace what `out` already holds, once the new result is complete.

    Examples:
        ```python
        hf_pretrain.compare("labelled.csv", "test.csv", "compared", unlabeled="raw.txt", minutes=10)
        ```
    """
    budget = Budget(minutes)
    compared_task = named_task(task, [name for name in TASKS if TASKS[name].label_key], "compare")
    setup = Setup(size, seed, device, encoder, rules_for(out, resume, _LAYOUT))
    names = _as_list(methods) or _default_methods(setup.rules)
    entrants = names if methods is not None else _with_auto(names, compared_task, setup.rules)
    label_counts = _as_list(labels)
    if not all(count.isdecimal() for count in label_counts):
        raise InputError(f"labels is {labels!r}. Give whole numbers, such as 100,500,2000.")
    _check_entrants(entrants, setup)
    columns = Columns(
        text=text_column,
        label=label_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
        unlabeled_value=unlabeled_value,
        group=group_column,
    )
    sources = Sources(train, test, validation, unlabeled)

    options = {
        **sources.names(),
        "task": task,
        "text_column": recorded_columns(text_column),
        "label_column": recorded_columns(label_column),
        "methods": names,
        "labels": label_counts,
        "minutes": minutes,
        "size": size,
        "seed": seed,
    }
    if encoder:
        options["encoder"] = encoder
    saved_models = _saved_models(names)
    inputs = [*source_files(*sources), *(file for name in saved_models.values() for file in model_files(name))]
    with RunFolder(out, options, inputs, resume, overwrite, _LAYOUT) as folder:
        splits = Splits.read(compared_task, sources, columns, [int(count) for count in label_counts], setup.rules)
        folder.contents = splits.contents() | model_contents(saved_models)
        if not folder.is_finished():
            compared_task.fitted(splits.pool, {})  # This refuses data with one label.
            jobs = plan_jobs(entrants, splits, compared_task, setup)
            runner = Runner(compared_task, splits, jobs, folder.stage(""), budget, setup)
            results = _run(runner, folder.path / "best")
            folder.publish(partial(_write, runner, {"options": options} | results | folder.identity()))
        return json.loads((folder.path / "results.json").read_text())


def _as_list(values: Sequence[object] | str | int | None) -> list[str]:
    """Return the distinct items of a list, of one value, or of text with commas."""
    if values is None:
        return []
    items = values if isinstance(values, list | tuple) else str(values).split(",")
    return list(dict.fromkeys(str(item).strip() for item in items))


def _default_methods(rules: Rules) -> list[str]:
    names = [name for name in METHODS if named_method(name)]
    return [name for name in names if name not in rules.not_compared] + [SELF_TRAINING]


def _with_auto(names: list[str], task: Task, rules: Rules) -> list[str]:
    if task.name in AUTO.tasks and AUTO.name not in rules.not_compared:
        return [*names, AUTO.name]
    return names


def _check_entrants(names: list[str], setup: Setup) -> None:
    """Raise for whatever would stop the comparison later."""
    if setup.encoder is not None and AUTO.name not in names:
        raise InputError("--encoder is for auto, which is not among the --methods.")
    if processes().num_processes > 1:
        raise InputError("compare runs in one process. Start it without torchrun or accelerate launch.")
    for name in names:
        if name != SELF_TRAINING:
            find_planner(name)


def _saved_models(names: list[str]) -> dict[str, str]:
    """Return the folders and Hub ids among `names`, by their keys in the run's record."""
    models = {}
    for number, name in enumerate(names, 1):
        if name not in (SELF_TRAINING, AUTO.name) and named_method(name) is None:
            models[f"model {number}"] = name
    return models


def _run(runner: Runner, best_folder: Path) -> dict[str, Any]:
    """Run the jobs, and return the results."""
    splits = runner.splits
    budget = runner.budget
    overlap = splits.overlap()
    runner.run()
    winners = runner.winners()
    if not winners:
        last_error = runner.records[runner.jobs[-1]].get("error", "")
        raise InputError(f"No model could be trained. {last_error}")
    seconds_per_winner = (budget.seconds_left + OVERRUN_SHARE * budget.seconds) / len(winners)
    return {
        "measure": runner.metric,
        "validation": {"source": splits.validation.name, "examples": len(runner.validation)},
        "test": {"examples": len(splits.test), "scored_by_all": len(runner.test), "overlap": overlap},
        "entries": findings.entries(runner),
        "winners": [findings.winner(runner, job, seconds_per_winner) for job in winners.values()],
        "loss_curves": findings.loss_curves(runner),
        "best": str(best_folder),
        "minutes": budget.seconds_spent / 60,
    }


def _card_facts(runner: Runner, job: Job, results: dict[str, Any]) -> CardFacts:
    """Return the job's own facts, with the pre-training that it started from and the scores of the comparison."""
    facts = recorded_facts(runner.folder(job))
    if job.pretraining in runner.records:
        pretraining = recorded_facts(runner.folder(job.pretraining))
        facts = replace(facts, base_model=None, settings=pretraining.settings | facts.settings)
    winner = results["winners"][-1]
    metric = results["measure"]
    validation_name = f"{runner.validation.name}, which chose this model"
    test_name = results["options"]["test"] + text_was_seen(results["test"]["overlap"]["unlabeled"])
    scores = {
        validation_name: {metric: winner["validation"], "examples": len(runner.validation)},
        test_name: {metric: winner["score"], "examples": winner["test_examples"]},
    }
    return replace(facts, scores=scores)


def _write(runner: Runner, results: dict[str, Any], folder: Path) -> None:
    """Write the winner with the most labels, the report and the results into `folder`."""
    job = list(runner.winners().values())[-1]
    best = folder / "best"
    shutil.copytree(runner.folder(job), best, dirs_exist_ok=True)
    model, _ = load_model(best, "cpu")
    # The jobs were given examples, and not the file that they came from.
    model.config.update(runner.task.source_fields())
    learn_columns(runner.splits.columns, model.config)
    model.config.save_pretrained(best)
    card = method_of(model.config).render_card(model, results["best"], _card_facts(runner, job, results))
    (best / "README.md").write_text(card, "utf-8")
    write_report(results, folder)
    (folder / "results.json").write_text(json_document(results))
