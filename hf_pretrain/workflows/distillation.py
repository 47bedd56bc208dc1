"""`distill`: a classifier or a tagger and raw text in, a small model that gives its answers out."""

import logging
import os
import random
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from .._arguments import checked
from ..data.copies import shares_group
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText, fingerprint
from ..data.records import ColumnNames, Columns
from ..data.sources import NamedData, Source, describe, source_files
from ..errors import InputError
from ..evaluation import bootstrap
from ..hub.loading import ModelName, load_model, model_files
from ..models.registry import METHODS
from ..runs.budget import Budget
from ..runs.folder import RunFolder, rules_for
from ..runs.run import Run
from ..tasks.base import Task, encoder_for
from ..tasks.classification import Classification
from ..tasks.lookup import named_task, require_task
from ..tasks.tagging import Tagging
from ..training.overrides import Overrides
from ..training.request import LabelledData, Request, Setup, Trained, public_name
from ..training.settings import FEW_LABELS
from .card_facts import Scores, ancestry_of, card_facts
from .inputs import with_learnt_columns
from .planners import AUTO, find_planner
from .planning import check_plan, model_contents, recorded_settings, run_plan, save
from .publishing import take_destination

logger = logging.getLogger(__name__)

_DEFAULT_STUDENT = "word2vec"  # It is the quickest to train and to run.
_FEWEST_TEXTS = 10
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 500
_TEACHERS_TIME_SHARE = 0.5
_TEXTS_BETWEEN_LOOKS_AT_CLOCK = 1024


@checked
def distill(
    teacher: ModelName,
    unlabeled: Source,
    out: str | os.PathLike[str],
    *,
    student: ModelName = _DEFAULT_STUDENT,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    size: str = "small",
    seed: int = 0,
    minutes: float | None = None,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    push_to_hub: str | None = None,
) -> Path:
    """Train a small model on the probabilities, or the tags, that a teacher gives to raw text. Returns `out`.

    Args:
        teacher: The folder or Hub id of a classifier or tagger.
        unlabeled: The raw text for the teacher to label.
        out: The folder to save the model in.
        student: The name of a method, which is first pre-trained on the same text, or a saved model.
            The default is word2vec.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        seed: The random seed for initial weights, sampling and batch order.
        minutes: The time for the whole run. The teacher labels for at most half of it.
        set: Hyperparameters by name: any field of the config or of `TrainingArguments`, or a key in docs/commands.md.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        resume: Continue from the last complete checkpoint in `out`.
        overwrite: Replace what `out` already holds, once the new result is complete.
        push_to_hub: A repository, `owner/name`, to upload the finished model to.

    Examples:
        ```python
        hf_pretrain.distill("classifier", "raw.txt", "student", student="vectors")
        ```
    """
    budget = Budget(minutes)
    planner = find_planner(student)
    source = planner.source
    teaching = Trained(*load_model(teacher, device))
    task = require_task(teacher, teaching.model.config)
    if not isinstance(task, Classification | Tagging) or not task.label_key:
        raise InputError(f"distill takes a classifier or a tagger, and {teacher} is for {task.name}.")
    named_task(task.name, planner.tasks, planner.name)  # This refuses a task that the student lacks.
    if planner is AUTO or source.method not in METHODS.values():
        raise InputError(
            f"The student must be one of this package's models, such as {_DEFAULT_STUDENT}, and not {student}."
        )
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, source.config_class))
    setup = Setup(size, seed, device, rules=rules_for(out, resume))
    setup.check(overrides)
    columns = Columns(
        text=text_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
    )
    by_text = _distinct_texts(task, unlabeled, with_learnt_columns(columns, teaching.model.config))
    texts = list(by_text.values())
    random.Random(seed).shuffle(texts)

    options = {
        "teacher": teacher,
        "student": student,
        "unlabeled": describe(unlabeled),
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": recorded_settings(set, setup.rules),
    }
    inputs = [*source_files(unlabeled), *model_files(teacher), *model_files(source.path)]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents({"teacher": teacher, "student": source.path})
        folder.contents["unlabeled"] = partial(fingerprint, list(by_text))
        if not folder.is_finished():
            examples = _label_by_teacher(task, teaching, texts, budget)
            n_held_out = max(min(int(_HELD_OUT_SHARE * len(examples)), _MOST_HELD_OUT), 1)
            name = f"{describe(unlabeled)}, model-labelled by {public_name(str(teacher))}"
            labelled = LabelledData(task, name, examples[n_held_out:], has_few_labels=len(examples) < FEW_LABELS)
            raw = None
            if source.is_new:
                raw = RawText(NamedData(texts[n_held_out:], describe(unlabeled)), iter)  # type: ignore[arg-type]
            request = Request(source, setup, overrides, labelled, raw)
            stages = planner.plan(request)
            check_plan(request, stages)

            ancestry = ancestry_of(source)
            outcome = run_plan(Run(folder, budget), request, stages)
            outcome.trained.model.config.input_columns = getattr(teaching.model.config, "input_columns", None)
            scores = _agreement(outcome.trained, examples[:n_held_out], labelled.examples)
            save(folder, outcome.trained, card_facts(request, outcome, ancestry, scores), outcome.report)
    destination.upload(folder.path)
    return folder.path


def _distinct_texts(task: Task, source: Source, columns: Columns) -> dict[tuple[str, ...], Example]:
    """Return the inputs of the source's examples that are not empty, by their texts."""
    by_text: dict[tuple[str, ...], Example] = {}
    for example in task.raw_inputs(source, columns):
        texts = tuple(texts_of(example))
        if "".join(texts).strip():
            by_text[texts] = {name: example[name] for name in ("text", "text_pair", "tokens") if name in example}
    if len(by_text) < _FEWEST_TEXTS:
        raise InputError(
            f"{describe(source)} has {len(by_text)} different text(s). Distillation needs at least several hundred."
        )
    return by_text


def _as_example(task: Classification | Tagging, logits: Tensor, result: Example) -> Example:
    """Return the teacher's result as an example to train on: with its tags, or with all its probabilities."""
    if isinstance(task, Tagging):
        return {"tokens": result["tokens"], "tags": [tag or "" for tag in result["tags"]]}
    probabilities = task.probabilities(logits).tolist()
    return result | {"probabilities": dict(zip(task.labels, probabilities, strict=True))}


def _label_by_teacher(
    task: Classification | Tagging, teacher: Trained, texts: list[Example], budget: Budget
) -> list[Example]:
    """Return as many of the texts as the teacher has time for, with its answers."""
    examples: list[Example] = []
    for _, _, logits, result in task.run(teacher.model, encoder_for(*teacher), texts):
        examples.append(_as_example(task, logits, result))
        looks_at_clock = len(examples) % _TEXTS_BETWEEN_LOOKS_AT_CLOCK == 0
        if looks_at_clock and budget.seconds_spent > _TEACHERS_TIME_SHARE * budget.seconds:
            logger.warning(f"There was time for the teacher to label {len(examples):,} of {len(texts):,} texts.")
            break
    return examples


def _agreement(student: Trained, held_out: list[Example], trained_on: list[Example]) -> Scores:
    """Return how far the student agrees with the teacher on the held-out texts that have no copy in training."""
    is_copy = shares_group(held_out, trained_on)
    examples = [example for example, copied in zip(held_out, is_copy, strict=True) if not copied]
    if not examples:
        return {}
    task = require_task("the student", student.model.config)
    metric, items = task.items(examples)
    predicted = [result[task.label_key] for result in task.predict(*student, examples)]
    expected = [example[task.label_key] for example in examples]
    if isinstance(task, Tagging):
        agreement = bootstrap.score(bootstrap.item_counts(predicted, expected, items))
        finding = f"Against the teacher's tags, the student's {metric} is {agreement:.1%} on"
    else:
        agreement = fmean(items(ours) == items(theirs) for ours, theirs in zip(predicted, expected, strict=True))
        finding = f"The student agrees with the teacher on {agreement:.1%} of"
    logger.info(f"{finding} {len(examples):,} held-out texts.")
    return {f"{len(examples):,} held-out texts, against the teacher's labels": {"agreement": agreement}}
