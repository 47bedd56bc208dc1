"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..models import BUILT_IN, OTHER_NAMES
from ..tasks import TASK_MODULES

_SHOWN_CHARACTERS = 40

SIZES = ("tiny", "small", "paper")
# These options have the same few values for every model.
CHOICES = {
    "size": SIZES,
    "layers": ("top", "average", "all"),
    "quantize": ("int8",),
    "format": ("onnx", "word2vec-text", "word2vec-binary", "elmo-hdf5"),
}
# The endings of the files that these commands write.
OUT_ENDINGS = {
    "predict": (".jsonl", ".csv", ".tsv", ".xlsx", ".conll", ".conllu"),
    "embed": (".npy", ".jsonl", ".hdf5", ".h5"),
}
TASKS = [name.replace("_", "-") for name in TASK_MODULES if name != "multi_task"]
SOURCE = "A file, folder, glob or Hub dataset (owner/name[:config][@split]), or - for standard input."
# These take every value up to the next option, as a shell's glob gives them.
MANY_VALUES = ("--text", "--unlabeled", "--train", "--validation", "--words", "--subtract")

Start = Annotated[
    str,
    Argument(metavar="METHOD|MODEL", help=f"A folder, a Hub id, or one of: {', '.join([*OTHER_NAMES, *BUILT_IN])}."),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A folder or a Hub id.")]
Data = Annotated[str, Option(metavar="SOURCE", help=SOURCE)]
Unlabeled = Annotated[list[str] | None, Option(metavar="SOURCE...", help="Unlabelled text to learn from as well.")]
Count = Annotated[int, Option(metavar="N", help="How many neighbours or answers.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to save the model in.")]
TextColumn = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The column of texts or tokens, by name or number. Repeat it to join several."),
]
PairColumn = Annotated[str | None, Option(metavar="NAME", help="The column of each pair's second text.")]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table's first row names its columns.", show_default=False),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text files' encoding, such as cp1252. By default it is detected.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet to read in a workbook, by name or number.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="The character between a table's columns. By default it is detected.")
]
SkipRows = Annotated[int, Option(metavar="N", help="Skip this many rows below a table's header.", show_default=False)]
Documents = Annotated[bool, Option("--documents", help="Read each file of a folder as one text, instead of each line.")]
UnlabeledValue = Annotated[str | None, Option(metavar="VALUE", help="A label that counts as blank, such as -1 or [].")]
GroupColumn = Annotated[
    str | None, Option(metavar="NAME", help="Rows with one value in this column stay on one side of every split.")
]
LabelColumn = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="The column of labels or tags, by name or number. Repeat it to join several."),
]
Size = Annotated[
    str, Option(metavar="|".join(SIZES), help="The hyperparameter preset. small takes minutes on two cores.")
]
Seed = Annotated[int, Option(help="The random seed for initial weights, sampling and batch order.")]
Vectors = Annotated[str | None, Option(metavar="MODEL", help="Initialise the embedding matrix from this model.")]
Encoder = Annotated[
    str | None,
    Option(metavar="MODEL|none", help="The encoder for auto. The default is a download of 130 to 710 MB."),
]
Minutes = Annotated[float | None, Option(help="The time budget for training.")]
Set = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A hyperparameter, such as learning_rate=1e-3. Repeatable.")
]
Device = Annotated[
    str | None, Option(metavar="cpu|cuda|mps", help="Where to compute; by default CUDA, or else the CPU.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the data as read, the stages and the settings, and stop.")]
Resume = Annotated[bool, Option("--resume", help="Continue from the last complete checkpoint in --out.")]
Quantize = Annotated[str | None, Option(metavar="int8", help="Run the large layers in int8, on the CPU.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
OverwriteFile = Annotated[
    bool, Option("--overwrite", help="Replace --out even if it is not an earlier result of this command.")
]
PushToHub = Annotated[str | None, Option(metavar="REPO_ID", help="Upload the finished model.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]


def pairs(option: str, values: list[str] | None) -> dict[str, str]:
    """Return the `KEY=VALUE` values of an option as a dict."""
    parsed = {}
    for pair in values or []:
        key, equals_sign, value = pair.partition("=")
        if not equals_sign:
            raise InputError(f"{option} takes KEY=VALUE, not {pair!r}.")
        parsed[key.strip()] = value
    return parsed


def numbers(option: str, text: str | None) -> list[float] | None:
    """Return the numbers in the value of an option, or None if the option was not given."""
    if text is None:
        return None
    parts = text.strip("[] ").replace(",", " ").split()
    try:
        return [float(part) for part in parts]
    except ValueError:
        shown = text[:_SHOWN_CHARACTERS]
        raise InputError(f"{option} takes numbers with commas between them, not {shown!r}.") from None


def repeat_options(arguments: list[str]) -> list[str]:
    """Return the arguments with `--text a b` as `--text a --text b`, which is the form that the parser knows."""
    many_values = (*MANY_VALUES, "--data") if arguments[:1] == ["review"] else MANY_VALUES
    expanded: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-") and argument != "-":
            option = argument if argument in many_values else None
        elif option is not None and expanded[-1] != option:
            expanded.append(option)
        expanded.append(argument)
    return expanded
