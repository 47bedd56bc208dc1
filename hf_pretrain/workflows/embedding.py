"""`embed`: any model and text in, vectors out."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from .._arguments import checked
from ..data.earlier_results import remember_result
from ..data.encoding import Encoded
from ..data.examples import Example, read_inputs
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, source_files
from ..data.writing import VECTOR_WRITERS, WORD_VECTOR_FILES, VectorsOfWords, check_result_file, write_vectors
from ..errors import InputError, suggestion
from ..evaluation.inference import run_model
from ..hub.loading import ALL_MODEL_FILES, ModelName, model_files
from ..tasks.base import Task, encoder_for
from ..tasks.tagging import Tagging
from .inputs import data_or_texts, load_for_inference, with_learnt_columns

_LAYERS = ("top", "average", "all")
# Results wait in memory until their turn, so only this many tokens are run ahead.
_TOKENS_AHEAD = 32768


@checked
def embed(
    model: ModelName,
    data: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    texts: Iterable[str] | None = None,
    layers: str = "top",
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    device: str | None = None,
    quantize: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write vectors for every input, in order. Returns `out`.

    Args:
        model: A model folder or a Hub id.
        data: The data source to embed.
        out: A `.npy` or `.jsonl` file gets each text's mean vector. An `.hdf5` file gets a dataset for each text, named
            by its index, of shape (words, size), with the words as its attribute `words`.
        texts: Strings to use in place of `data`. They are never taken for paths.
        layers: `top`, `average`, or `all`, which adds an axis of layers in front.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        quantize: `int8` runs the large layers in int8, on the CPU.
        overwrite: Replace `out` even if it is not an earlier result of this command.

    Examples:
        ```python
        hf_pretrain.embed("vectors", "raw.txt", "vectors.npy")
        ```
    """
    if out is None:
        raise InputError("`embed` needs `out`, the file to write.")
    path, data = Path(out), data_or_texts(data, texts)
    if layers not in _LAYERS:
        raise InputError(f"layers is {layers!r}.{suggestion(layers, _LAYERS)}")
    check_result_file(
        path, [*source_files(data), *model_files(model, ALL_MODEL_FILES)], overwrite, "embed", VECTOR_WRITERS
    )
    loaded, tokenizer = load_for_inference(model, device, quantize)
    by_word = path.suffix.lower() in WORD_VECTOR_FILES
    columns = with_learnt_columns(
        Columns(text_column, None, pair_column, header, encoding, sheet, separator, skip_rows, documents), loaded.config
    )
    examples = read_inputs(data, columns, prefer_tokens=by_word)
    write_vectors(stream_vectors(loaded, tokenizer, examples, layers, by_word), path)
    remember_result(path, "embed")
    return path


def stream_vectors(
    model: PreTrainedModel, tokenizer: TokenizersBackend, examples: Iterable[Example], layers: str, by_word: bool
) -> Iterator[Any]:
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model.base_model

    def states(**batch: Tensor) -> Tensor:
        """(batch, layers, positions, size)."""
        hidden = encoder(**batch, output_hidden_states=True).hidden_states
        if by_word and getattr(model.config, "mean_pooling_layer", False):
            hidden = hidden[:-1]  # That layer gives every position the whole text's vector.
        if layers == "top":
            hidden = hidden[-1:]
        if len(sizes := {layer.shape[-1] for layer in hidden}) > 1:
            raise InputError(f"This model's layers have the widths {sorted(sizes)}, so use --layers top.")
        return torch.stack(hidden, 1)

    def mean_in_parts(text: Encoded) -> Tensor:
        """Return (layers, size) for a model that only looks words up, without a vector for every token at once."""
        total = torch.zeros(())
        for start in range(0, len(text), _TOKENS_AHEAD):
            part = Encoded({name: row[start : start + _TOKENS_AHEAD] for name, row in text.inputs.items()})
            total = total + run_model(model, [part], states)[0][:, : len(part)].sum(1)
        return total / len(text)

    def results(texts: list[Encoded]) -> Iterator[Tensor]:
        if len(texts[-1]) > _TOKENS_AHEAD and text_encoder.takes_any_length and not by_word:
            if len(texts) > 1:  # A long text ends its part, so the others are short.
                yield from results(texts[:-1])
            yield mean_in_parts(texts[-1])
            return
        for one, row in zip(texts, run_model(model, texts, states), strict=True):
            yield _word_means(one, row) if by_word else row[:, : len(one)].sum(1) / max(len(one), 1)

    text_encoder = encoder_for(model, tokenizer)
    for _, encoded in (Tagging() if by_word else Task()).encoded_batches(text_encoder, examples, "Embedding"):
        for part in _limited(encoded):
            for one, result in zip(part, results(part), strict=True):
                vectors = (result if layers == "all" else result.mean(0)).numpy()
                yield VectorsOfWords(vectors, one.words) if by_word else vectors


def _limited(encoded: list[Encoded]) -> Iterator[list[Encoded]]:
    start = tokens = 0
    for end, one in enumerate(encoded, 1):
        tokens += len(one)
        if tokens >= _TOKENS_AHEAD or end == len(encoded):
            yield encoded[start:end]
            start, tokens = end, 0


def _word_means(sentence: Encoded, states: Tensor) -> Tensor:
    """(layers, positions, size) -> (layers, words, size), averaging each word's pieces."""
    positions = [position for position, word in enumerate(sentence.word_ids) if word is not None]
    words = torch.tensor([sentence.word_ids[position] for position in positions], dtype=torch.long)
    totals = states.new_zeros(len(states), len(sentence.words), states.shape[2]).index_add_(
        1, words, states[:, positions]
    )
    return totals / torch.bincount(words, minlength=len(sentence.words)).clamp(min=1)[:, None]
