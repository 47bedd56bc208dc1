"""The `hf-pretrain` command. Each subcommand calls the function of the same name, and nothing heavy loads before."""

import ctypes
import gc
import io
import logging
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import hf_pretrain

from .._progress import is_first_process
from .._signals import exiting_on_sigterm
from .._text import visible
from ..errors import InputError
from ..models import QUICKEST
from ..tasks import TASK_MODULES
from . import options as o
from .printing import (
    MessageHandler,
    comparison_text,
    demo_text,
    neighbours_text,
    readable_json,
    recipe_text,
    scores_text,
)

_TASKS = [name.replace("_", "-") for name in TASK_MODULES if name != "multi_task"]
# Under a launcher every process runs these, and only the main one the others.
_OBJECTS_IN_A_BATCH = 50_000  # A collection within a batch of rows would walk through them, and free nothing.
_SHARED_COMMANDS = ("pretrain", "train", "run")

app = Typer(
    help="Pre-train on raw text, fine-tune on a few labels, and share the result.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _call(name: str, options: dict[str, Any], **changes: Any) -> Any:
    arguments = {key: value for key, value in (options | changes).items() if key != "json"}
    if "set" in arguments:
        arguments["set"] = o.pairs("--set", arguments["set"])
    function = getattr(hf_pretrain, name)
    _quieten_transformers()
    gc.freeze()  # Or every full collection would walk through all that torch and transformers have defined.
    if name == "predict":
        gc.set_threshold(_OBJECTS_IN_A_BATCH)
    result = function(**arguments)
    if isinstance(result, Path) and is_first_process() and not arguments.get("dry_run"):
        print(f"Saved {visible(str(result))}", file=sys.stderr)
    return result


def _quieten_transformers() -> None:
    """Its bars for reading and writing one small file are noise; downloads keep theirs."""
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    if not are_progress_bars_disabled():
        disable_progress_bar()
        enable_progress_bars()


def _paths(sources: list[str] | None) -> Any:
    """Marks each value as a location, so that a misspelt one cannot be taken for a text."""
    return None if sources is None else [_Location(source) for source in sources]


class _Location(os.PathLike[str]):
    def __init__(self, location: str) -> None:
        self._location = location

    def __fspath__(self) -> str:
        return self._location

    __str__ = __fspath__


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the word vectors and the classifier.")] = Path(
        "runs/demo"
    ),
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Show what raw text adds to a classifier with 100 labels. It needs no network."""
    result = _call("demo", locals())
    print(readable_json(result) if json else demo_text(result))


@app.command()
def pretrain(
    model: o.Start,
    text: Annotated[list[str], Option(metavar="SOURCE...", help=o.SOURCE)],
    out: o.OutFolder,
    validation: Annotated[str | None, Option(metavar="SOURCE", help="Text to report perplexity on.")] = None,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    size: o.Size = "small",
    seed: o.Seed = 0,
    vectors: o.Vectors = None,
    minutes: o.Minutes = None,
    set: o.Set = None,
    device: o.Device = None,
    dry_run: o.DryRun = False,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    push_to_hub: o.PushToHub = None,
) -> None:
    """Pre-train a new model, or continue a saved one, on raw text."""
    _call("pretrain", locals(), text=_paths(text))


@app.command()
def train(
    model: o.Start,
    train: Annotated[
        list[str], Option(metavar="SOURCE...", help=f"{o.SOURCE} Parallel text is SOURCE_FILE,TARGET_FILE.")
    ],
    out: o.OutFolder,
    task: Annotated[
        str, Option("--task", metavar="TASK", help=f"{', '.join(_TASKS)}; or with cvt several, as in tagging,parsing.")
    ] = "classification",
    validation: Annotated[
        list[str] | None,
        Option(metavar="SOURCE...|FRACTION", help="Data to score on, or a fraction of --train to hold out, like 0.1."),
    ] = None,
    unlabeled: o.Unlabeled = None,
    self_train: Annotated[bool, Option("--self-train", help="Self-train on pseudo-labels for the raw text.")] = False,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    unlabeled_value: o.UnlabeledValue = None,
    group_column: o.GroupColumn = None,
    label_column: o.LabelColumn = None,
    labels: Annotated[
        int | None, Option(metavar="N", help="Train on a seeded, stratified sample of this many examples.")
    ] = None,
    encoder: o.Encoder = None,
    size: o.Size = "small",
    seed: o.Seed = 0,
    vectors: o.Vectors = None,
    minutes: o.Minutes = None,
    set: o.Set = None,
    device: o.Device = None,
    dry_run: o.DryRun = False,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    push_to_hub: o.PushToHub = None,
) -> None:
    """Train a model for a task on labelled examples."""
    _call("train", locals(), train=_paths(train), unlabeled=_paths(unlabeled), validation=_share_or_sources(validation))


def _share_or_sources(values: list[str] | None) -> Any:
    return float(values[0]) if values and re.fullmatch(r"0?\.\d+", " ".join(values)) else _paths(values)


@app.command()
def distill(
    teacher: Annotated[str, Argument(metavar="TEACHER", help="A classifier's or a tagger's folder or Hub id.")],
    unlabeled: Annotated[list[str], Option(metavar="SOURCE...", help="Raw text for the teacher to label.")],
    out: o.OutFolder,
    student: Annotated[str, Option(metavar="METHOD|MODEL", help="The student: a method or a saved model.")] = QUICKEST,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    size: o.Size = "small",
    seed: o.Seed = 0,
    minutes: o.Minutes = None,
    set: o.Set = None,
    device: o.Device = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    push_to_hub: o.PushToHub = None,
) -> None:
    """Distil a classifier or tagger into a small, fast student."""
    _call("distill", locals(), unlabeled=_paths(unlabeled))


@app.command()
def evaluate(
    model: o.Model,
    data: o.Data,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    unlabeled_value: o.UnlabeledValue = None,
    label_column: o.LabelColumn = None,
    report: Annotated[bool, Option("--report", help="Add each class's metrics and the confusion matrix.")] = False,
    device: o.Device = None,
    quantize: o.Quantize = None,
    json: o.Json = False,
) -> None:
    """Score a task's model, a language model or word vectors."""
    scores = _call("evaluate", locals())
    print(readable_json(scores) if json else scores_text(scores))


@app.command()
def predict(
    model: o.Model,
    data: o.Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help=".jsonl, .csv, .tsv, .xlsx, .conll or .conllu; by default standard output."),
    ] = None,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    unlabeled_value: o.UnlabeledValue = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Add the N likeliest labels.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Leave the label blank if its probability is below P.")
    ] = None,
    least_sure: Annotated[
        int | None, Option(metavar="N", help="Return only the N least confident rows, for labelling by hand.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add the words that decided the label.")] = False,
    device: o.Device = None,
    quantize: o.Quantize = None,
    overwrite: o.OverwriteFile = False,
) -> None:
    """Label, tag, parse or translate texts."""
    if out is not None:
        _call("predict", locals())
        return
    from ..data.records import Columns
    from ..data.writing import json_lines
    from ..models import registry  # noqa: F401 (registers the methods)
    from ..workflows.prediction import View, stream_predictions

    _quieten_transformers()
    columns = Columns(
        text_column, None, pair_column, header, encoding, sheet, separator, skip_rows, documents, unlabeled_value
    )
    view = View(top_k, threshold, least_sure, explain)
    sys.stdout.writelines(json_lines(stream_predictions(model, data, columns, view, device, quantize)))


@app.command()
def embed(
    model: o.Model,
    data: o.Data,
    out: Annotated[Path, Option(metavar="FILE", help=".npy or .jsonl for a vector per text; .hdf5 for one per word.")],
    layers: Annotated[
        str, Option(metavar="top|average|all", help="The top layer, the mean of the layers, or all of them.")
    ] = "top",
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    device: o.Device = None,
    quantize: o.Quantize = None,
    overwrite: o.OverwriteFile = False,
) -> None:
    """Write embeddings of texts or of their words."""
    _call("embed", locals())


@app.command()
def nearest(
    model: o.Model,
    words: Annotated[list[str] | None, Argument(metavar="WORD...", help="The words to find neighbours of.")] = None,
    count: o.Count = 10,
    together: Annotated[bool, Option("--together", help="Give one list, for the sum of the words.")] = False,
    subtract: Annotated[list[str] | None, Option(metavar="WORD...", help="Subtract these words from that sum.")] = None,
    vector: Annotated[str | None, Option(metavar="X,Y,...", help="Query by this vector instead of by words.")] = None,
    json: o.Json = False,
) -> None:
    """List the words whose vectors are nearest."""
    results = _call("nearest", locals(), vector=None if vector is None else o.numbers("--vector", vector))
    print(readable_json(results) if json else neighbours_text(results))


@app.command()
def analogy(model: o.Model, a: str, b: str, c: str, count: o.Count = 5, json: o.Json = False) -> None:
    """Answer: A is to B as C is to what?"""
    results = _call("analogy", locals())
    print(readable_json(results) if json else neighbours_text({f"{a} is to {b} as {c} is to": results}))


@app.command()
def generate(
    model: o.Model,
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The start of the text.")],
    max_new_tokens: Annotated[int, Option(metavar="N", help="The maximum number of tokens to generate.")] = 50,
    temperature: Annotated[float, Option(help="Lower is more predictable; 0 takes the likeliest token.")] = 0.8,
    top_k: Annotated[int, Option(metavar="N", help="Sample among this many likeliest tokens.")] = 50,
    seed: Annotated[int, Option(help="The random seed for sampling.")] = 0,
    device: o.Device = None,
    quantize: o.Quantize = None,
) -> None:
    """Continue a text with a language model."""
    print(visible(_call("generate", locals())))


@app.command()
def plot(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help=".png, .pdf or .svg.")],
    words: Annotated[
        list[str] | None, Option(metavar="WORD...", help="Draw a t-SNE map of these words and their neighbours.")
    ] = None,
    count: o.Count = 6,
    overwrite: o.OverwriteFile = False,
) -> None:
    """Draw the losses and learning rates, or a map of words."""
    _call("plot", locals())


@app.command()
def convert(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...",
            help="Word vectors, ELMo's or fastai's two files, two ULMFiT classifiers, or a GPT folder or Hub id.",
        ),
    ],
    out: o.OutFolder,
    warm_start: Annotated[
        str | None, Option(metavar="SOURCE", help="ELMo: start each sentence from the state after this text.")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Make a model from word2vec, GloVe, fastText, ELMo, fastai or GPT files."""
    _call("convert", locals())


@app.command()
def export(
    model: o.Model,
    format: Annotated[str, Option(metavar="FORMAT", help="onnx, word2vec-text, word2vec-binary or elmo-hdf5.")],
    out: Annotated[
        Path, Option(metavar="PATH", help="A folder for onnx; otherwise a file, gzipped if it ends in .gz.")
    ],
    quantize: o.Quantize = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a model for other tools, or to run without torch."""
    _call("export", locals())


@app.command()
def compare(
    train: o.Data,
    test: Annotated[
        str, Option(metavar="SOURCE", help="Labelled data to score on. It is never used to choose the model.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for best/, results.json and report.html.")],
    task: Annotated[str, Option(metavar="classification|multi-label|tagging", help="The task.")] = "classification",
    unlabeled: o.Unlabeled = None,
    validation: Annotated[
        str | None, Option(metavar="SOURCE", help="Data for choosing the best model. The default is part of --train.")
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Methods, folders or Hub ids. The default is all methods.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="N,N", help="Numbers of labels, for learning curves.")] = None,
    minutes: Annotated[float, Option(help="The time budget for the whole run.")] = 30.0,
    encoder: o.Encoder = None,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    skip_rows: o.SkipRows = 0,
    documents: o.Documents = False,
    unlabeled_value: o.UnlabeledValue = None,
    group_column: o.GroupColumn = None,
    label_column: o.LabelColumn = None,
    size: o.Size = "small",
    seed: o.Seed = 0,
    device: o.Device = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Compare the pre-training methods on your data."""
    results = _call("compare", locals(), unlabeled=_paths(unlabeled))
    print(readable_json(results) if json else comparison_text(results))


@app.command()
def run(
    recipe: Annotated[Path, Argument(metavar="RECIPE.yaml")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the results. The default is runs/RECIPE.")
    ] = None,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=SOURCE", help="Use this in place of the recipe's data. Repeatable.")
    ] = None,
    set: Annotated[
        list[str] | None, Option(metavar="[STEP/]KEY=VALUE", help="A hyperparameter for every step, or for one step.")
    ] = None,
    device: o.Device = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Run an experiment from a YAML recipe."""
    results = _call("run", locals(), data=o.pairs("--data", data))
    if is_first_process():
        print(readable_json(results) if json else recipe_text(results))


@app.command()
def push(
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="The repository, as owner/name.")],
    private: Annotated[bool, Option("--private", help="Make the repository private, and refuse a public one.")] = False,
    revision: Annotated[str | None, Option(metavar="BRANCH", help="Upload to this branch.")] = None,
) -> None:
    """Upload a model with its code and its card to the Hub."""
    print(_call("push", locals()))


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and every training step then faults them in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 1 << 29)
        mallopt(mmap_threshold, 1 << 25)


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        sys.stdout = None  # Or Python would try again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise


def main() -> None:
    logger = logging.getLogger("hf_pretrain")
    logger.handlers, logger.propagate = [MessageHandler()], False
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    if not set(sys.argv[1:2]) & set(_SHARED_COMMANDS):
        if not is_first_process():
            return
        for name in ("WORLD_SIZE", "LOCAL_RANK"):  # Or accelerate would wait for the others.
            os.environ.pop(name, None)
    warnings.showwarning = lambda message, *where: logger.warning(message)
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        with exiting_on_sigterm():
            try:
                app(o.repeat_options(sys.argv[1:]), prog_name="hf-pretrain")
            finally:
                _flush_output()
    except InputError as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno is None:
            raise
        fix = "Check the path, its permissions and the free space."
        if "hf-pretrain-" in str(error.filename) or "temporary directory" in str(error):
            fix = "Make room in the temporary folder, or set TMPDIR to another."
        print(f"Error: {visible(str(error))}. {fix}", file=sys.stderr)
        sys.exit(2)
