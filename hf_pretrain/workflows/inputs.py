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
from ..hub.loading import ModelName, load_model
from ..serving import int8
from ..tasks.base import Result, Task

logger = logging.getLogger(__name__)

_key_of = lru_cache(maxsize=1 << 16)(column_key)  # Every row has the same names.


def data_or_texts(data: Source | None, texts: Iterable[str] | None) -> Source:
    if hasattr(texts, "columns") or isinstance(texts, Mapping) or hasattr(texts, "column_names"):
        raise InputError("texts must be a list of strings. Pass one column, or pass the whole table as `data`.")
    if texts is not None and data is None:
        return iter(texts)  # Only a list's strings can name files.
    if data is None or texts is not None:
        raise InputError("Give either `data`, a source, or `texts`, a list of strings.")
    if (
        isinstance(data, list | tuple)
        and any(isinstance(one, str) for one in data)
        and split_sources(data)[0] is not data
    ):
        logger.warning(
            f"Opening {describe(data)} as a source. To take such strings as they are, pass them as texts=[...]."
        )
    return data


def load_for_inference(
    name: ModelName, device: str | None, quantize: str | None
) -> tuple[PreTrainedModel, TokenizersBackend]:
    int8.check_quantize(quantize)
    if quantize and device not in (None, "cpu"):
        raise InputError(f"--quantize int8 runs on the CPU. Leave out --device {device}, or leave out --quantize.")
    model, tokenizer = load_model(name, "cpu" if quantize else device)
    return int8.quantize(model) if quantize else model, tokenizer


def with_columns(result: Result, columns: Mapping[str, object]) -> Result:
    """Adds the input's other columns."""
    for name, value in columns.items():
        # A spreadsheet would not tell `Label` from `label`.
        while name in result or (_key_of(name) in result and _key_of(name) not in columns):
            name = f"input_{name}"
        result[name] = value
    return result


def with_learnt_columns(columns: Columns, config: PreTrainedConfig) -> Columns:
    return replace(columns, learnt=getattr(config, "input_columns", None))


def learn_columns(columns: Columns, config: PreTrainedConfig) -> None:
    """So that `predict` and `evaluate` read the same columns without being told."""
    learnt = dict(columns.named)
    # A number would mean another column in another file.
    if any(name.isdecimal() for name in (*learnt["text"], *learnt["pair"])):
        learnt |= {"text": [], "pair": []}
    if learnt["label"] == ["label"] or any(name.isdecimal() for name in learnt["label"]):
        learnt["label"] = []
    if learnt["text"] not in ([], ["text"]) or learnt["pair"] or learnt["label"]:
        config.input_columns = learnt
    elif getattr(config, "input_columns", None):
        config.input_columns = None


def is_also_unlabeled(train: Source, unlabeled: Source | None) -> bool:
    return unlabeled is not None and any(is_same(a, b) for a in split_sources(train) for b in split_sources(unlabeled))


def raw_examples(
    task: Task, columns: Columns, train: Source, sheet: list[Example], unlabeled: Source, finds_raw_text: bool = False
) -> Iterator[Example]:
    """Of a partly labelled `sheet` that is both `train` and `unlabeled`, only the rows without a label are raw text."""
    is_used = finds_raw_text or is_also_unlabeled(train, unlabeled)
    rest = sheet.unlabelled if isinstance(sheet, Labelled) and is_used else []
    yield from rest
    for source in split_sources(unlabeled):
        yield from () if rest and is_also_unlabeled(train, source) else task.raw_inputs(source, columns)


def as_released(names: object) -> object:
    """One column is recorded by its name alone, as it is by the runs that are resumed."""
    return names[0] if isinstance(names, list | tuple) and len(names) == 1 else names
