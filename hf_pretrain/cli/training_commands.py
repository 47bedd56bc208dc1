"""The commands that train models. Each one's parameters are its options, which `locals()` passes on by name."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._progress import is_first_process
from . import options
from .calling import Location, as_locations, call, with_helpers
from .printing import comparison_text, demo_text, print_results, recipe_text

_DEMO_FOLDER = Path("runs/demo")


def demo(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the word vectors and the classifier.")
    ] = _DEMO_FOLDER,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Show what raw text adds to a classifier with 100 labels. It needs no network."""
    result = call("demo", locals())
    print_results(result, json, demo_text)


def pretrain(
    model: options.Start,
    text: Annotated[list[str], Option(metavar="SOURCE...", help=options.SOURCE)],
    out: options.OutFolder,
    validation: Annotated[str | None, Option(metavar="SOURCE", help="Text to report perplexity on.")] = None,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    size: options.Size = "small",
    seed: options.Seed = 0,
    vectors: options.Vectors = None,
    minutes: options.Minutes = None,
    set: options.Set = None,
    device: options.Device = None,
    dry_run: options.DryRun = False,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    push_to_hub: options.PushToHub = None,
) -> None:
    """Pre-train a new model, or continue a saved one, on raw text."""
    call("pretrain", locals(), text=as_locations(text))


def train(
    model: options.Start,
    train: Annotated[
        list[str], Option(metavar="SOURCE...", help=f"{options.SOURCE} Parallel text is SOURCE_FILE,TARGET_FILE.")
    ],
    out: options.OutFolder,
    task: Annotated[
        str,
        Option(
            "--task", metavar="TASK", help=f"{', '.join(options.TASKS)}; or with cvt several, as in tagging,parsing."
        ),
    ] = "classification",
    validation: Annotated[
        list[str] | None,
        Option(metavar="SOURCE...|FRACTION", help="Data to score on, or a fraction of --train to hold out, like 0.1."),
    ] = None,
    unlabeled: options.Unlabeled = None,
    self_train: Annotated[bool, Option("--self-train", help="Self-train on pseudo-labels for the raw text.")] = False,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    unlabeled_value: options.UnlabeledValue = None,
    group_column: options.GroupColumn = None,
    label_column: options.LabelColumn = None,
    labels: Annotated[
        int | None, Option(metavar="N", help="Train on a seeded, stratified sample of this many examples.")
    ] = None,
    encoder: options.Encoder = None,
    classes: Annotated[
        str | None,
        Option(metavar="A,B,C|FILE", help="The classes' names, in a file with any descriptions. auto needs no labels."),
    ] = None,
    target_precision: Annotated[
        float | None, Option(metavar="P", help="For auto: save the threshold at which this share of answers is right.")
    ] = None,
    size: options.Size = "small",
    seed: options.Seed = 0,
    vectors: options.Vectors = None,
    minutes: options.Minutes = None,
    set: options.Set = None,
    device: options.Device = None,
    dry_run: options.DryRun = False,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    push_to_hub: options.PushToHub = None,
) -> None:
    """Train a model for a task on labelled examples."""
    given = dict(locals())
    # Any other training runs in every process, on Accelerate.
    with with_helpers() if model == "auto" else nullcontext(True) as leads:
        if leads:
            call(
                "train",
                given,
                train=as_locations(train),
                unlabeled=as_locations(unlabeled),
                validation=_share_or_sources(validation),
            )


def _share_or_sources(values: list[str] | None) -> float | list[Location] | None:
    """Return `--validation` as a share if it is one number such as 0.1, and otherwise as sources."""
    if values and re.fullmatch(r"0?\.\d+", " ".join(values)):
        return float(values[0])
    return as_locations(values)


def distill(
    teacher: Annotated[str, Argument(metavar="TEACHER", help="A classifier's or a tagger's folder or Hub id.")],
    unlabeled: Annotated[list[str], Option(metavar="SOURCE...", help="Raw text for the teacher to label.")],
    out: options.OutFolder,
    student: Annotated[
        str, Option(metavar="METHOD|MODEL", help="The student: a method or a saved model.")
    ] = "word2vec",
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    size: options.Size = "small",
    seed: options.Seed = 0,
    minutes: options.Minutes = None,
    set: options.Set = None,
    device: options.Device = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    push_to_hub: options.PushToHub = None,
) -> None:
    """Distil a classifier or tagger into a small, fast student."""
    call("distill", locals(), unlabeled=as_locations(unlabeled))


def compare(
    train: options.Data,
    test: Annotated[
        str, Option(metavar="SOURCE", help="Labelled data to score on. It is never used to choose the model.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for best/, results.json and report.html.")],
    task: Annotated[str, Option(metavar="classification|multi-label|tagging", help="The task.")] = "classification",
    unlabeled: options.Unlabeled = None,
    validation: Annotated[
        str | None, Option(metavar="SOURCE", help="Data for choosing the best model. The default is part of --train.")
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Methods, folders or Hub ids. The default is all methods.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="N,N", help="Numbers of labels, for learning curves.")] = None,
    minutes: Annotated[float, Option(help="The time budget for the whole run.")] = 30.0,
    encoder: options.Encoder = None,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    skip_rows: options.SkipRows = 0,
    documents: options.Documents = False,
    unlabeled_value: options.UnlabeledValue = None,
    group_column: options.GroupColumn = None,
    label_column: options.LabelColumn = None,
    size: options.Size = "small",
    seed: options.Seed = 0,
    device: options.Device = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Compare the pre-training methods on your data."""
    results = call("compare", locals(), unlabeled=as_locations(unlabeled))
    print_results(results, json, comparison_text)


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
    device: options.Device = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Run an experiment from a YAML recipe."""
    results = call("run", locals(), data=options.pairs("--data", data))
    if is_first_process():
        print_results(results, json, recipe_text)
