"""How the commands take their data and model arguments."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..data.examples import Example
from ..data.labelled import Labelled
from ..data.records import Columns, column_key
from ..data.sources import Source, describe, is_same, split_sources
from ..errors import InputError
from ..evaluation.sharing import offer_to_helpers
from ..hub.loading import ModelName, load_model
from ..serving import int8
from ..tasks.base import Result, Task

logger = logging.getLogger(__name__)

_CACHED_NAMES = 1 << 16
_key_of = lru_cache(maxsize=_CACHED_NAMES)(column_key)  # Every row has the same names.


def _is_list_of_sources(data: Source) -> bool:
    """Return whether `data` is a list whose strings will be opened as sources."""
    if not isinstance(data, list | tuple) or not any(isinstance(item, str) for item in data):
        return False
    return split_sources(data)[0] is not data


def data_or_texts(data: Source | None, texts: Iterable[str] | None) -> Source:
    """Return the one of a command's two ways to give input that was used."""
    if hasattr(texts, "columns") or isinstance(texts, Mapping) or hasattr(texts, "column_names"):
        raise InputError("texts must be a list of strings. Pass one column, or pass the whole table as `data`.")
    if texts is not None and data is None:
        return iter(texts)  # Only a list's strings can name files.
    if data is None or texts is not None:
        raise InputError("Give either `data`, a source, or `texts`, a list of strings.")
    if _is_list_of_sources(data):
        logger.warning(
            f"Opening {describe(data)} as a source. To take such strings as they are, pass them as texts=[...]."
        )
    return data


def load_for_inference(
    name: ModelName, device: str | None, quantize: str | None
) -> tuple[PreTrainedModel, TokenizersBackend]:
    """Return a model on its device, or in int8 on the CPU, and its tokenizer."""
    int8.check_quantize(quantize)
    if quantize and device not in (None, "cpu"):
        raise InputError(f"--quantize int8 runs on the CPU. Leave out --device {device}, or leave out --quantize.")
    model, tokenizer = load_model(name, "cpu" if quantize else device)
    offer_to_helpers(model, is_quantized=bool(quantize))
    if quantize:
        int8.quantize(model)
    return model, tokenizer


def with_columns(result: Result, columns: Mapping[str, object]) -> Result:
    """Return `result` with the input's other columns added. One whose name is taken gets the prefix `input_`."""
    for name, value in columns.items():
        # A spreadsheet would not tell `Label` from `label`.
        while name in result or (_key_of(name) in result and _key_of(name) not in columns):
            name = f"input_{name}"
        result[name] = value
    return result


def with_learnt_columns(columns: Columns, config: PreTrainedConfig) -> Columns:
    """Return `columns` with the names that the model was trained with as a fallback."""
    return replace(columns, learnt=getattr(config, "input_columns", None))


def learn_columns(columns: Columns, config: PreTrainedConfig) -> None:
    """Record the columns in `config`, so that `predict` and `evaluate` read the same without being told."""
    learnt = dict(columns.named)
    # A number would mean another column in another file.
    if any(name.isdecimal() for name in (*learnt["text"], *learnt["pair"])):
        learnt |= {"text": [], "pair": []}
    if learnt["label"] == ["label"] or any(name.isdecimal() for name in learnt["label"]):
        learnt["label"] = []
    is_unusual = learnt["text"] not in ([], ["text"]) or learnt["pair"] or learnt["label"]
    if is_unusual:
        config.input_columns = learnt
    elif getattr(config, "input_columns", None):
        config.input_columns = None


def is_also_unlabeled(train: Source, unlabeled: Source | None) -> bool:
    """Return whether some source is given both as labelled data and as raw text."""
    if unlabeled is None:
        return False
    return any(is_same(labelled, raw) for labelled in split_sources(train) for raw in split_sources(unlabeled))


def raw_examples(
    task: Task, columns: Columns, train: Source, sheet: list[Example], unlabeled: Source, finds_raw_text: bool = False
) -> Iterator[Example]:
    """Yield the raw text. Of a `sheet` that is both `train` and `unlabeled`, that is only the rows without a label."""
    unlabelled_rows: list[Example] = []
    if isinstance(sheet, Labelled) and (finds_raw_text or is_also_unlabeled(train, unlabeled)):
        unlabelled_rows = sheet.unlabelled
    yield from unlabelled_rows
    for source in split_sources(unlabeled):
        is_the_sheet = bool(unlabelled_rows) and is_also_unlabeled(train, source)
        if not is_the_sheet:
            yield from task.raw_inputs(source, columns)


def recorded_columns(names: object) -> object:
    """Return a column option as a run's record holds it, where a list of one name is that name."""
    if isinstance(names, list | tuple) and len(names) == 1:
        return names[0]
    return names
