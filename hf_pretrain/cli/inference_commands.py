"""The commands that use a trained model. Each one's parameters are its options, which `locals()` passes on by name."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .._text import visible
from . import options
from .calling import as_locations, call, quieten_transformers, with_helpers
from .printing import neighbours_text, print_results, readable_json, scores_text
from .typos import check_for_typos

_READING_OPTIONS = ("header", "encoding", "sheet", "separator", "skip_rows", "documents", "unlabeled_value")


def evaluate(
    model: options.Model,
    data: options.Data,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    unlabeled_value: options.UnlabeledValue = None,
    label_column: options.LabelColumn = None,
    report: Annotated[bool, Option("--report", help="Add scores by class and by threshold, and confusions.")] = False,
    device: options.Device = None,
    quantize: options.Quantize = None,
    json: options.Json = False,
) -> None:
    """Score a task's model, a language model or word vectors."""
    scores = call("evaluate", locals())
    print_results(scores, json, scores_text)


def predict(
    model: options.Model,
    data: options.Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help=".jsonl, .csv, .tsv, .xlsx, .conll or .conllu; by default standard output."),
    ] = None,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    unlabeled_value: options.UnlabeledValue = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Add the N likeliest labels.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Leave out a label or an entity whose probability is below P.")
    ] = None,
    least_sure: Annotated[
        int | None, Option(metavar="N", help="Return only the N least confident rows, for labelling by hand.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add the words that decided the label.")] = False,
    device: options.Device = None,
    quantize: options.Quantize = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Label, tag, parse or translate texts."""
    given = dict(locals())
    with with_helpers() as leads:
        if leads and out is None:
            _print_predictions(given)
        elif leads:
            call("predict", given)


def _print_predictions(given: dict[str, Any]) -> None:
    """Write results to standard output from the stream behind `predict`, which would hold them all in a list."""
    check_for_typos("predict", given)
    from ..data.records import Columns
    from ..data.writing import json_lines
    from ..models import registry  # noqa: F401 (registers the methods)
    from ..workflows.prediction import View, stream_predictions

    quieten_transformers()
    reading = {name: given[name] for name in _READING_OPTIONS}
    columns = Columns(text=given["text_column"], pair=given["pair_column"], **reading)
    view = View(given["top_k"], given["threshold"], given["least_sure"], given["explain"])
    results = stream_predictions(given["model"], given["data"], columns, view, given["device"], given["quantize"])
    sys.stdout.writelines(json_lines(results))


def review(
    model: options.Model,
    data: Annotated[list[str], Option(metavar="SOURCE...", help="The sheet, and any files of earlier rounds.")],
    out: Annotated[Path, Option(metavar="FILE", help=".xlsx, .csv, .tsv or .jsonl; for a tagger .jsonl or .json.")],
    count: Annotated[int, Option(metavar="N", help="The number of rows.")] = 50,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    unlabeled_value: options.UnlabeledValue = None,
    label_column: options.LabelColumn = None,
    seed: Annotated[int, Option(help="The random seed for the rows that are drawn at random.")] = 0,
    device: options.Device = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Write the rows that are most worth labelling or checking."""
    call("review", locals(), data=as_locations(data))


def embed(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help=".npy or .jsonl for a vector per text; .hdf5 for one per word.")],
    layers: Annotated[
        str, Option(metavar="top|average|all", help="The top layer, the mean of the layers, or all of them.")
    ] = "top",
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    device: options.Device = None,
    quantize: options.Quantize = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Write embeddings of texts or of their words."""
    given = dict(locals())
    with with_helpers() as leads:
        if leads:
            call("embed", given)


def nearest(
    model: options.Model,
    words: Annotated[list[str] | None, Argument(metavar="WORD...", help="The words to find neighbours of.")] = None,
    count: options.Count = 10,
    together: Annotated[bool, Option("--together", help="Give one list, for the sum of the words.")] = False,
    subtract: Annotated[list[str] | None, Option(metavar="WORD...", help="Subtract these words from that sum.")] = None,
    vector: Annotated[str | None, Option(metavar="X,Y,...", help="Query by this vector instead of by words.")] = None,
    json: options.Json = False,
) -> None:
    """List the words whose vectors are nearest."""
    results = call("nearest", locals(), vector=options.numbers("--vector", vector))
    print_results(results, json, neighbours_text)


def analogy(model: options.Model, a: str, b: str, c: str, count: options.Count = 5, json: options.Json = False) -> None:
    """Answer: A is to B as C is to what?"""
    results = call("analogy", locals())
    if json:
        print(readable_json(results))
    else:
        print(neighbours_text({f"{a} is to {b} as {c} is to": results}))


def generate(
    model: options.Model,
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The start of the text.")],
    max_new_tokens: Annotated[int, Option(metavar="N", help="The maximum number of tokens to generate.")] = 50,
    temperature: Annotated[float, Option(help="Lower is more predictable; 0 takes the likeliest token.")] = 0.8,
    top_k: Annotated[int, Option(metavar="N", help="Sample among this many likeliest tokens.")] = 50,
    seed: Annotated[int, Option(help="The random seed for sampling.")] = 0,
    device: options.Device = None,
    quantize: options.Quantize = None,
) -> None:
    """Continue a text with a language model."""
    text = call("generate", locals())
    print(visible(text))


def plot(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE", help=".png, .pdf or .svg.")],
    words: Annotated[
        list[str] | None, Option(metavar="WORD...", help="Draw a t-SNE map of these words and their neighbours.")
    ] = None,
    count: options.Count = 6,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Draw the losses and learning rates, or a map of words."""
    call("plot", locals())
