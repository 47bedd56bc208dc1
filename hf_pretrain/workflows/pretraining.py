"""`pretrain`: raw text in, a pre-trained model out."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from .._arguments import checked
from ..data.examples import read_inputs, texts_of
from ..data.fingerprints import RawText, fingerprint
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, describe, source_files
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import NOT_HELD_OUT
from ..hub.loading import ModelName, model_files
from ..models.registry import find_start
from ..runs.budget import Budget
from ..runs.folder import RunFolder
from ..runs.run import Run
from ..training.request import Request
from ..training.settings import Overrides
from .inputs import as_released
from .planning import check_plan, model_contents, print_plan, recorded_settings, run_plan, save
from .provenance import Overlap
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
    budget, start = Budget(minutes), find_start(model)
    columns = Columns(text_column, None, pair_column, header, encoding, sheet, separator, skip_rows, documents)
    destination, overrides = take_destination(push_to_hub, Overrides.parse(set, start.config_class))
    if overrides.pretraining:
        raise InputError("The prefix `pretrain.` is for `train`, which has other stages too. Leave it out here.")
    overlap = Overlap()
    raw = RawText(text, overlap.watching(lambda source: read_inputs(source, columns, split="train")))
    held_out = [] if validation is None else list(read_inputs(validation, columns, split="validation"))
    overlap.look_for(held_out)
    word_vectors = None if vectors is None else WordVectors.from_pretrained(vectors)
    request = Request(start, overrides, size, seed, device, raw, word_vectors, held_out, callbacks)
    stage = start.method.plan_pretraining(request)
    check_plan(request, [stage])
    if dry_run:
        print_plan(request, [stage])
        return Path(out)

    options: dict[str, Any] = {"model": model, "text": raw.name, "vectors": vectors}
    options |= {"text_column": as_released(text_column)}
    options |= {"size": size, "seed": seed, "minutes": minutes, "set": recorded_settings(set, out)}
    inputs = [*source_files(text, validation), *model_files(start.path), *model_files(vectors)]
    with RunFolder(out, options, inputs, resume, overwrite) as folder:
        folder.contents = model_contents({"model": start.path, "vectors": vectors})
        folder.contents |= {"text": raw.fingerprint, "validation": lambda: fingerprint(held_out)}
        if not folder.is_finished():
            run = Run(folder, budget)
            trained = run_plan(run, request, [stage])
            corpus = stage.corpus_of((text for row in held_out for text in texts_of(row)), trained.tokenizer)
            if validation is not None and corpus.tokens:
                where = describe(validation) + (f" {NOT_HELD_OUT}" if overlap.seen > len(held_out) / 2 else "")
                run.facts.scores[where] = {"perplexity": (score := stage.perplexity(*trained, corpus))}
                logger.info(f"Validation perplexity: {score:.1f}")
            elif (result := run.results.get(stage.name)) and result.losses:
                how = ", by the sampled softmax" if getattr(trained.model.config, "softmax_samples", 0) else ""
                run.facts.scores[f"the training text{how} {NOT_HELD_OUT}"] = {"loss": result.losses[-1][1]}
            save(run, trained)
    destination.upload(folder.path)
    return folder.path
