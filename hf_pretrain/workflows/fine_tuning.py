"""`train`: labelled examples in, a model for their task out."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from transformers import TrainerCallback

from .._arguments import checked
from .._text import number
from ..data.copies import shares_group
from ..data.examples import Example
from ..data.fingerprints import RawText, fingerprint
from ..data.labelled import Labelled, split_sample
from ..data.records import ColumnNames, Columns
from ..data.sources import NamedData, Source, describe, source_files
from ..errors import InputError
from ..evaluation.folds import hold_out
from ..evaluation.near_copies import warn_of_near_copies
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import NOT_HELD_OUT
from ..hub.loading import ModelName, model_files
from ..models.registry import find_start
from ..runs.budget import Budget
from ..runs.folder import RunFolder, divides_copies, predates_fingerprints
from ..runs.run import Run
from ..tasks.base import TASKS, Task
from ..tasks.lookup import named_task, require_task
from ..training.fine_tuning import FEW_LABELS
from ..training.request import Request, Trained
from ..training.settings import Overrides
from .inputs import as_released, is_also_unlabeled, learn_columns, raw_examples
from .planning import check_plan, model_contents, print_plan, recorded_settings, run_plan, save
from .provenance import Overlap, also_trained_on
from .publishing import take_destination

logger = logging.getLogger(__name__)

_MOST_SCORED = 1000


@checked
def train(
    model: ModelName,
    train: Source,
    out: str | os.PathLike[str],
    *,
    task: str = "classification",
    validation: Source | float | None = None,
    unlabeled: Source | None = None,
    self_train: bool = False,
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
    labels: int | None = None,
    encoder: ModelName | None = None,
    size: str = "small",
    seed: int = 0,
    vectors: ModelName | None = None,
    minutes: float | None = None,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    callbacks: Sequence[TrainerCallback] = (),
    dry_run: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    push_to_hub: str | None = None,
) -> Path:
    """Train a model for a task. Returns `out`.

    Args:
        model: A model folder, a Hub id, or the name of a method, which starts from random weights. The name `auto`
            chooses among several models by cross-validation.
        train: The labelled data.
        out: The folder to save the model in.
        task: The task's name. For several at once, write `[NAME=]TASK[:LABEL_COLUMN]` with commas between. `train` and
            `validation` are then one source for all the tasks, or a list with one for each.
        validation: Labelled data to score the result on, or a fraction of `train` to hold out for that.
        unlabeled: Raw text. The model is first pre-trained on it and on the texts of `train`. Cross-View Training
            learns from it together with the labels.
        self_train: Use `unlabeled` for self-training with pseudo-labels instead.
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
        labels: Train on a seeded, stratified sample of this many examples.
        encoder: For `auto`: a sentence encoder, or `none` to download nothing. The default suits the text's language.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        seed: The random seed for initial weights, sampling and batch order.
        vectors: A model whose embedding matrix initialises this model's.
        minutes: Shorten the schedule to fit this time, of which pre-training gets two thirds. For `auto` the default is
            five.
        set: Hyperparameters by name: any field of the config or of `TrainingArguments`, or a key in docs/commands.md.
            Keys that start with `pretrain.` are for that stage.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        callbacks: Callbacks for the `Trainer` of each stage that learns from labels.
        dry_run: Print the data as it was read, the stages and their hyperparameters, and write nothing.
        resume: Continue from the last complete checkpoint in `out`.
        overwrite: Replace what `out` already holds, once the new result is complete.
        push_to_hub: A repository, `owner/name`, to upload the finished model to.

    Examples:
        ```python
        hf_pretrain.train("vectors", "labelled.csv", "my-classifier", validation=0.2)
        ```
    """
    start = find_start(model)
    budget, finds_raw_text = (
        Budget(start.method.default_minutes if minutes is None else minutes),
        start.method.finds_raw_text,
    )
    if encoder is not None and not start.method.takes_encoder:
        raise InputError("--encoder is for `train auto`. To fine-tune an encoder, give it in place of the METHOD.")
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
    kind = named_task(task, start.method.tasks, start.name)
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, start.config_class))
    overrides = _without_other_problem_type(kind, overrides)
    if self_train and (unlabeled is None or not kind.label_key):
        raise InputError("--self-train needs --unlabeled text, and the task classification, multi-label or tagging.")
    request = Request(
        start, overrides, size, seed, device, callbacks=callbacks, source=describe(train), self_train=self_train
    )
    request = replace(
        request, encoder=str(encoder) if encoder else None, has_first_presets=resume and predates_fingerprints(out)
    )

    share = validation if isinstance(validation, float) else None
    keeps_unlabelled = finds_raw_text or is_also_unlabeled(train, unlabeled)
    everything = kind.load(train, replace(columns, keeps_unlabelled=keeps_unlabelled), "train")
    read_raw = partial(
        raw_examples, kind, replace(columns, label=None, pair=None), train, everything, finds_raw_text=finds_raw_text
    )
    if unlabeled is None and finds_raw_text and isinstance(everything, Labelled) and everything.unlabelled:
        unlabeled = NamedData([], f"the unlabelled rows of {request.source}")
    overlap = Overlap()
    raw = None if unlabeled is None else RawText(unlabeled, overlap.watching(read_raw))
    given = [] if validation is None or isinstance(validation, float) else _validation_rows(kind, validation, columns)
    take_first = overrides.main.get("take_first", False)
    pool, examples, held_out = choose_examples(
        everything, given, share, labels, seed, take_first, resume and divides_copies(out)
    )
    is_split = finds_raw_text or (held_out and not given)
    near_copies = warn_of_near_copies(everything) if is_split else ""
    if (self_train or finds_raw_text) and validation is None and len(pool) - len(examples) < 2 * _MOST_SCORED:
        held_out = held_out[: (len(pool) - len(examples)) // 2]  # The others may get pseudo-labels.
    request = replace(
        request,
        raw=raw,
        vectors=None if vectors is None else WordVectors.from_pretrained(vectors),
        held_out=held_out,
        task=kind.fitted(examples, overrides.main),
        examples=examples,
        pool=pool,
        has_few_labels=len(examples) < FEW_LABELS,
    )
    check_plan(request, stages := start.method.plan(request))
    overlap.look_for([] if self_train else held_out)  # Self-training leaves them out.
    if any(stage.reads_pool for stage in stages):
        list(overlap.note(pool))
    if dry_run:
        print_plan(request, stages)
        return Path(out)

    options: dict[str, Any] = {"model": model, "train": request.source, "unlabeled": raw and raw.name}
    options |= {"vectors": vectors, "task": task, "self_train": self_train, "validation share": share, "labels": labels}
    options |= {"text_column": as_released(text_column), "label_column": as_released(label_column)}
    options |= {"size": size, "seed": seed, "minutes": minutes, "set": recorded_settings(set, out)}
    options |= {"encoder": encoder} if encoder else {}
    inputs = [
        *source_files(train, validation, unlabeled),
        *model_files(start.path),
        *model_files(vectors),
        *model_files(encoder),
    ]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents({"model": start.path, "vectors": vectors, "encoder": encoder})
        folder.contents |= {"train": lambda: fingerprint(everything), "validation": lambda: fingerprint(given)}
        folder.contents |= {"unlabeled": raw.fingerprint} if raw else {}
        if folder.predates_fingerprints and isinstance(everything, Labelled):
            everything.unlabelled.clear()  # That run read all of a partly labelled sheet as raw text.
        if not folder.is_finished():
            run = Run(folder, budget)
            trained = run_plan(run, request, stages)
            learn_columns(columns, trained.model.config)
            run.facts.scores = {where + near_copies: scores for where, scores in run.facts.scores.items()}
            try:
                name = describe(validation) if given else None  # type: ignore[arg-type]
                _score(run, request, trained, overlap, name, near_copies)
            finally:
                save(run, trained)
    destination.upload(folder.path)
    return folder.path


def _without_other_problem_type(task: Task, overrides: Overrides) -> Overrides:
    """Return the settings without a `problem_type` that the task contradicts, with a warning."""
    given = overrides.main.get("problem_type")
    if given is None or given in task.problem_types:
        return overrides
    wanted = next((name for name, kind in TASKS.items() if kind.problem_types == (given,)), None)
    logger.warning(f"The setting problem_type={given} has no effect on {task.name}. For that, pass --task {wanted}.")
    return overrides._replace(main={name: value for name, value in overrides.main.items() if name != "problem_type"})


def _validation_rows(task: Task, source: Source, columns: Columns) -> list[Example]:
    """Return the labelled examples of `source`, with their groups if it has that column too."""
    return task.load(source, replace(columns, needs_group=False), "validation")


def _score(
    run: Run, request: Request, trained: Trained, overlap: Overlap, validation: str | None, near_copies: str
) -> None:
    """`near_copies` is a remark for a score on rows that were split off."""
    if run.facts.scores and not request.held_out:
        return  # The stage has a better estimate than its training examples would give.
    examples = request.held_out or split_sample(request.examples, _MOST_SCORED, request.seed)[0]
    where = validation or f"{len(examples):,} held-out examples of {request.source}{near_copies}"
    where += overlap.remark(run.facts, validation or request.source)
    where += also_trained_on(examples, request.examples) if request.held_out else ""
    where = where if request.held_out else f"its own training examples {NOT_HELD_OUT}"
    scores = run.facts.scores[where] = require_task(where, trained.model.config).evaluate(*trained, examples)
    logger.info(f"On {where}: {', '.join(f'{name} {number(scores[name])}' for name in scores if name != 'examples')}")


def self_train(
    model: ModelName, labelled: Source, unlabeled: Source, out: str | os.PathLike[str], **options: Any
) -> Path:
    """Self-train any classifier or tagger on its own pseudo-labels. Returns `out`.

    This is `train` with `self_train=True`. `training_log.json` reports each round.

    Args:
        model: A model folder, a Hub id, or the name of a method.
        labelled: The labelled data.
        unlabeled: The raw text that gets pseudo-labels.
        out: The folder to save the model in.
        **options: Any other argument of `train`.

    Examples:
        ```python
        hf_pretrain.self_train("vectors", "labelled.csv", "raw.txt", "self-trained")
        ```
    """
    return train(model, labelled, out, unlabeled=unlabeled, self_train=True, **options)


def choose_examples(
    everything: list[Example],
    held_out: list[Example],
    share: float | None,
    labels: int | None,
    seed: int,
    take_first: bool,
    divides_copies: bool = False,
) -> tuple[list[Example], list[Example], list[Example]]:
    """The examples whose texts may be read, those to train on, and those to score on. Each task has its own share.

    `divides_copies` repeats the split of an earlier release, whose run is being resumed.
    """
    by_task = defaultdict(list)
    for example in everything:
        by_task[example.get("task")].append(example)
    readable, chosen, split_off, spare = [], [], [], []
    for pool in by_task.values():
        if share is not None:
            if not 0 < round(share * len(pool)) < len(pool):
                raise InputError(
                    f"A validation fraction of {share} leaves no training or no validation examples. Try 0.1."
                )
            pool, held = hold_out(pool, round(share * len(pool)), np.arange(len(pool)) if divides_copies else None)
            split_off += held
        if labels is not None and not 1 <= labels <= len(pool):
            raise InputError(
                f"--labels is {labels}, but the training data has {len(pool):,} examples. "
                "Choose a number from 1 to that size."
            )
        count = labels or len(pool)
        examples, unused = (pool[:count], pool[count:]) if take_first or not labels else split_sample(pool, count, seed)
        readable += pool
        chosen += examples
        if not divides_copies:
            unused = _apart_from(unused, examples)
        spare += unused[-_MOST_SCORED:] if take_first else unused[:_MOST_SCORED]
    if len(by_task) > 1 and not divides_copies:
        # Tasks that are read from one file share their texts, and each has made its own split.
        readable = _apart_from(readable, split_off)
        chosen = _apart_from(chosen, split_off)
    return readable, chosen, held_out + split_off or spare


def _apart_from(examples: list[Example], others: list[Example]) -> list[Example]:
    """Return the examples that share no text and no group with `others`."""
    if not examples or not others:
        return examples
    return [example for example, shares in zip(examples, shares_group(examples, others), strict=True) if not shares]
