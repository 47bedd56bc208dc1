"""`evaluate`: a model and data in, scores out."""

from typing import Any

from .._arguments import checked
from ..data.records import ColumnNames, Columns
from ..data.sources import Source
from ..errors import InputError
from ..hub.loading import ModelName
from ..models.registry import method_of
from ..tasks.lookup import trained_task
from .inputs import load_for_inference, with_learnt_columns


@checked
def evaluate(
    model: ModelName,
    data: Source,
    *,
    text_column: ColumnNames | None = None,
    pair_column: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    skip_rows: int = 0,
    documents: bool = False,
    unlabeled_value: str | int | None = None,
    label_column: ColumnNames | None = None,
    report: bool = False,
    device: str | None = None,
    quantize: str | None = None,
) -> dict[str, Any]:
    """Score a model, and return its metrics by name. Accuracy and F1 run from 0 to 1.

    Args:
        model: A model folder or a Hub id.
        data: For a model with a task, labelled data; docs/commands.md lists the metrics. For a language model or an
            autoencoder, raw text, which gives `perplexity`. For word vectors, a file of analogies (`accuracy`) or of
            word similarities (`pearson` and `spearman`).
        text_column: The column of texts or tokens, by name or by number from 1. The columns of a list are joined.
        pair_column: The column of each pair's second text.
        header: Whether a table's first row names its columns. By default this is detected.
        encoding: The encoding of the text files, such as `cp1252`. By default it is detected.
        sheet: The sheet to read in a workbook, by name or by number from 1. The default is the one with the columns.
        separator: The character between a table's columns, or `tab`. By default it is detected.
        skip_rows: The number of rows below a table's header that are not data.
        documents: Read each file of a folder as one text, instead of each line.
        unlabeled_value: A label that counts as blank, such as `-1` or `[]`.
        label_column: The column of labels or tags, by name or by number from 1. The columns of a list are joined.
        report: Add each class's scores as `per_class`, the confusion matrix as `confusion`, and the precision and
            coverage at each of several `thresholds`.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        quantize: `int8` runs the large layers in int8, on the CPU.

    Examples:
        ```python
        print(hf_pretrain.evaluate("classifier", "test.csv")["accuracy"])
        ```
    """
    loaded, tokenizer = load_for_inference(model, device, quantize)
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
        unlabeled_value=unlabeled_value,
    )
    columns = with_learnt_columns(columns, loaded.config)
    task = trained_task(loaded.config)
    if task is not None:
        examples = task.load(data, columns, "test")
        return task.evaluate(loaded, tokenizer, examples, report)
    if report:
        raise InputError(f"--report is for classifiers and taggers, and {model} is neither.")
    scores = method_of(loaded.config).score(loaded, tokenizer, data, columns)
    if scores is None:
        raise InputError(f"{model} has no head that can be scored here. Give it one with `train`.")
    return scores
