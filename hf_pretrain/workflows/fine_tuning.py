"""`train`: labelled examples in, a classifier or a tagger out."""

import logging
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import set_seed

from .._progress import progress
from ..data.encoding import Encoded, batched
from ..data.examples import Example, label_names, load_labelled, read_texts, split_sample, texts_of
from ..data.padding import PaddingCollator
from ..data.records import Columns
from ..data.sources import Source, describe
from ..errors import InputError, suggestion
from ..evaluation.inference import run_model
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, load_tokenizer, load_weights, task_of
from ..models.table import TASK_HEADS
from ..training.corpus import Corpus
from ..training.grouping import LengthGroupingTrainer
from ..training.probe import can_probe, fit_linear_head
from .output import OutputFolder
from .pretraining import pretrain_stage, pretraining_settings
from .publishing import check_push, push
from .settings import Settings, resolve_settings, split_stages
from .stages import Run
from .start import Start, empty_tokenizer, new_config, use_vectors
from .tasks import encoded_batches, encoder_for, score_examples

logger = logging.getLogger(__name__)

STAGE = "fine-tuning"
_FEW_LABELS, _MOST_PROBED, _MOST_SCORED = 2000, 5000, 1000
_VOCABULARY_OPTIONS = ("min_count", "max_vocab_size", "lowercase", "split_chinese", "threads")


def train(
    model: ModelName,
    train: Source,
    out: str | os.PathLike[str],
    *,
    task: str = "classification",
    validation: Source | float | None = None,
    unlabeled: Source | None = None,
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
    """Train a classifier or a tagger from a saved MODEL, a Hub model, or a METHOD with random weights. Returns `out`.

    Args:
        validation: Labelled data to score the result on, or a share of `train` to hold out for that.
        unlabeled: Raw text. Pre-training first runs on it and on the texts of `train`.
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
        "labels": labels,
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": dict(set or {}),
    }
    run = Run(OutputFolder(out, overwrite, resume, options), size, seed, minutes)
    start, columns = Start.find(model), Columns(text_column, label_column)
    tasks = start.method.tasks if start.method else tuple(TASK_HEADS)
    if task not in tasks:
        raise InputError(f"{start.name} has no task {task!r}.{suggestion(task, tasks)}")
    early, late = split_stages(set or {})
    if early and unlabeled is None:
        raise InputError("Settings that start with `pretrain.` need --unlabeled, which adds that stage.")
    from_scratch = start.is_new and unlabeled is None and vectors is None
    _task_settings(start, task, size, late, from_scratch, 0)  # Finds mistakes before any data is read.
    check_push(push_to_hub)

    pool = load_labelled(train, task, columns).to_list()
    pool, examples, held_out = _choose_examples(pool, validation, labels, task, columns, seed)
    names = label_names(examples)
    if len(names) < 2:
        raise InputError(
            f"{describe(train)}: every label is {names[0]!r}. Training needs at least two; check --label-column."
        )
    settings = _task_settings(start, task, size, late, from_scratch, len(examples))
    word_vectors = None if vectors is None else WordVectors.from_pretrained(vectors)
    run.facts.base_model = start.public_name
    if unlabeled is not None:
        # The model's own settings hold for both stages.
        shared = {name: value for name, value in late.items() if name in settings.config or name in _VOCABULARY_OPTIONS}
        texts = chain(
            read_texts(unlabeled, Columns(text_column)), (text for example in pool for text in texts_of(example))
        )
        source = f"{describe(unlabeled)}, and the texts of {describe(train)}"
        tuned = pretrain_stage(
            run, start, texts, source, pretraining_settings(start, size, shared | early), word_vectors, 2 / 3
        )
        folder = run.folder.stage("pre-trained")
        for part in tuned:
            part.save_pretrained(folder)
        start, word_vectors = Start.find(folder), None
        settings = _task_settings(start, task, size, late, from_scratch, len(examples))

    set_seed(seed)
    trained, tokenizer = _build(start, task, names, examples, settings, word_vectors)
    _fit(run, trained, tokenizer, task, examples, held_out, settings)
    run.facts.data.append((STAGE, describe(train), f"{len(examples):,} labelled examples"))
    run.facts.settings |= {"size": size, "seed": seed}
    if held_out:
        where = (
            f"{len(held_out):,} held-out examples of {describe(train)}"
            if validation is None or isinstance(validation, float)
            else describe(validation)
        )
    else:
        where, held_out = "its own training examples (not held out)", split_sample(examples, _MOST_SCORED, seed)[0]
    try:
        scores = run.facts.scores[where] = score_examples(trained, tokenizer, task, held_out)
        logger.info(
            f"On {where}: " + ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if name != "examples")
        )
    finally:
        folder = run.folder.save(trained, tokenizer, run.facts, run.history)
    if push_to_hub:
        push(folder, push_to_hub)
    return folder


def _task_settings(
    start: Start, task: str, size: str, overrides: Mapping[str, Any], from_scratch: bool, examples: int
) -> Settings:
    layers = ["model", task] if start.is_new else [task]
    if examples < _FEW_LABELS:
        layers.append(f"{task} with few labels")
    if from_scratch:
        layers.append(f"{task} from scratch")
    settings = resolve_settings(start.method, start.config_class, size, layers, overrides)
    settings.options.linear_probe &= not from_scratch
    if not start.is_new and task_of(start.config) == task:
        # A model that already has this head keeps its shape.
        settings.config = {name: value for name, value in settings.config.items() if name in overrides}
    return settings


def _choose_examples(
    pool: list[Example], validation: Source | float | None, labels: int | None, task: str, columns: Columns, seed: int
) -> tuple[list[Example], list[Example], list[Example]]:
    """The examples whose texts may be read, those to train on, and those to score on."""
    held_out: list[Example] = []
    if isinstance(validation, float):
        if not 0 < round(validation * len(pool)) < len(pool):
            raise InputError(f"A validation share of {validation} leaves nothing on one side. Try 0.1.")
        # The same split for every seed, so that runs can be compared.
        pool, held_out = split_sample(pool, len(pool) - round(validation * len(pool)), 0)
    elif validation is not None:
        held_out = load_labelled(validation, task, columns, "validation").to_list()
    if labels is None:
        return pool, pool, held_out
    if not 1 <= labels <= len(pool):
        raise InputError(
            f"--labels is {labels}, but the training data has {len(pool):,} examples. Choose from 1 to that."
        )
    examples, unused = split_sample(pool, labels, seed)
    return pool, examples, held_out or unused[:_MOST_SCORED]


def _task_words(tokenizer: Any, examples: list[Example], settings: Settings, vectors: WordVectors | None) -> list[str]:
    corpus = Corpus.scan((text for example in examples for text in texts_of(example)), tokenizer)
    # With few texts, a word seen once is still worth having.
    words = corpus.frequent_words(1 if len(examples) < 1000 else settings.options.min_count)
    return list(dict.fromkeys(words + (vectors.words if vectors else [])))[: settings.options.max_vocab_size]


def _build(
    start: Start, task: str, names: list[str], examples: list[Example], settings: Settings, vectors: WordVectors | None
) -> tuple[Any, Any]:
    """The model with a head for the labels `names`, and its tokenizer."""
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}
    if start.is_new and start.method is not None:
        tokenizer, _ = empty_tokenizer(
            start.method, (text for example in examples for text in texts_of(example)), settings
        )
        tokenizer = tokenizer.with_words(_task_words(tokenizer, examples, settings, vectors))
        config = new_config(start.method, tokenizer, settings, vectors)
        config.update(labels)
        model = start.method.model_class(TASK_HEADS[task])(config)
    else:
        tokenizer, config = load_tokenizer(start.name), settings.apply_to(start.config)
        has_other_labels = task_of(config) is not None and (
            task_of(config) != task or sorted(config.label2id) != sorted(names)
        )
        if task_of(config) is None or has_other_labels:
            config.update(labels | {"problem_type": None})
        if start.method and start.method.reads_characters and task_of(config) is None:
            tokenizer = tokenizer.with_words(_task_words(tokenizer, examples, settings, vectors), keep=False)
            config.vocab_size = len(tokenizer)
            if vectors is not None:
                setattr(config, config.embedding_size_field, vectors.vectors.shape[1])
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        config.pad_token_id = tokenizer.pad_token_id
        if task == "tagging" and getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False:
            # Byte-level vocabularies spell a word with the space before it.
            tokenizer = type(tokenizer).from_pretrained(
                start.name, add_prefix_space=True, pad_token=tokenizer.pad_token
            )
        model = load_weights(start.name, config, TASK_HEADS[task], new_head=True)
        if has_other_labels:
            logger.warning(f"{start.name} was trained for other labels, so its head starts fresh.")
            old, model = model, type(model)(config)
            model.base_model.load_state_dict(old.base_model.state_dict())
    if vectors is not None:
        use_vectors(model, tokenizer, vectors)
    if task == "tagging" and start.method is not None:
        tokenizer = tokenizer.for_tagging()
    if settings.options.max_length:
        tokenizer.model_max_length = min(tokenizer.model_max_length, settings.options.max_length)
    return model, tokenizer


def _fit(
    run: Run,
    model: Any,
    tokenizer: Any,
    task: str,
    examples: list[Example],
    held_out: list[Example],
    settings: Settings,
) -> None:
    ids, is_tagging = model.config.label2id, task == "tagging"

    def encode(labelled: list[Example]) -> list[dict[str, Any]]:
        return [
            one.inputs | {"labels": one.aligned_tags(example["tags"], ids) if is_tagging else ids[example["label"]]}
            for batch, encoded in encoded_batches(encoder_for(model, tokenizer), labelled, is_tagging, "Tokenizing")
            for example, one in zip(batch, encoded, strict=True)
        ]

    if settings.options.linear_probe and can_probe(model):
        sample = split_sample(examples, _MOST_PROBED, run.seed)[0]
        batches = encoded_batches(encoder_for(model, tokenizer), sample, False, "Fitting the head")
        features = torch.stack([row for _, encoded in batches for row in run_model(model, encoded, model.features)])
        strength = fit_linear_head(model, features, [ids[example["label"]] for example in sample], run.seed)
        # Fine-tuning keeps the same penalty, so it starts from an optimum.
        model.config.classifier_l2 = settings.config.get("classifier_l2", 1 / (strength * len(examples)))
    rows = encode(examples)
    if getattr(model, "remembers", False):
        # In a fixed order, so that a resumed run gets the same features to the last bit.
        for batch in batched(progress(rows, "Running the frozen encoder", "texts"), 256):
            run_model(model, [Encoded(row) for row in batch], lambda **inputs: model.remember(**inputs)[:, :0])
    evaluation_rows = None
    if held_out and settings.arguments.get("eval_strategy", "no") != "no":
        evaluation_rows = encode([example for example in held_out if is_tagging or example["label"] in ids])
    settings.arguments = {"train_sampling_strategy": "group_by_length"} | settings.arguments
    collator = PaddingCollator(tokenizer.pad_token_id)
    run.fit(
        STAGE,
        lambda arguments: LengthGroupingTrainer(model, arguments, collator, rows, evaluation_rows, tokenizer),
        settings,
        1.0,
    )
