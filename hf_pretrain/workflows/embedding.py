"""`embed`: any model and text in, vectors out."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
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
    path = Path(out)
    source = data_or_texts(data, texts)
    if layers not in _LAYERS:
        raise InputError(f"layers is {layers!r}.{suggestion(layers, _LAYERS)}")
    input_files = [*source_files(source), *model_files(model, ALL_MODEL_FILES)]
    check_result_file(path, input_files, overwrite, "embed", VECTOR_WRITERS)
    loaded, tokenizer = load_for_inference(model, device, quantize)
    columns = Columns(
        text=text_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
    )
    columns = with_learnt_columns(columns, loaded.config)
    by_word = path.suffix.lower() in WORD_VECTOR_FILES
    examples = read_inputs(source, columns, prefer_tokens=by_word)
    write_vectors(stream_vectors(loaded, tokenizer, examples, layers, by_word), path)
    remember_result(path, "embed")
    return path


def stream_vectors(
    model: PreTrainedModel, tokenizer: TokenizersBackend, examples: Iterable[Example], layers: str, by_word: bool
) -> Iterator[np.ndarray | VectorsOfWords]:
    """Yield each example's mean vector, or with `by_word` a vector for each of its words. `layers` is as in `embed`."""
    encoder = encoder_for(model, tokenizer)
    embedder = _Embedder(model, layers, by_word, encoder.takes_any_length)
    task = Task()
    if by_word:
        task = Tagging()
    for _, batch in task.encoded_batches(encoder, examples, "Embedding"):
        for group in _token_limited_groups(batch):
            for text, layer_vectors in zip(group, embedder.vectors(group), strict=True):
                vectors = layer_vectors
                if layers != "all":
                    vectors = layer_vectors.mean(0)
                if by_word:
                    yield VectorsOfWords(vectors.numpy(), text.words)
                else:
                    yield vectors.numpy()


class _Embedder:
    """An embedder averages a model's hidden states over each text or each word, layer by layer."""

    def __init__(self, model: PreTrainedModel, layers: str, by_word: bool, takes_any_length: bool) -> None:
        self._model = model
        self._hidden_states = partial(_hidden_states, model, layers=layers, by_word=by_word)
        self._by_word = by_word
        self._can_split_texts = takes_any_length and not by_word

    def vectors(self, texts: list[Encoded]) -> Iterator[Tensor]:
        """Yield (layers, size) for each text of a group, or (layers, words, size)."""
        # A long text ends its group, so the others are short.
        if self._can_split_texts and len(texts[-1]) > _TOKENS_AHEAD:
            if len(texts) > 1:
                yield from self.vectors(texts[:-1])
            yield self._mean_in_parts(texts[-1])
            return
        for text, states in zip(texts, self._states(texts), strict=True):
            if self._by_word:
                yield _word_means(text, states)
            else:
                yield states[:, : len(text)].sum(1) / max(len(text), 1)

    def _states(self, texts: list[Encoded]) -> Iterator[Tensor]:
        """Yield (layers, positions, size) for each text. Words that do not fit the model are read in windows."""
        whole_texts = [text for text in texts if not _needs_windows(text)]
        whole_states = iter(run_model(self._model, whole_texts, self._hidden_states))
        for text in texts:
            if _needs_windows(text):
                windows, sources = text.in_windows()
                window_states = run_model(self._model, windows, self._hidden_states)
                yield torch.stack([window_states[window][:, place] for window, place in sources], 1)
            else:
                yield next(whole_states)

    def _mean_in_parts(self, text: Encoded) -> Tensor:
        """Return (layers, size) for a model that only looks words up, without a vector for every token at once."""
        total = torch.zeros(())
        for start in range(0, len(text), _TOKENS_AHEAD):
            part = Encoded({name: row[start : start + _TOKENS_AHEAD] for name, row in text.inputs.items()})
            states = run_model(self._model, [part], self._hidden_states)[0]
            total = total + states[:, : len(part)].sum(1)
        return total / len(text)


def _hidden_states(model: PreTrainedModel, layers: str, by_word: bool, **batch: Tensor) -> Tensor:
    """Return (batch, layers, positions, size), for the layers that were asked for."""
    hidden_states = without_head(model)(**batch, output_hidden_states=True).hidden_states
    if by_word and getattr(model.config, "mean_pooling_layer", False):
        hidden_states = hidden_states[:-1]  # That layer gives every position the whole text's vector.
    if layers == "top":
        hidden_states = hidden_states[-1:]
    widths = {states.shape[-1] for states in hidden_states}
    if len(widths) > 1:
        raise InputError(f"This model's layers have the widths {sorted(widths)}, so use --layers top.")
    return torch.stack(hidden_states, 1)


def _needs_windows(text: Encoded) -> bool:
    return text.window is not None and len(text) > text.window


def without_head(model: PreTrainedModel) -> PreTrainedModel:
    """Return the part of a model whose hidden states `embed` averages."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    return model.base_model


def _token_limited_groups(texts: list[Encoded]) -> Iterator[list[Encoded]]:
    """Yield the texts in order, in groups that end as soon as they hold `_TOKENS_AHEAD` tokens."""
    group = []
    n_tokens = 0
    for text in texts:
        group.append(text)
        n_tokens += len(text)
        if n_tokens >= _TOKENS_AHEAD:
            yield group
            group = []
            n_tokens = 0
    if group:
        yield group


def _word_means(sentence: Encoded, states: Tensor) -> Tensor:
    """Return (layers, words, size) from (layers, positions, size), by averaging each word's subwords."""
    n_layers, _, size = states.shape
    n_words = len(sentence.words)
    positions = [position for position, word_id in enumerate(sentence.word_ids) if word_id is not None]
    word_ids = torch.tensor([sentence.word_ids[position] for position in positions], dtype=torch.long)
    totals = states.new_zeros(n_layers, n_words, size).index_add_(1, word_ids, states[:, positions])
    counts = torch.bincount(word_ids, minlength=n_words).clamp(min=1)
    return totals / counts[:, None]
