"""`distill`: a classifier or a tagger and raw text in, a small model that gives its answers out."""

import logging
import math
import os
import random
from collections.abc import Mapping
from dataclasses import replace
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
from ..models import QUICKEST
from ..models.registry import find_start
from ..runs.budget import Budget
from ..runs.folder import RunFolder
from ..runs.run import Run
from ..tasks.base import encoder_for
from ..tasks.classification import Classification
from ..tasks.lookup import named_task, require_task
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FEW_LABELS
from ..training.request import Request, Start, Trained
from ..training.settings import Overrides
from .inputs import with_learnt_columns
from .planning import check_plan, model_contents, recorded_settings, run_plan, save
from .publishing import take_destination

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 500
_TEACHERS_TIME = 0.5


@checked
def distill(
    teacher: ModelName,
    unlabeled: Source,
    out: str | os.PathLike[str],
    *,
    student: ModelName = QUICKEST,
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
    budget, start, (model, tokenizer) = Budget(minutes), find_start(student), load_model(teacher, device)
    task = require_task(teacher, model.config)
    if not isinstance(task, Classification | Tagging) or not task.label_key:
        raise InputError(f"distill takes a classifier or a tagger, and {teacher} is for {task.name}.")
    named_task(task.name, start.method.tasks, start.name)
    if start.method.takes_encoder or not start.method.paper:
        raise InputError(f"The student must be one of this package's models, such as {QUICKEST}, and not {student}.")
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, start.config_class))
    request = Request(start, overrides, size, seed, device, task=task)
    columns = with_learnt_columns(
        Columns(text_column, None, pair_column, header, encoding, sheet, separator, skip_rows, documents), model.config
    )
    given = (row for row in task.raw_inputs(unlabeled, columns) if "".join(texts_of(row)).strip())
    rows: dict[tuple[str, ...], Example] = {
        tuple(texts_of(row)): {name: row[name] for name in ("text", "text_pair", "tokens") if name in row}
        for row in given
    }
    if len(texts := list(rows.values())) < 10:
        raise InputError(
            f"{describe(unlabeled)} has {len(texts)} different text(s). Distillation needs at least several hundred."
        )
    random.Random(seed).shuffle(texts)

    options: dict[str, Any] = {"teacher": teacher, "student": student, "unlabeled": describe(unlabeled)}
    options |= {"size": size, "seed": seed, "minutes": minutes, "set": recorded_settings(set, out)}
    inputs = [*source_files(unlabeled), *model_files(teacher), *model_files(start.path)]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents({"teacher": teacher, "student": start.path})
        folder.contents["unlabeled"] = lambda: fingerprint(list(rows))
        if not folder.is_finished():
            examples: list[Example] = []
            for _, _, logits, result in task.run(model, encoder_for(model, tokenizer), texts):
                examples.append(_taught(task, logits, result))
                if len(examples) % 1024 == 0 and budget.seconds_spent > 60 * _TEACHERS_TIME * (minutes or math.inf):
                    logger.warning(
                        f"There was time for the teacher to label {len(examples):,} of {len(texts):,} texts."
                    )
                    break
            held = max(min(int(_HELD_OUT_SHARE * len(examples)), _MOST_HELD_OUT), 1)
            author = Start(str(teacher), start.method, model.config).public_name
            name = f"{describe(unlabeled)}, model-labelled by {author}"
            raw = RawText(NamedData(texts[held:], describe(unlabeled)), iter) if start.is_new else None  # type: ignore[arg-type]
            request = replace(
                request, source=name, raw=raw, examples=examples[held:], has_few_labels=len(examples) < FEW_LABELS
            )
            check_plan(request, stages := start.method.plan(request))
            run = Run(folder, budget)
            trained = run_plan(run, request, stages)
            trained.model.config.input_columns = getattr(model.config, "input_columns", None)
            is_copy = shares_group(examples[:held], examples[held:])
            unseen = [example for example, copied in zip(examples, is_copy, strict=False) if not copied]
            if unseen:
                _score_agreement(run, trained, unseen)
            save(run, trained)
    destination.upload(folder.path)
    return folder.path


def _taught(task: Classification | Tagging, logits: Tensor, result: Example) -> Example:
    if isinstance(task, Tagging):
        return {"tokens": result["tokens"], "tags": [tag or "" for tag in result["tags"]]}
    return result | {"probabilities": dict(zip(task.labels, task.probabilities(logits).tolist(), strict=True))}


def _score_agreement(run: Run, trained: Trained, examples: list[Example]) -> None:
    task = require_task("the student", trained.model.config)
    labels, (metric, items) = (
        [result[task.label_key] for result in task.predict(*trained, examples)],
        task.items(examples),
    )
    if isinstance(task, Tagging):
        agreement = bootstrap.score(bootstrap.item_counts(labels, (one["tags"] for one in examples), items))
        found = f"Against the teacher's tags, the student's {metric} is {agreement:.1%} on"
    else:
        agreement = fmean(
            items(label) == items(one[task.label_key]) for label, one in zip(labels, examples, strict=True)
        )
        found = f"The student agrees with the teacher on {agreement:.1%} of"
    run.facts.scores[f"{len(examples):,} held-out texts, against the teacher's labels"] = {"agreement": agreement}
    logger.info(f"{found} {len(examples):,} held-out texts.")
