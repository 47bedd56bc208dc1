"""The commands that move models in and out. Each one's parameters are its options, which `locals()` passes on."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .calling import call


def convert(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...",
            help="Word vectors, ELMo's or fastai's two files, two ULMFiT classifiers, or a GPT folder or Hub id.",
        ),
    ],
    out: options.OutFolder,
    warm_start: Annotated[
        str | None, Option(metavar="SOURCE", help="ELMo: start each sentence from the state after this text.")
    ] = None,
    set: Annotated[
        list[str] | None, Option(metavar="max_vocab_size=N", help="Keep only the first N of a file's word vectors.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a model from word2vec, GloVe, fastText, ELMo, fastai or GPT files."""
    call("convert", locals())


def export(
    model: options.Model,
    format: Annotated[str, Option(metavar="FORMAT", help="onnx, word2vec-text, word2vec-binary or elmo-hdf5.")],
    out: Annotated[
        Path, Option(metavar="PATH", help="A folder for onnx; otherwise a file, gzipped if it ends in .gz.")
    ],
    quantize: options.Quantize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model for other tools, or to run without torch."""
    call("export", locals())


def push(
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="The repository, as owner/name.")],
    private: Annotated[bool, Option("--private", help="Make the repository private, and refuse a public one.")] = False,
    revision: Annotated[str | None, Option(metavar="BRANCH", help="Upload to this branch.")] = None,
) -> None:
    """Upload a model with its code and its card to the Hub."""
    address = call("push", locals())
    print(address)
