"""`evaluate`: a model and data in, scores out."""

import os

from .._progress import progress
from ..data.examples import read_texts
from ..data.records import Columns
from ..data.sources import Source, describe, split_sources
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, head_of, load_model
from ..models.table import method_of
from ..training.corpus import Corpus
from .objectives import OBJECTIVES
from .tasks.lookup import trained_task


def evaluate(
    model: ModelName, data: Source, *, text_column: str | None = None, label_column: str | None = None
) -> dict[str, float]:
    """Score a model in the way that suits it. Shares run from 0 to 1.

    A model for a task takes labelled data; docs/commands.md lists each task's measures. A language model or an
    autoencoder takes raw text and gives `perplexity`. Word vectors take a file of analogies (`accuracy`) or of word
    similarities (`pearson`, `spearman`).
    """
    loaded, tokenizer = load_model(model)
    columns = Columns(text_column, label_column)
    if task := trained_task(loaded.config):
        return task.evaluate(loaded, tokenizer, task.load(data, columns, "test"))
    method = method_of(loaded.config)
    perplexity = OBJECTIVES[method.objective].perplexity if method and method.objective else None
    if method is None or method.objective is None or (perplexity and head_of(loaded.config) != method.pretraining_head):
        raise InputError(f"{model} has no head that can be scored here. Give it one with `train`.")
    if perplexity is None:
        path, *others = split_sources(data)
        if others or not isinstance(path, str | os.PathLike):
            raise InputError("Word vectors are scored on one file of analogies or similarities. Give its path.")
        return WordVectors(loaded, tokenizer).benchmark(path)
    corpus = Corpus.from_texts(progress(read_texts(data, columns, "test"), "Reading", "texts"), tokenizer)
    if not corpus.tokens:
        raise InputError(f"{describe(data)}: there is no text to score. Check the file.")
    unknown = corpus.share_of(tokenizer.unk_token_id)
    return {"perplexity": perplexity(loaded, tokenizer, corpus), "coverage": 1 - unknown, "tokens": len(corpus)}
