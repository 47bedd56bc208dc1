"""`convert` and `export`: other tools' files in and out."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from .._files import replacing
from ..data.examples import read_texts
from ..data.records import Columns
from ..data.sources import Source, describe
from ..errors import InputError, suggestion
from ..hub.cards import CardFacts
from ..hub.loading import ModelName, load_model
from ..models.table import METHODS
from ..training.corpus import Corpus
from ..training.streams import warm_up
from .output import OutputFolder

_WARM_UP_TEXTS = 10_000


def _converters() -> list[ModuleType]:
    """Each has `recognizes(paths)`, `convert(paths)` and perhaps `EXPORTS`. The first row's is the last resort."""
    return [method.module("convert") for method in reversed(METHODS.values()) if method.converts]


def convert(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    warm_start: Source | None = None,
    overwrite: bool = False,
) -> Path:
    """Make a model folder from word vectors, ELMo's options and weights, fastai's weights and vocabulary, a
    forward and a backward ULMFiT classifier, or the folder or Hub id of an `openai-gpt` or `gpt2` model. The files are
    told apart by their content. Returns `out`.

    Args:
        warm_start: For ELMo, some text. Every sentence will start from the mean state after reading it.
    """
    files = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    folder = OutputFolder(out, overwrite)
    # It has no ending like a file's.
    is_hub_id = len(files) == 1 and re.fullmatch(r"(\w[\w.-]*/)?\w([\w-]|\.\d)*", files[0].as_posix())
    if not is_hub_id and (missing := [file for file in files if not file.exists()]):
        raise InputError(f"{missing[0]}: no such file. Check the path.")
    converter = next((module for module in _converters() if module.recognizes(files)), None)
    if converter is None:
        raise InputError(
            f"Cannot convert {', '.join(map(str, files))}. Give one file of word vectors, ELMo's options and weights, "
            "fastai's weights and vocabulary, the folders of a forward and a backward classifier, or one GPT model."
        )
    model, tokenizer = converter.convert(files)
    if warm_start is not None:
        _warm_up(model, tokenizer, warm_start)
    facts = CardFacts(data=[("conversion", ", ".join(file.name for file in files), f"{len(tokenizer):,} words")])
    facts.base_model = None if files[0].exists() else files[0].as_posix()
    return folder.save(model, tokenizer, facts)


def _warm_up(model: Any, tokenizer: Any, text: Source) -> None:
    if not hasattr(model, "set_warm_start"):
        raise InputError(f"A {model.config.model_type} model has no warm start. Leave out --warm-start.")
    corpus = Corpus.from_texts(islice(read_texts(text, Columns()), _WARM_UP_TEXTS), tokenizer)
    if not corpus.tokens:
        raise InputError(f"{describe(text)}: there is no text to warm up on. Give a few sentences.")
    warm_up(model, tokenizer, corpus)


def export(model: ModelName, format: str, out: str | os.PathLike[str]) -> Path:
    """Write a model's word vectors as `word2vec-text` or `word2vec-binary`, gzipped if `out` ends in .gz;
    or ELMo's weights as `elmo-hdf5`, with `<name>.options.json` beside them.
    """
    formats = {name: write for module in _converters() for name, write in getattr(module, "EXPORTS", {}).items()}
    if format not in formats:
        raise InputError(f"There is no format {format!r}.{suggestion(format, formats)}")
    loaded, tokenizer = load_model(model)
    with replacing(Path(out)) as partial:
        companions = formats[format](loaded, tokenizer, partial) or {}
        for suffix, text in companions.items():
            Path(out).with_suffix(suffix).write_text(text)
    return Path(out)
