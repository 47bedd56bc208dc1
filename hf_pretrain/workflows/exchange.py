"""`convert` and `export`: other tools' files in and out."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._arguments import checked
from .._files import refuse_inputs, replacing, write_whole
from ..data.earlier_results import refuse_other_file, remember_result
from ..data.sources import Source, source_files
from ..errors import InputError, suggestion
from ..hub.cards import CardFacts
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_model, model_files
from ..models.registry import METHODS, method_of
from ..runs.budget import Budget
from ..runs.folder import RunFolder
from ..runs.run import Run
from ..serving.int8 import check_quantize
from ..training.request import Trained
from .onnx_export import export_onnx
from .planning import save


def check_paths(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    files = [Path(path).expanduser() for path in paths]
    # A Hub id has no file extension.
    is_hub_id = len(files) == 1 and re.fullmatch(r"(\w[\w.-]*/)?\w([\w-]|\.\d)*", files[0].as_posix())
    if not is_hub_id and (missing := [file for file in files if not file.exists()]):
        raise InputError(f"{missing[0]}: no such file. Check the path.")
    return files


@checked
def convert(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    warm_start: Source | None = None,
    overwrite: bool = False,
) -> Path:
    """Make a model folder from another tool's files, which are told apart by their content. Returns `out`.

    Args:
        paths: A file of word vectors; ELMo's options and weights; fastai's weights and vocabulary; a forward and a
            backward ULMFiT classifier; or the folder or Hub id of an `openai-gpt` or `gpt2` model.
        out: The folder to save the model in.
        warm_start: For ELMo, some text. Every sentence will start from the mean state after reading it.
        overwrite: Replace what `out` already holds, once the new result is complete.

    Examples:
        ```python
        hf_pretrain.convert("vectors.txt", "imported")
        ```
    """
    files = check_paths([paths] if isinstance(paths, str | os.PathLike) else paths)
    converters = (method.converter for method in METHODS.values() if method.converter)
    converter = next((converter for converter in converters if converter.recognizes(files)), None)
    if converter is None:
        raise InputError(
            f"Cannot convert {', '.join(map(str, files))}. Give one file of word vectors, ELMo's options and weights, "
            "fastai's weights and vocabulary, the folders of a forward and a backward classifier, or one GPT model."
        )
    inputs = [
        *source_files(warm_start),
        *(one for file in files for one in ([file] if file.is_file() else model_files(file))),
    ]
    with RunFolder(out, {}, inputs, False, overwrite) as folder:
        model, tokenizer = converter.convert(files)
        if warm_start is not None:
            method_of(model.config).warm_start(model, tokenizer, warm_start)
        facts = CardFacts(data=[("conversion", ", ".join(file.name for file in files), f"{len(tokenizer):,} words")])
        facts.base_model = facts.hub_model = None if files[0].exists() else files[0].as_posix()
        return save(Run(folder, Budget(None), facts=facts), Trained(model, tokenizer))


@checked
def export(
    model: ModelName, format: str, out: str | os.PathLike[str], *, quantize: str | None = None, overwrite: bool = False
) -> Path:
    """Write a model for other tools. Returns `out`.

    Args:
        model: A model folder or a Hub id.
        format: `onnx` writes a folder that runs a classifier, tagger or encoder without torch. `word2vec-text` and
            `word2vec-binary` write the word vectors. `elmo-hdf5` writes ELMo's weights, with `<name>.options.json`
            beside them.
        out: A folder for `onnx`, and otherwise a file. Word vectors are gzipped if it ends in .gz.
        quantize: `int8` makes an ONNX model about a quarter of the size.
        overwrite: Replace what `out` already holds. Without it, only an earlier export to a file is replaced.

    Examples:
        ```python
        hf_pretrain.export("vectors", "word2vec-binary", "vectors.bin")
        ```
    """
    check_quantize(quantize)
    if format == "onnx":
        return export_onnx(model, Path(out), quantize is not None, overwrite)
    formats = {
        name: write for one in METHODS.values() if one.converter for name, write in one.converter.exports.items()
    }
    if format not in formats:
        raise InputError(f"There is no format {format!r}.{suggestion(format, ['onnx', *formats])}")
    if quantize:
        raise InputError(f"--quantize is for --format onnx; {format} holds float32. Leave it out.")
    refuse_inputs([Path(out)], model_files(model, ALL_MODEL_FILES))
    if not overwrite:
        refuse_other_file(Path(out), "export")
    loaded, tokenizer = load_model(model)
    with replacing(Path(out)) as partial:
        companions = formats[format](loaded, tokenizer, partial) or {}
        for suffix, text in companions.items():
            companion = Path(out).with_suffix(suffix)
            if not overwrite:
                refuse_other_file(companion, "export")
            write_whole(companion, text)
            remember_result(companion, "export")
    remember_result(Path(out), "export")
    return Path(out)
