"""`new_model`: a model and its tokenizer as a command has them before its first step."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, cast

from transformers import set_seed

from .._arguments import checked
from ..data.examples import read_inputs
from ..data.fingerprints import RawText
from ..data.records import ColumnNames, Columns
from ..data.sources import Source, describe
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName
from ..models.registry import methods_by_name
from ..runs.budget import Budget
from ..runs.folder import RunFolder
from ..runs.run import Run
from ..tasks.lookup import named_task
from ..training.method import Method, settings_of_the_model
from ..training.overrides import Overrides
from ..training.request import LabelledData, ModelSource, Request, Setup, Trained
from ..training.settings import FEW_LABELS
from .planning import check_plan


@checked
def new_model(
    method: str,
    texts: Source,
    size: str = "small",
    *,
    labelled: Source | None = None,
    task: str | None = None,
    text_column: ColumnNames | None = None,
    label_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    seed: int = 0,
    vectors: ModelName | None = None,
    set: Mapping[str, Any] | None = None,
) -> Trained:
    """Return an untrained model with its pre-training head, and its tokenizer, as `pretrain` would build them.

    The vocabulary is that of `texts`. If the method's embedding matrix starts from word vectors, they are trained here.

    Args:
        method: The name of a method, such as `ulmfit`.
        texts: A data source, a list of sources, or the texts themselves.
        size: The preset of hyperparameters: `tiny` for tests, `small` for minutes on a CPU, or `paper`.
        labelled: For a method that learns from labels and raw text together: the labelled data. The model then has
            the task's head.
        task: The task of `labelled`. The default is `classification`.
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        label_column: The column of labels or tags, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        seed: The random seed for the initial weights.
        vectors: A model whose embedding matrix initialises this model's.
        set: Any field of the config, and the keys in docs/commands.md for the vocabulary and the word vectors.

    Examples:
        ```python
        language_model, words = hf_pretrain.new_model("ulmfit", "raw.txt", set={"num_hidden_layers": 3})
        ```
    """
    found = _method_named(method)
    columns = Columns(
        text=text_column,
        label=label_column,
        pair=pair_column,
        header=header,
        encoding=encoding,
        sheet=sheet,
        separator=separator,
        skip_rows=skip_rows,
        documents=documents,
    )
    source = ModelSource(method, found)
    if vectors is not None:
        source = source.with_vectors(WordVectors.from_pretrained(vectors))
    request = Request(source, Setup(size, seed, "cpu"), _checked_overrides(set, found))

    if found.pretraining is not None:
        if not (labelled is None and task is None and label_column is None):
            raise InputError(f"{method} is pre-trained without labels. Leave out labelled, task and label_column.")
        raw = RawText(texts, partial(read_inputs, columns=columns, split="train"))
        return _for_pretraining(replace(request, raw=raw))
    if labelled is None:
        raise InputError(f"{method} learns from labels and raw text together. Pass labelled=..., and its task.")
    wanted = named_task(task or "classification", found.tasks, method)
    examples = wanted.load(labelled, columns, "train")
    fitted = wanted.fitted(examples, request.overrides.main)
    data = LabelledData(fitted, describe(labelled), examples, examples, has_few_labels=len(examples) < FEW_LABELS)
    raw = RawText(texts, partial(fitted.raw_inputs, columns=columns))
    return _for_joint_training(replace(request, labelled=data, raw=raw))


def _method_named(name: str) -> Method:
    methods = methods_by_name()
    if name not in methods:
        raise InputError(
            f"There is no method {name!r}. Choose from: {', '.join(methods)}. "
            "To go on from a saved model, load it with `from_pretrained`."
        )
    return methods[name]


def _checked_overrides(given: Mapping[str, Any] | None, method: Method) -> Overrides:
    overrides = Overrides.parse(given, method.config_class)
    of_the_model = settings_of_the_model(overrides.main, method.config_class).keys() | {"vector_epochs", "phrases"}
    for_training = (given or {}).keys() - of_the_model
    if for_training:
        raise InputError(f"{min(for_training)} is a setting of the training. Pass it to `make_trainer`.")
    return overrides


@contextmanager
def _passing_run() -> Iterator[Run]:
    """Yield a run whose folder, which only the word vectors use, is removed afterwards."""
    with TemporaryDirectory() as name, RunFolder(name, {}, (), resume=False, overwrite=False) as folder:
        yield Run(folder, Budget(None))


def _for_pretraining(request: Request) -> Trained:
    stage = cast(Method, request.source.method).plan_pretraining(request)
    check_plan(request, [stage])
    with _passing_run() as run:
        model, tokenizer, corpus, _ = stage.build(run, request.source)
        stage.before_training(run, model, tokenizer, corpus)
    model.config.architectures = [type(model).__name__]
    return Trained(model, tokenizer)


def _for_joint_training(request: Request) -> Trained:
    stage = cast(Method, request.source.method).fine_tuning(request)
    check_plan(request, [stage])
    set_seed(request.setup.seed)
    with _passing_run() as run:
        trained = stage.build(run, request.source, request.labelled.examples)
        stage.before_training(run, *trained)
    return trained
