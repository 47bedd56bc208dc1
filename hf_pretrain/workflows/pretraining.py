"""`pretrain`: raw text in, a pre-trained model out."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from .._arguments import checked
from ..data.examples import Example, read_inputs
from ..data.fingerprints import RawText, fingerprint
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, describe, source_files
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import NOT_HELD_OUT
from ..hub.loading import ModelName, model_files
from ..runs.budget import Budget
from ..runs.folder import RunFolder, rules_for
from ..runs.run import Run
from ..training.fine_tuning import all_texts
from ..training.overrides import Overrides
from ..training.pretraining import Pretraining
from ..training.request import LabelledData, Outcome, Request, Setup
from .card_facts import Scores, ancestry_of, card_facts
from .dry_run import print_plan
from .inputs import recorded_columns
from .overlap import Overlap
from .planners import find_planner
from .planning import check_plan, model_contents, recorded_settings, run_plan, save
from .publishing import take_destination

logger = logging.getLogger(__name__)


@checked
def pretrain(
    model: ModelName,
    text: Source,
    out: str | os.PathLike[str],
    *,
    validation: Source | None = None,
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
    """Pre-train a new model on raw text, or continue a saved one. Returns `out`.

    Args:
        model: The name of a method, such as `word2vec`, or the folder or Hub id of a model to continue.
        text: A data source, a list of sources, or the texts themselves. It is read once, so a generator will do.
        out: The folder to save the model in.
        validation: Text on which to report a language model's perplexity.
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
        vectors: A model whose embedding matrix initialises this model's.
        minutes: Plan the schedule to take this long.
        set: Hyperparameters by name: any field of the config or of `TrainingArguments`, or a key in docs/commands.md.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        callbacks: Callbacks for the pre-training stage's `Trainer`.
        dry_run: Print the data as it was read, the stages and their hyperparameters, and write nothing.
        resume: Continue from the last complete checkpoint in `out`.
        overwrite: Replace what `out` already holds, once the new result is complete.
        push_to_hub: A repository, `owner/name`, to upload the finished model to.

    Examples:
        ```python
        hf_pretrain.pretrain("word2vec", "raw.txt", "my-vectors", set={"window": 5})
        ```
    """
    budget = Budget(minutes)
    planner = find_planner(model)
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
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, planner.source.config_class))
    if overrides.pretraining:
        raise InputError("The prefix `pretrain.` is for `train`, which has other stages too. Leave it out here.")
    setup = Setup(size, seed, device, rules=rules_for(out, resume))

    overlap = Overlap()
    raw = RawText(text, overlap.watching(partial(read_inputs, columns=columns, split="train")))
    held_out: list[Example] = []
    if validation is not None:
        held_out = list(read_inputs(validation, columns, split="validation"))
    overlap.look_for(held_out)

    source = planner.source
    if vectors is not None:
        source = source.with_vectors(WordVectors.from_pretrained(vectors))
    request = Request(source, setup, overrides, LabelledData(held_out=held_out), raw, callbacks)
    stage = planner.plan_pretraining(request)
    if held_out and not stage.has_perplexity:
        raise InputError(
            f"{stage.method.name} has no perplexity. Leave out --validation, and use `evaluate` afterwards."
        )
    check_plan(request, [stage])
    if dry_run:
        print_plan(request, [stage])
        return Path(out)

    options = {
        "model": model,
        "text": raw.name,
        "vectors": vectors,
        "text_column": recorded_columns(text_column),
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": recorded_settings(set, setup.rules),
    }
    inputs = [*source_files(text, validation), *model_files(source.path), *model_files(vectors)]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents({"model": source.path, "vectors": vectors})
        folder.contents |= {"text": raw.fingerprint, "validation": partial(fingerprint, held_out)}
        if not folder.is_finished():
            ancestry = ancestry_of(source)
            outcome = run_plan(Run(folder, budget), request, [stage])
            scores: Scores = {}
            if validation is not None:
                scores = _perplexity(stage, outcome, held_out, describe(validation), overlap)
            if not scores:
                scores = _last_loss(stage, outcome)
            save(folder, outcome.trained, card_facts(request, outcome, ancestry, scores), outcome.report)
    destination.upload(folder.path)
    return folder.path


def _perplexity(stage: Pretraining, outcome: Outcome, held_out: list[Example], name: str, overlap: Overlap) -> Scores:
    """Return the perplexity of the held-out text, or no score if that has no token."""
    corpus = stage.corpus_of(all_texts(held_out), outcome.trained.tokenizer)
    if not corpus.tokens:
        return {}
    if overlap.n_seen > len(held_out) / 2:
        name += f" {NOT_HELD_OUT}"
    perplexity = stage.perplexity(*outcome.trained, corpus)
    logger.info(f"Validation perplexity: {perplexity:.1f}")
    return {name: {"perplexity": perplexity}}


def _last_loss(stage: Pretraining, outcome: Outcome) -> Scores:
    """Return the last training loss, or no score if none was logged."""
    result = outcome.report.results.get(stage.name)
    if result is None or not result.losses:
        return {}
    name = "the training text"
    if getattr(outcome.trained.model.config, "softmax_samples", 0):
        name += ", by the sampled softmax"
    _, loss = result.losses[-1]
    return {f"{name} {NOT_HELD_OUT}": {"loss": loss}}
