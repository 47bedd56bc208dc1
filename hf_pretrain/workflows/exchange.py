"""`convert` and `export`: other tools' files in and out."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from transformers import PreTrainedConfig

from .._arguments import checked
from .._files import refuse_inputs, replacing, write_whole
from ..data.earlier_results import refuse_other_file, remember_result
from ..data.locations import check_paths
from ..data.sources import Source, source_files
from ..errors import InputError, suggestion
from ..hub.cards import CardFacts, DataUse
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_model, model_files
from ..models.registry import METHODS, method_of
from ..runs.folder import RunFolder
from ..runs.reports import Report
from ..serving.int8 import check_quantize
from ..training.method import Converter
from ..training.overrides import Overrides
from ..training.request import Trained
from ..training.settings import Values
from .onnx_export import export_onnx
from .planning import save


@checked
def convert(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    warm_start: Source | None = None,
    set: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> Path:
    """Make a model folder from another tool's files, which are told apart by their content. Returns `out`.

    Args:
        paths: A file of word vectors; ELMo's options and weights; fastai's weights and vocabulary; a forward and a
            backward ULMFiT classifier; or the folder or Hub id of an `openai-gpt` or `gpt2` model.
        out: The folder to save the model in.
        warm_start: For ELMo, some text. Every sentence will start from the mean state after reading it.
        set: `{"max_vocab_size": N}` keeps only the first N words of a file of word vectors.
        overwrite: Replace what `out` already holds, once the new result is complete.

    Examples:
        ```python
        hf_pretrain.convert("vectors.txt", "imported")
        ```
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = check_paths(paths)
    converter = _converter_for(files)
    settings = _checked_settings(set or {}, converter)
    input_files = list(source_files(warm_start))
    for file in files:
        if file.is_file():
            input_files.append(file)
        else:
            input_files += model_files(file)
    with RunFolder(out, {}, input_files, resume=False, overwrite=overwrite) as folder:
        model, tokenizer = converter.convert(files, **settings)
        if warm_start is not None:
            method_of(model.config).warm_start(model, tokenizer, warm_start)
        file_names = ", ".join(file.name for file in files)
        hub_id = None if files[0].exists() else files[0].as_posix()
        use = DataUse("conversion", file_names, f"{len(tokenizer):,} words")
        facts = CardFacts(base_model=hub_id, hub_model=hub_id, data=[use])
        # From the log, the cards of the models that are trained from this one learn of its origin.
        return save(folder, Trained(model, tokenizer), facts, Report() if hub_id else None)


def _checked_settings(given: Mapping[str, object], converter: Converter) -> Values:
    """Return the settings of `convert` in their types, and refuse those that the converter has no use for."""
    for name in given:
        if name != "max_vocab_size":
            raise InputError(f"convert has no setting {name!r}. Its only one is max_vocab_size.")
        if not converter.cuts_vocabulary:
            raise InputError("max_vocab_size is for files of word vectors. Leave it out for this model.")
    return Overrides.parse(given, PreTrainedConfig).main


def _converters() -> list[Converter]:
    return [method.converter for method in METHODS.values() if method.converter]


def _converter_for(files: list[Path]) -> Converter:
    """Return the first converter that recognizes the files."""
    for converter in _converters():
        if converter.recognizes(files):
            return converter
    raise InputError(
        f"Cannot convert {', '.join(map(str, files))}. Give one file of word vectors, ELMo's options and weights, "
        "fastai's weights and vocabulary, the folders of a forward and a backward classifier, or one GPT model."
    )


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
    path = Path(out)
    if format == "onnx":
        return export_onnx(model, path, is_quantized=quantize is not None, overwrite=overwrite)
    writers = {name: write for converter in _converters() for name, write in converter.exports.items()}
    if format not in writers:
        raise InputError(f"There is no format {format!r}.{suggestion(format, ['onnx', *writers])}")
    if quantize:
        raise InputError(f"--quantize is for --format onnx; {format} holds float32. Leave it out.")
    refuse_inputs([path], model_files(model, ALL_MODEL_FILES))
    if not overwrite:
        refuse_other_file(path, "export")
    loaded, tokenizer = load_model(model)
    with replacing(path) as partial:
        companions = writers[format](loaded, tokenizer, partial)
        if companions:
            _write_companions(path, companions, overwrite)
    remember_result(path, "export")
    return path


def _write_companions(path: Path, texts_by_suffix: Mapping[str, str], overwrite: bool) -> None:
    """Write the files that a format has beside its main one, such as ELMo's options."""
    for suffix, text in texts_by_suffix.items():
        companion = path.with_suffix(suffix)
        if not overwrite:
            refuse_other_file(companion, "export")
        write_whole(companion, text)
        remember_result(companion, "export")
