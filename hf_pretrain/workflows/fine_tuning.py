"""`train`: labelled examples in, a model for their task out."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from .._arguments import checked
from .._text import number
from ..data.class_lists import Classes, ClassList, read_classes, refuse_other_labels
from ..data.examples import Example
from ..data.labelled import sorted_labels, split_sample
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, describe, source_files
from ..data.summary import listed
from ..errors import InputError
from ..evaluation.near_copies import warn_of_near_copies
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import NOT_HELD_OUT
from ..hub.loading import ModelName, model_files
from ..runs.budget import Budget
from ..runs.folder import RunFolder, rules_for
from ..runs.older_releases import Rules
from ..runs.run import Run
from ..tasks.base import TASKS, Task
from ..tasks.classification import Classification
from ..tasks.lookup import named_task, require_task
from ..training.heads.class_weights import has_one_class_each
from ..training.overrides import Overrides
from ..training.request import LabelledData, Request, Setup, Trained
from ..training.settings import FEW_LABELS
from ..training.stage import Stage
from .card_facts import Ancestry, Scores, ancestry_of, card_facts
from .dry_run import print_plan
from .earlier_models import (
    classes_of_last_round,
    encoder_won_last_round,
    task_with_saved_labels,
    warn_of_missing_rounds,
    with_what_was_learnt,
)
from .inputs import learn_columns, recorded_columns
from .overlap import also_trained_on
from .planners import AUTO, Planner, find_planner
from .planning import check_plan, model_contents, recorded_settings, run_plan, save
from .publishing import take_destination
from .training_data import MOST_SCORED, Sampling, TrainingData, read_training_data, split_examples

logger = logging.getLogger(__name__)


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
    classes: ClassList | None = None,
    target_precision: float | None = None,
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
        train: The labelled data, and after it any files that `review` wrote and a person filled in.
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
        classes: The names of the classes: a list, a dict of descriptions, names with commas between, or a file. Any
            other label is an error. `auto` then needs no labels.
        target_precision: For `auto`: save the threshold at which this share of the answers is right.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        seed: The random seed for initial weights, sampling and batch order.
        vectors: A model whose embedding matrix initialises this model's.
        minutes: Shorten the schedule to fit this time, of which pre-training gets two thirds. Without it, nothing
            depends on the clock.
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
    # Check the options.
    planner = find_planner(model)
    budget = Budget(planner.default_minutes if minutes is None else minutes)
    _refuse_options_of_auto(planner, encoder, target_precision)
    named = _named_classes(classes, task)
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
        needs_labels=not (named and planner is AUTO),
    )
    wanted_task = named_task(task, planner.tasks, planner.name)
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, planner.source.config_class))
    overrides = _without_other_problem_type(wanted_task, overrides)
    if self_train and (unlabeled is None or not wanted_task.label_key):
        raise InputError("--self-train needs --unlabeled text, and the task classification, multi-label or tagging.")
    rules = rules_for(out, resume)
    setup = Setup(size, seed, device, str(encoder) if encoder else None, rules, target_precision)
    setup.check(overrides)

    # Read and divide the data.
    data = read_training_data(
        wanted_task,
        columns,
        train=train,
        validation=validation,
        unlabeled=unlabeled,
        finds_raw_text=planner.finds_raw_text,
        rules=rules,
    )
    validation_share = validation if isinstance(validation, float) else None
    take_first = overrides.main.get("take_first", False)
    sampling = Sampling(validation_share, labels, seed, take_first, rules.keeps_copies_together)
    split = split_examples(data.everything, sampling)
    held_out = data.held_out(split, gives_pseudo_labels=self_train or planner is AUTO)
    copies_remark = ""
    scores_on_part_of_train = planner is AUTO or (held_out and not data.validation)
    if scores_on_part_of_train:
        copies_remark = warn_of_near_copies(data.everything)
    if not named and planner is AUTO and data.is_reviewed and has_one_class_each(wanted_task):
        named = classes_of_last_round(out, wanted_task.count_labels(data.everything))
    elif named:
        refuse_other_labels(wanted_task.count_labels(data.everything), named)
    labelled = LabelledData(
        task=_task_to_train(wanted_task, split.examples, named, planner, overrides, rules),
        name=describe(train),
        examples=split.examples,
        pool=split.pool,
        held_out=held_out,
        has_few_labels=len(split.examples) < FEW_LABELS,
        classes=named,
        is_reviewed=data.is_reviewed,
    )

    # Plan the stages.
    if data.is_reviewed:
        warn_of_missing_rounds(out, len(labelled.examples))
        setup = replace(setup, encoder_has_won=encoder_won_last_round(out))
    source = planner.source
    if vectors is not None:
        source = source.with_vectors(WordVectors.from_pretrained(vectors))
    request = Request(source, setup, overrides, labelled, data.raw, callbacks, self_train)
    stages = planner.plan(request)
    check_plan(request, stages)
    if dry_run:
        print_plan(request, stages)
        return Path(out)

    # Run them, unless they have already been run with the same options and data.
    options = {
        "model": model,
        "train": labelled.name,
        "unlabeled": None if data.raw is None else data.raw.name,
        "vectors": vectors,
        "task": task,
        "self_train": self_train,
        "validation share": validation_share,
        "labels": labels,
        "text_column": recorded_columns(text_column),
        "label_column": recorded_columns(label_column),
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": recorded_settings(set, rules),
    }
    # A run of an earlier release has no record of these.
    later_options = {"encoder": encoder, "classes": classes and named, "target_precision": target_precision}
    options |= {name: value for name, value in later_options.items() if value}
    models = {"model": source.path, "vectors": vectors, "encoder": encoder}
    inputs = [*source_files(train, validation, unlabeled)]
    inputs += [file for name in models.values() for file in model_files(name)]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents(models) | data.contents()
        if not folder.is_finished():
            _train_and_save(Run(folder, budget), request, stages, data, columns, copies_remark)
    destination.upload(folder.path)
    return folder.path


def _refuse_options_of_auto(planner: Planner, encoder: ModelName | None, target_precision: float | None) -> None:
    if encoder is not None and not planner.takes_encoder:
        raise InputError("--encoder is for `train auto`. To fine-tune an encoder, give it in place of the METHOD.")
    if target_precision is not None and planner is not AUTO:
        raise InputError("--target-precision is for `train auto`. For another model, choose by evaluate --report.")


def _named_classes(classes: ClassList | None, task: str) -> Classes:
    if classes is None:
        return {}
    if task != Classification.name:
        raise InputError(f"--classes is for the task classification, and not for {task}. Leave it out.")
    return read_classes(classes)


def _task_to_train(
    wanted: Task, examples: list[Example], named: Classes, planner: Planner, overrides: Overrides, rules: Rules
) -> Task:
    """Return the task with its labels: those that the user named, a saved model's, or else those of `examples`."""
    if named:
        labels = wanted.count_labels(examples).keys()
        missing = sorted(named.keys() - labels)
        if missing and planner is not AUTO:
            raise InputError(
                f"No row has the class(es) {listed(missing)}. Only `train auto` can learn from a name alone."
            )
        return Classification(sorted_labels(named.keys() | labels))
    if rules.keeps_saved_labels:
        return task_with_saved_labels(wanted, examples, planner.source, overrides.main)
    return wanted.fitted(examples, overrides.main)


def _without_other_problem_type(task: Task, overrides: Overrides) -> Overrides:
    """Return the settings without a `problem_type` that the task contradicts, with a warning."""
    given = overrides.main.get("problem_type")
    if given is None or given in task.problem_types:
        return overrides
    meant = next((name for name, other in TASKS.items() if other.problem_types == (given,)), None)
    logger.warning(f"The setting problem_type={given} has no effect on {task.name}. For that, pass --task {meant}.")
    return overrides._replace(main={name: value for name, value in overrides.main.items() if name != "problem_type"})


def _train_and_save(
    run: Run, request: Request, stages: Sequence[Stage], data: TrainingData, columns: Columns, copies_remark: str
) -> None:
    """Run the plan, score its model and save it. `copies_remark` is for scores on a part of `train`."""
    labelled = request.labelled
    if not request.self_train:  # Self-training leaves the held-out texts out.
        data.overlap.look_for(labelled.held_out)
    if any(stage.reads_pool for stage in stages):
        for example in labelled.pool:
            data.overlap.note(example)

    ancestry = ancestry_of(request.source)
    outcome = with_what_was_learnt(request, run_plan(run, request, stages))
    learn_columns(columns, outcome.trained.model.config)

    scores = {name + copies_remark: values for name, values in outcome.report.scores.items()}
    try:
        # A stage's own estimate is better than a score on the training examples would be.
        if labelled.held_out or not (scores or stages[-1].reports_own_score):
            name = _name_of_scored(labelled, data, ancestry, copies_remark)
            scores |= _score(outcome.trained, request, name)
    finally:
        # An error in scoring must not cost the model.
        facts = card_facts(request, outcome, ancestry, scores)
        save(run.folder, outcome.trained, facts, outcome.report, labelled.examples if labelled.is_reviewed else ())


def _name_of_scored(labelled: LabelledData, data: TrainingData, ancestry: Ancestry, copies_remark: str) -> str:
    """Return a name for the examples that the model is scored on, with any reasons to doubt that score."""
    if not labelled.held_out:
        return f"its own training examples {NOT_HELD_OUT}"
    name = data.validation_name or f"{len(labelled.held_out):,} held-out examples of {labelled.name}{copies_remark}"
    name += data.overlap.remark(data.validation_name or labelled.name, ancestry.earlier_data)
    return name + also_trained_on(labelled.held_out, labelled.examples)


def _score(trained: Trained, request: Request, name: str) -> Scores:
    """Score the model on the held-out examples, or else on some that it was trained on, and tell the user."""
    examples = request.labelled.held_out
    if not examples:
        examples, _ = split_sample(request.labelled.examples, MOST_SCORED, request.setup.seed)
    scores = require_task(name, trained.model.config).evaluate(*trained, examples)
    shown = ", ".join(f"{metric} {number(value)}" for metric, value in scores.items() if metric != "examples")
    logger.info(f"On {name}: {shown}")
    return {name: scores}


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
