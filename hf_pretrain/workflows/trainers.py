"""`make_trainer`: the fine-tuning stage's `Trainer`, for a model that the user has built."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, TokenizersBackend, Trainer, TrainerCallback

from ..data.examples import Example
from ..data.fingerprints import RawText
from ..data.records import ColumnNames, Columns
from ..data.sources import Source
from ..data.summary import listed
from ..errors import InputError
from ..models.registry import method_of
from ..tasks.base import Task
from ..tasks.lookup import trained_task
from ..tasks.multi_label import MultiLabel
from ..training.building import with_padding
from ..training.fine_tuning import FEW_LABELS, FineTuning
from ..training.request import Request, Start
from ..training.settings import Overrides, field_types
from .planning import check_plan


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
    """Return the `Trainer` that `train` would run, with the method's arguments, batches and callbacks.

    The model is used as it is built. If the preset has a linear probe and the head allows one, that is fitted here.

    Args:
        model: A loaded model with a task's head. Labels that are still `LABEL_0`, ... take their names from the data.
        tokenizer: The model's tokenizer.
        train_dataset: Labelled data as `train` takes it, or rows with `input_ids` and `labels`.
        eval_dataset: Data of the same kind, for `trainer.evaluate()`.
        unlabeled: Raw text, for a method that learns from it together with the labels.
        out: The `output_dir`.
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
    config, columns = (
        model.config,
        Columns(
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
        ),
    )
    classes = type(getattr(model, "get_base_model", lambda: model)()).__mro__  # Inside any peft wrapper.
    config.architectures = [cls.__name__ for cls in classes if "For" in cls.__name__][:1]
    if (task := trained_task(config)) is None:
        raise InputError(
            f"{type(model).__name__} has no task head. Load it with a class such as AutoModelForSequenceClassification."
        )
    method, overrides = method_of(config), Overrides.parse(set, type(config))
    if fixed := overrides.main.keys() & field_types(type(config)).keys():
        raise InputError(
            f"{min(fixed)} is a field of the config, and cannot be changed once the model is loaded. "
            "Pass it to `from_pretrained`."
        )

    examples = _read(task, tokenizer, train_dataset, columns, "train")
    held_out = None if eval_dataset is None else _read(task, tokenizer, eval_dataset, columns, "validation")
    if "input_ids" not in examples[0]:
        task = _with_labels(model, task, examples)
    # A model that came from no folder has random weights.
    start = Start(config.name_or_path or method.name, method, config if config.name_or_path else None)
    raw = None if unlabeled is None else RawText(unlabeled, lambda source: task.raw_inputs(source, columns))
    request = Request(
        start, overrides, size, seed, device, raw, callbacks=callbacks, task=task, examples=examples, pool=examples
    )
    # The settings for few labels hold only for the head that they come with.
    few = request.preset.for_task(task).few_labels
    is_their_head = all(getattr(config, name, value) == value for name, value in few.items() if "dropout" not in name)
    stage, *others = method.plan(replace(request, has_few_labels=len(examples) < FEW_LABELS and is_their_head))
    if others or not isinstance(stage, FineTuning):
        raise InputError(
            f"{method.name} learns from raw text in a stage of its own. Run `pretrain` first, and load its model."
        )
    stage.config, stage.builds_model = config, False
    check_plan(request, [stage])

    tokenizer = stage.finish_tokenizer(with_padding(tokenizer), config)
    config.pad_token_id = tokenizer.pad_token_id
    rows, eval_rows = (
        one and (one if "input_ids" in one[0] else task.rows(model, tokenizer, one)) for one in (examples, held_out)
    )
    trainer = stage.make_trainer(model, tokenizer, rows or [], eval_rows, stage.arguments(Path(out)))
    for callback in stage.schedule(trainer, stage.prepare(trainer)):
        trainer.add_callback(callback)
    return trainer


def _read(task: Task, tokenizer: TokenizersBackend, source: Source, columns: Columns, split: str) -> list[Example]:
    if not isinstance(source, str | os.PathLike | Mapping):
        first = next(rows := iter(source), None)
        if isinstance(first, Mapping) and "input_ids" in first:
            return [_as_row(row, task, tokenizer) for row in chain([first], rows)]
        source = chain([first], rows) if rows is source else source
    return task.load(source, columns, split)


def _as_row(row: Mapping[str, Any], task: Task, tokenizer: TokenizersBackend) -> Example:
    if "labels" not in row and "label" not in row:
        raise InputError(f"A tokenized row needs `labels`, and has {list(row)}.")
    values = {name: row[name] for name in (*tokenizer.model_input_names, "task") if name in row}
    values["labels"] = row["labels" if "labels" in row else "label"]
    values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}
    return values | ({"labels": tuple(map(float, values["labels"]))} if isinstance(task, MultiLabel) else {})


def _with_labels(model: PreTrainedModel, task: Task, examples: list[Example]) -> Task:
    """The model's task, with the names of the data's labels if the model has none."""
    fitted = task.fitted(examples, {"problem_type": model.config.problem_type})
    if all(label in task.labels for label in fitted.labels):
        fitted = replace(fitted, labels=task.labels) if task.by_word and task.labels else task
    else:
        (named := copy.deepcopy(model.config)).update(fitted.config_fields())
        plain = getattr(model, "get_base_model", lambda: model)()
        with torch.device("meta"):
            sizes = {type(plain)(one).num_parameters() for one in (named, copy.deepcopy(model.config))}
        if len(sizes) > 1 or not all(label.startswith("LABEL_") for label in task.labels):
            count, wanted = len(fitted.labels), dict(enumerate(fitted.labels))
            fix = f"id2label={wanted}" if count <= 20 else f"num_labels={count}"
            raise InputError(
                f"The model's labels, {listed(task.labels)}, are not the data's {count}. Load it with {fix}."
            )
    model.config.update(fitted.config_fields() if fitted is not task else {})
    return fitted
