"""The `compare` function."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._arguments import checked
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, describe, source_files
from ..data.writing import json_document
from ..errors import InputError
from ..hub.cards import CardFacts, recorded_facts
from ..hub.loading import load_model, model_files
from ..models.registry import AUTO, METHODS, find_start, is_later_name, method_of, named_method
from ..runs.budget import Budget
from ..runs.folder import Layout, RunFolder, divides_copies, predates_fingerprints
from ..runs.processes import processes
from ..tasks.base import TASKS
from ..tasks.lookup import named_task
from ..training.request import Request
from ..workflows.inputs import as_released, learn_columns
from ..workflows.planning import model_contents
from ..workflows.provenance import text_was_seen
from . import findings
from .jobs import SELF_TRAINING, Job, plan_jobs
from .report import write_report
from .runner import Runner
from .splits import Splits

_LAYOUT = Layout(
    ("results.json", "report.html", "best"), "results.json", "work/options.json", "*", ("learning_curve.svg",)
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
    budget, known = Budget(minutes), [*filter(named_method, METHODS), SELF_TRAINING]
    kind = named_task(task, [name for name in TASKS if TASKS[name].label_key], "compare")
    # A run that the first release began resumes with the methods that it had.
    is_old = resume and predates_fingerprints(out, _LAYOUT)
    names, counts = _items(methods) or [name for name in known if not (is_old and is_later_name(name))], _items(labels)
    extra = [AUTO.name] if methods is None and kind.name in AUTO.tasks and not is_old else []
    if encoder is not None and AUTO.name not in names + extra:
        raise InputError("--encoder is for auto, which is not among the --methods.")
    if not all(count.isdecimal() for count in counts):
        raise InputError(f"labels is {labels!r}. Give whole numbers, such as 100,500,2000.")
    if processes().num_processes > 1:
        raise InputError("compare runs in one process. Start it without torchrun or accelerate launch.")
    for name in names:
        Request(find_start(name if name != SELF_TRAINING else known[0]), size=size, seed=seed, device=device)
    columns = Columns(
        text_column,
        label_column,
        pair_column,
        header,
        encoding,
        sheet,
        separator,
        skip_rows,
        documents,
        unlabeled_value,
        group_column,
    )
    sources = {"train": train, "test": test, "validation": validation, "unlabeled": unlabeled}
    options: dict[str, Any] = {name: None if source is None else describe(source) for name, source in sources.items()}
    options |= {
        "task": task,
        "text_column": as_released(text_column),
        "label_column": as_released(label_column),
        "methods": names,
    }
    options |= {"labels": counts, "minutes": minutes, "size": size, "seed": seed} | (
        {"encoder": encoder} if encoder else {}
    )
    models = {f"model {number}": name for number, name in enumerate(names, 1) if name not in (*known, AUTO.name)}
    inputs = [*source_files(*sources.values()), *(file for name in models.values() for file in model_files(name))]

    with RunFolder(out, options, inputs, resume, overwrite, _LAYOUT) as folder:
        splits = Splits.read(kind, sources, columns, list(map(int, counts)), resume and divides_copies(out, _LAYOUT))
        folder.contents = splits.contents() | model_contents(models)
        if not folder.is_finished():
            kind.fitted(splits.pool, {})  # Refuses data with one label.
            jobs = plan_jobs(names + extra, splits, kind, size, has_controls=not is_old)
            runner = Runner(kind, splits, jobs, folder.stage(""), budget, size, seed, device, encoder)
            results = {"options": options} | _results(runner, folder.path / "best") | folder.identity()
            folder.publish(lambda staged: _write(runner, results, staged))
        return json.loads((folder.path / "results.json").read_text())


def _results(runner: Runner, best: Path) -> dict[str, Any]:
    splits, overlap = runner.splits, runner.splits.overlap()
    runner.run()
    if not (winners := runner.winners()):
        raise InputError(f"No model could be trained. {runner.records[runner.jobs[-1]].get('error', '')}")
    spare = (runner.budget.seconds_left + runner.seconds / 10) / len(winners)
    return {
        "measure": runner.metric,
        "validation": {"source": splits.validation.name, "examples": len(runner.validation)},
        "test": {"examples": len(splits.test), "scored_by_all": len(runner.test), "overlap": overlap},
        "entries": findings.entries(runner),
        "winners": [findings.winner(runner, job, spare) for job in winners.values()],
        "loss_curves": findings.loss_curves(runner),
        "best": str(best),
        "minutes": runner.budget.seconds_spent / 60,
    }


def _items(values: Any) -> list[str]:
    """From a list, one value, or text with commas."""
    items = values if isinstance(values, list | tuple) else [] if values is None else str(values).split(",")
    return list(dict.fromkeys(str(item).strip() for item in items))


def _card_facts(runner: Runner, job: Job, results: dict[str, Any]) -> CardFacts:
    """The job's own, with the pre-training that it started from and the scores of the comparison."""
    facts, winner, metric = recorded_facts(runner.folder(job)), results["winners"][-1], results["measure"]
    if job.pretraining in runner.records:
        earlier = recorded_facts(runner.folder(job.pretraining))
        facts.base_model, facts.settings = None, earlier.settings | facts.settings
    chosen_by = {metric: winner["validation"], "examples": len(runner.validation)}
    facts.scores = {
        f"{runner.validation.name}, which chose this model": chosen_by,
        results["options"]["test"] + text_was_seen(results["test"]["overlap"]["unlabeled"]): {
            metric: winner["score"],
            "examples": winner["test_examples"],
        },
    }
    return facts


def _write(runner: Runner, results: dict[str, Any], folder: Path) -> None:
    job = [*runner.winners().values()][-1]
    best = Path(shutil.copytree(runner.folder(job), folder / "best", dirs_exist_ok=True))
    model = load_model(best, "cpu")[0]
    # The jobs were given examples, and not the file that they came from.
    model.config.update(runner.task.source_fields())
    learn_columns(runner.splits.columns, model.config)
    model.config.save_pretrained(best)
    card = method_of(model.config).render_card(model, results["best"], _card_facts(runner, job, results))
    (best / "README.md").write_text(card, "utf-8")
    write_report(results, folder)
    (folder / "results.json").write_text(json_document(results))
