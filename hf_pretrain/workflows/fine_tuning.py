"""`train`: labelled examples in, a model for their task out."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from .._processes import writing
from ..data.examples import Example, texts_of
from ..data.labelled import split_sample
from ..data.records import Columns
from ..data.sources import Source, describe
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, task_of
from ..models.table import COMMON_TASKS
from ..training.corpus import Corpus
from . import self_training
from .building import first_tokenizer
from .fitting import STAGE, Fitting, raw_sentences
from .output import OutputFolder
from .pretraining import pretrain_stage, pretraining_settings, settings_for_task
from .publishing import check_push, pushed
from .settings import Settings, resolve_settings, split_stages
from .stages import Run
from .start import Start
from .tasks.base import Task
from .tasks.lookup import named_task

logger = logging.getLogger(__name__)

_FEW_LABELS, _MOST_SCORED = 2000, 1000
_VOCABULARY_OPTIONS = ("min_count", "max_vocab_size", "lowercase", "split_chinese", "threads")


def train(
    model: ModelName,
    train: Source,
    out: str | os.PathLike[str],
    *,
    task: str = "classification",
    validation: Source | float | None = None,
    unlabeled: Source | None = None,
    self_train: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
    labels: int | None = None,
    size: str = "small",
    seed: int = 0,
    vectors: ModelName | None = None,
    minutes: float | None = None,
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    push_to_hub: str | None = None,
) -> Path:
    """Train for a task from a saved MODEL, a Hub model, or a METHOD with random weights. Returns `out`.

    Args:
        task: Its name. For several at once, `[NAME=]TASK[:LABEL_COLUMN]` with commas between; `train` and
            `validation` are then one source for all, or a list with one for each.
        validation: Labelled data to score the result on, or a share of `train` to hold out for that.
        unlabeled: Raw text. Pre-training first runs on it and on the texts of `train`; CVT learns from it alongside.
        self_train: Use `unlabeled` for self-training instead.
        labels: Train on a seeded, stratified sample of this many examples.
        vectors: A model whose word table starts this one's.
        minutes: Shorten the schedule to fit this time; pre-training gets two thirds of it.
        set: Config fields, `TrainingArguments` fields and options. Keys that start `pretrain.` are for that stage.
    """
    options = {
        "model": model,
        "train": describe(train),
        "unlabeled": None if unlabeled is None else describe(unlabeled),
        "vectors": vectors,
        "task": task,
        "self_train": self_train,
        "text_column": text_column,
        "label_column": label_column,
        "validation share": validation if isinstance(validation, float) else None,
        "labels": labels,
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": dict(set or {}),
    }
    run = Run(OutputFolder(out, overwrite, resume, options), size, seed, minutes)
    if run.folder.is_finished:
        return pushed(run.folder.path, push_to_hub)
    start, columns = Start.find(model), Columns(text_column, label_column)
    kind = named_task(task, start.method.tasks if start.method else COMMON_TASKS, start.name)
    early, late = split_stages(set or {})
    is_joint = start.method is not None and start.method.objective is None
    pretrains = unlabeled is not None and not self_train and not is_joint
    if early and not pretrains:
        raise InputError("Settings that start with `pretrain.` need a pre-training stage, which --unlabeled adds.")
    if self_train and (unlabeled is None or kind.name not in self_training.TASKS):
        raise InputError("--self-train needs --unlabeled text, and the task classification or tagging.")
    from_scratch = start.is_new and not pretrains and vectors is None
    # Finds mistakes before any data is read.
    take_first = _task_settings(start, kind.name, size, late, from_scratch, 0).options.take_first
    check_push(push_to_hub)

    pool = kind.load(train, columns, "train")
    held_out = (
        [] if validation is None or isinstance(validation, float) else kind.load(validation, columns, "validation")
    )
    pool, examples, held_out = _choose_examples(pool, held_out, validation, labels, seed, take_first)
    settings = _task_settings(start, kind.name, size, late, from_scratch, len(examples))
    kind = kind.fitted(examples, settings.config)
    word_vectors = None if vectors is None else WordVectors.from_pretrained(vectors)
    run.facts.base_model = start.public_name
    raw = () if unlabeled is None else _raw_examples(kind, unlabeled, text_column)
    if pretrains:
        # The model's own settings hold for both stages.
        shared = {name: value for name, value in late.items() if name in settings.config or name in _VOCABULARY_OPTIONS}
        texts = (text for example in chain(raw, pool) for text in texts_of(example))
        source = f"{options['unlabeled']}, and the texts of {describe(train)}"
        stage_settings = pretraining_settings(start, size, settings_for_task(start, size, kind.name) | shared | early)
        tuned = pretrain_stage(run, start, texts, source, stage_settings, word_vectors, 2 / 3)
        folder = run.folder.stage("pre-trained")
        with writing() as writes:
            for part in tuned if writes else ():
                part.save_pretrained(folder)
        start, word_vectors = Start.find(folder), None
        settings = _task_settings(start, kind.name, size, late, from_scratch, len(examples))

    fitting = Fitting(run, start, kind, settings, word_vectors, held_out)
    run.facts.data.append((STAGE, describe(train), f"{len(examples):,} labelled examples"))
    if self_train:
        trained, tokenizer, kind = self_training.self_train(fitting, examples, raw)
    else:
        if is_joint and unlabeled is not None:
            fitting.raw = _raw_corpus(fitting, examples, raw, describe(unlabeled))
        trained, tokenizer, kind = fitting.fit(examples)
    run.facts.settings |= {"size": size, "seed": seed}
    if not held_out:
        where, held_out = "its own training examples (not held out)", split_sample(examples, _MOST_SCORED, seed)[0]
    elif validation is None or isinstance(validation, float):
        where = f"{len(held_out):,} held-out examples of {describe(train)}"
    else:
        where = describe(validation)
    try:
        scores = run.facts.scores[where] = kind.evaluate(trained, tokenizer, held_out)
        measures = (f"{name} {value:.4f}" for name, value in scores.items() if name != "examples")
        logger.info(f"On {where}: {', '.join(measures)}")
    finally:
        folder = run.folder.save(trained, tokenizer, run.facts, run.history)
    return pushed(folder, push_to_hub)


def self_train(
    model: ModelName, labelled: Source, unlabeled: Source, out: str | os.PathLike[str], **options: Any
) -> Path:
    """Self-train any classifier or tagger: `train` with `self_train=True`. `training_log.json` reports each round."""
    return train(model, labelled, out, unlabeled=unlabeled, self_train=True, **options)


def _raw_examples(task: Task, source: Source, text_column: str | None) -> Iterable[Example]:
    """Raw text need not have the form of the task's examples."""
    reader = task if task.by_word or task.name == "translation" else Task()
    return reader.inputs(source, Columns(text_column), "train")


def _raw_corpus(fitting: Fitting, examples: list[Example], raw: Iterable[Example], source: str) -> Corpus:
    tokenizer = first_tokenizer(fitting.start, examples, fitting.settings)
    corpus = Corpus.scan(raw_sentences(raw, tokenizer, fitting.settings.options.sequence_length), tokenizer)
    if not corpus.tokens:
        raise InputError(f"{source}: there is no unlabelled text. Check the file, and its column with --text-column.")
    fitting.run.facts.data.append(("cross-view loss", source, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens"))
    return corpus


def _task_settings(
    start: Start, task: str, size: str, overrides: Mapping[str, Any], from_scratch: bool, examples: int
) -> Settings:
    layers = ["model", task] if start.is_new else [task]
    conditions = {
        "with few labels": examples < _FEW_LABELS,
        "from scratch": from_scratch,
        "from a large model": start.is_large,
    }
    layers += [f"{task} {condition}" for condition, holds in conditions.items() if holds]
    settings = resolve_settings(start.method, start.config_class, size, layers, overrides)
    settings.options.linear_probe &= not from_scratch
    if not start.is_new and task_of(start.config) == task:
        # A model that already has this head keeps its shape.
        settings.config = {name: value for name, value in settings.config.items() if name in overrides}
    return settings


def _choose_examples(
    everything: list[Example], held_out: list[Example], validation: Any, labels: int | None, seed: int, take_first: bool
) -> tuple[list[Example], list[Example], list[Example]]:
    """The examples whose texts may be read, those to train on, and those to score on. Each task has its own share."""
    by_task = defaultdict(list)
    for example in everything:
        by_task[example.get("task")].append(example)
    readable, chosen, spare = [], [], []
    for pool in by_task.values():
        if isinstance(validation, float):
            if not 0 < round(validation * len(pool)) < len(pool):
                raise InputError(f"A validation share of {validation} leaves nothing on one side. Try 0.1.")
            # The same split for every seed, so that runs can be compared.
            pool, held = split_sample(pool, len(pool) - round(validation * len(pool)), 0)
            held_out = held_out + held
        if labels is not None and not 1 <= labels <= len(pool):
            raise InputError(
                f"--labels is {labels}, but the training data has {len(pool):,} examples. Choose from 1 to that."
            )
        count = labels or len(pool)
        examples, unused = (pool[:count], pool[count:]) if take_first or not labels else split_sample(pool, count, seed)
        readable += pool
        chosen += examples
        spare += unused[-_MOST_SCORED:] if take_first else unused[:_MOST_SCORED]
    return readable, chosen, held_out or spare
