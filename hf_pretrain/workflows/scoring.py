"""`evaluate`: a model and data in, scores out."""

import os

from .._progress import progress
from ..data.examples import load_labelled, read_texts
from ..data.records import Columns
from ..data.sources import Source, describe, split_sources
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, head_of, load_model, task_of
from ..models.table import method_of
from ..training.corpus import Corpus
from .objectives import OBJECTIVES
from .tasks import score_examples


def evaluate(
    model: ModelName, data: Source, *, text_column: str | None = None, label_column: str | None = None
) -> dict[str, float]:
    """Score a model in the way that suits it. Shares run from 0 to 1.

    A classifier or a tagger takes labelled data and gives `accuracy` and `f1`. A language model or an autoencoder
    takes raw text and gives `perplexity`. Word vectors take a file of analogies (`accuracy`) or of word similarities
    (`pearson`, `spearman`).
    """
    loaded, tokenizer = load_model(model)
    columns = Columns(text_column, label_column)
    if task := task_of(loaded.config):
        return score_examples(loaded, tokenizer, task, load_labelled(data, task, columns, "test").to_list())
    method = method_of(loaded.config)
    perplexity = OBJECTIVES[method.objective].perplexity if method else None
    if method is None or (perplexity and head_of(loaded.config) != method.pretraining_head):
        raise InputError(f"{model} has no head that can be scored here. Give it one with `train`.")
    if perplexity is None:
        path, *others = split_sources(data)
        if others or not isinstance(path, str | os.PathLike):
            raise InputError("Word vectors are scored on one file of analogies or similarities. Give its path.")
        return WordVectors(loaded, tokenizer).benchmark(path)
    corpus = Corpus.from_texts(progress(read_texts(data, columns, "test"), "Reading", "texts"), tokenizer)
    if not corpus.tokens:
        raise InputError(f"{describe(data)}: there is no text to score. Check the file.")
    unknown = float(corpus.counts[tokenizer.unk_token_id] / corpus.tokens)
    return {"perplexity": perplexity(loaded, tokenizer, corpus), "coverage": 1 - unknown, "tokens": len(corpus)}
