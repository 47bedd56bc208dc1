"""`make_trainer`: a stage's `Trainer`, for a model that the user has built."""

import copy
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import torch
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, Trainer, TrainerCallback
from transformers.utils import CONFIG_NAME

from ..callbacks.layer_groups import without_peft
from ..data.examples import Example
from ..data.fingerprints import RawText
from ..data.records import ColumnNames, Columns
from ..data.sources import Source
from ..data.summary import listed
from ..errors import InputError
from ..models.registry import method_of, method_of_untrained
from ..tasks.base import Task
from ..tasks.lookup import trained_task
from ..tasks.multi_label import MultiLabel
from ..training.building import with_padding
from ..training.fine_tuning import FineTuning
from ..training.method import Method
from ..training.overrides import Overrides
from ..training.request import LabelledData, ModelSource, Request, Setup, Trained
from ..training.settings import FEW_LABELS, TaskPreset, field_types
from ..training.stage import Stage
from .planning import check_plan
from .pretraining_trainers import TrainerData, pretraining_trainer

logger = logging.getLogger(__name__)

_MOST_LABELS_IN_ADVICE = 20


def make_trainer(
    model: PreTrainedModel,
    tokenizer: TokenizersBackend,
    train_dataset: Source,
    *,
    eval_dataset: Source | None = None,
    unlabeled: Source | None = None,
    out: str | os.PathLike[str] = "trainer_output",
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    unlabeled_value: str | int | None = None,
    label_column: ColumnNames | None = None,
    size: str = "small",
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    callbacks: Sequence[TrainerCallback] = (),
) -> Trainer:
    """Return the `Trainer` that `pretrain` or `train` would run, with the method's arguments, batches and callbacks.

    The model is used as it is built. If the preset has a linear probe and the head allows one, that is fitted here.

    Args:
        model: A model with a pre-training head, as from `new_model`, or with a task's head. Labels that are still
            `LABEL_0`, ... take their names from the data.
        tokenizer: The model's tokenizer.
        train_dataset: For a pre-training head, raw text as `pretrain` takes it. For a task, labelled data as `train`
            takes it, or rows with `input_ids` and `labels`.
        eval_dataset: Data of the same kind, for `trainer.evaluate()`.
        unlabeled: Raw text, for a method that learns from it together with the labels.
        out: The `output_dir`. As with any `Trainer`, `save_model()` replaces a model that is there.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        unlabeled_value: A label that counts as blank, such as `-1` or `[]`.
        label_column: The column of labels or tags, by name or by number from 1. The columns of a list are joined.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        seed: The random seed for initial weights, sampling and batch order.
        set: Hyperparameters by name: any field of `TrainingArguments`, or a key in docs/commands.md.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        callbacks: More callbacks. One of a class that the preset also uses replaces the preset's.

    Examples:
        ```python
        hf_pretrain.make_trainer(model, tokenizer, "labelled.csv").train()
        ```
    """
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
    )
    config = model.config
    head_classes = [cls.__name__ for cls in type(without_peft(model)).__mro__ if "For" in cls.__name__]
    config.architectures = head_classes[:1]
    request = Request(
        _source_of(config), Setup(size, seed, device), _checked_overrides(set, config), callbacks=callbacks
    )
    data = TrainerData(train_dataset, eval_dataset, unlabeled, columns)
    trained = Trained(model, with_padding(tokenizer))
    task = trained_task(config)
    stage: Stage
    if task is None:
        stage, trainer = pretraining_trainer(trained, request, data, Path(out))
    else:
        stage, trainer = _fine_tuning_trainer(trained, task, request, data, Path(out))
    steps = stage.prepare(trainer)
    for callback in stage.schedule(trainer, steps):
        trainer.add_callback(callback)
    if (Path(out) / CONFIG_NAME).exists():
        logger.warning(f"{out} already holds a model, which `save_model()` will replace. To keep it, change `out`.")
    return trainer


def _source_of(config: PreTrainedConfig) -> ModelSource:
    """Return the source of a model that the user has built. One that came from no folder has random weights."""
    if config.name_or_path:
        return ModelSource(config.name_or_path, method_of(config), config, built_config=config)
    method = method_of_untrained(config)
    return ModelSource(method.name, method, built_config=config)


def _fine_tuning_trainer(
    trained: Trained, task: Task, request: Request, data: TrainerData, out: Path
) -> tuple[FineTuning, Trainer]:
    model, tokenizer = trained
    config = model.config
    examples = _read(task, tokenizer, data.train, data.columns, "train")
    held_out = None
    if data.evaluation is not None:
        held_out = _read(task, tokenizer, data.evaluation, data.columns, "validation")
    if not _are_tokenized(examples):
        task = _with_labels(model, task, examples)
    raw = None
    if data.unlabeled is not None:
        raw = RawText(data.unlabeled, partial(task.raw_inputs, columns=data.columns))

    method = cast(Method, request.source.method)
    suits_few_labels = _has_head_for_few_labels(config, request.preset.for_task(task))
    has_few_labels = len(examples) < FEW_LABELS and suits_few_labels
    labelled = LabelledData(task, examples=examples, pool=examples, has_few_labels=has_few_labels)
    request = replace(request, labelled=labelled, raw=raw)
    stage, *later_stages = method.plan(request)
    if later_stages or not isinstance(stage, FineTuning):
        raise InputError(
            f"{method.name} learns from raw text in a stage of its own. Run `pretrain` first, and load its model; "
            "or give make_trainer the raw text and a model from `new_model`."
        )
    check_plan(request, [stage])

    tokenizer = stage.finish_tokenizer(tokenizer, config)
    config.pad_token_id = tokenizer.pad_token_id
    rows = _tokenized(examples, task, model, tokenizer)
    evaluation_rows = None
    if held_out is not None:
        evaluation_rows = _tokenized(held_out, task, model, tokenizer)
    return stage, stage.make_trainer(model, tokenizer, rows, evaluation_rows, stage.arguments(out))


def _checked_overrides(given: Mapping[str, Any] | None, config: PreTrainedConfig) -> Overrides:
    overrides = Overrides.parse(given, type(config))
    config_fields = overrides.main.keys() & field_types(type(config)).keys()
    if config_fields:
        raise InputError(
            f"{min(config_fields)} is a field of the config, and cannot be changed once the model is built. "
            "Pass it to `from_pretrained`, or in the `set` of `new_model`."
        )
    return overrides


def _has_head_for_few_labels(config: PreTrainedConfig, preset: TaskPreset) -> bool:
    """Return whether the model has the shape that the settings for few labels come with. Dropout is no part of that."""
    shape = {
        name: value for name, value in preset.few_labels.items() if hasattr(config, name) and "dropout" not in name
    }
    return all(getattr(config, name) == value for name, value in shape.items())


def _are_tokenized(examples: list[Example]) -> bool:
    return "input_ids" in examples[0]


def _tokenized(
    examples: list[Example], task: Task, model: PreTrainedModel, tokenizer: TokenizersBackend
) -> list[Example]:
    if _are_tokenized(examples):
        return examples
    return task.rows(model, tokenizer, examples)


def _read(task: Task, tokenizer: TokenizersBackend, source: Source, columns: Columns, split: str) -> list[Example]:
    """Return the source's labelled examples, or its rows if those are already tokenized."""
    if isinstance(source, str | os.PathLike | Mapping):
        return task.load(source, columns, split)
    rest = iter(source)
    first = next(rest, None)
    if isinstance(first, Mapping) and "input_ids" in first:
        return [_as_row(row, task, tokenizer) for row in chain([first], rest)]
    if rest is source:  # An iterator has lost its first item.
        source = chain([first], rest)
    return task.load(source, columns, split)


def _as_row(row: Mapping[str, Any], task: Task, tokenizer: TokenizersBackend) -> Example:
    """Return a tokenized row with only the model's inputs and `labels`, as plain Python values."""
    if "labels" not in row and "label" not in row:
        raise InputError(f"A tokenized row needs `labels`, and has {list(row)}.")
    values = {name: row[name] for name in (*tokenizer.model_input_names, "task") if name in row}
    values["labels"] = row["labels"] if "labels" in row else row["label"]
    for name, value in values.items():
        if hasattr(value, "tolist"):
            values[name] = value.tolist()
    if isinstance(task, MultiLabel):
        values["labels"] = tuple(map(float, values["labels"]))
    return values


def _keeps_its_size(model: PreTrainedModel, fields: dict[str, Any]) -> bool:
    """Return whether a model with these config fields would have as many parameters as this one."""
    model_class = type(without_peft(model))
    present = copy.deepcopy(model.config)
    changed = copy.deepcopy(model.config)
    changed.update(fields)
    with torch.device("meta"):
        return model_class(changed).num_parameters() == model_class(present).num_parameters()


def _with_labels(model: PreTrainedModel, task: Task, examples: list[Example]) -> Task:
    """Return the model's task, after giving the model the names of the data's labels if it has none."""
    fitted = task.fitted(examples, {"problem_type": model.config.problem_type})
    if all(label in task.labels for label in fitted.labels):
        if not (task.by_word and task.labels):
            return task
        fitted = replace(fitted, labels=task.labels)  # A tagger still learns from the data how its tags are written.
    else:
        has_no_names = all(label.startswith("LABEL_") for label in task.labels)
        if not has_no_names or not _keeps_its_size(model, fitted.config_fields()):
            count = len(fitted.labels)
            fix = f"id2label={dict(enumerate(fitted.labels))}"
            if count > _MOST_LABELS_IN_ADVICE:
                fix = f"num_labels={count}"
            raise InputError(
                f"The model's labels, {listed(task.labels)}, are not the data's {count}. Load it with {fix}."
            )
    model.config.update(fitted.config_fields())
    return fitted
