"""`pretrain`: raw text in, a pre-trained model out."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import set_seed

from .._progress import progress
from ..data.examples import read_texts
from ..data.records import Columns
from ..data.sources import Source, describe
from ..data.vocabulary import transfer_vocabulary, vocabulary_settings
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, head_of, load_tokenizer, load_weights
from ..models.table import METHODS, Method
from ..models.word2vec.phrases_word2vec import learn_phrases
from ..training.corpus import Corpus
from .objectives import OBJECTIVES
from .output import OutputFolder
from .publishing import check_push, pushed
from .settings import Options, Settings, resolve_settings
from .stages import Run
from .start import Start, empty_tokenizer, new_config, use_vectors

logger = logging.getLogger(__name__)

STAGE = "pre-training"
# The method whose vectors start the word table of another's `small` model.
VECTOR_METHOD = METHODS["word2vec"]


def pretrain(
    model: ModelName,
    text: Source,
    out: str | os.PathLike[str],
    *,
    validation: Source | None = None,
    text_column: str | None = None,
    size: str = "small",
    seed: int = 0,
    vectors: ModelName | None = None,
    minutes: float | None = None,
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    push_to_hub: str | None = None,
) -> Path:
    """Pre-train a new model of a METHOD, or continue a saved MODEL, on raw text. Returns `out`.

    Args:
        text: A SOURCE, a list of them, or the texts themselves. It is read once, so a generator will do.
        validation: Text on which to report a language model's perplexity.
        vectors: A model whose word table starts this one's.
        minutes: Plan the schedule to take this long.
        set: Config fields, `TrainingArguments` fields and options; see docs/commands.md.
    """
    options = {
        "model": model,
        "text": describe(text),
        "text_column": text_column,
        "vectors": vectors,
        "size": size,
        "seed": seed,
        "minutes": minutes,
        "set": dict(set or {}),
    }
    run = Run(OutputFolder(out, overwrite, resume, options), size, seed, minutes)
    if run.folder.is_finished:
        return pushed(run.folder.path, push_to_hub)
    start, columns = Start.find(model), Columns(text_column)
    settings = pretraining_settings(start, size, set or {})
    assert start.method is not None
    perplexity = OBJECTIVES[str(start.method.objective)].perplexity
    if validation is not None and perplexity is None:
        raise InputError(
            f"{start.method.name} has no perplexity. Leave out --validation, and use `evaluate` afterwards."
        )
    held_out = None if validation is None else list(read_texts(validation, columns, "validation"))
    check_push(push_to_hub)

    word_vectors = None if vectors is None else WordVectors.from_pretrained(vectors)
    trained, tokenizer = pretrain_stage(
        run, start, read_texts(text, columns), describe(text), settings, word_vectors, 1.0
    )
    if held_out and perplexity and validation is not None:
        score = perplexity(trained, tokenizer, Corpus.from_texts(held_out, tokenizer))
        run.facts.scores[describe(validation)] = {"perplexity": score}
        logger.info(f"Validation perplexity: {score:.1f}")
    elif losses := [entry["loss"] for entry in run.history.get(STAGE, []) if "loss" in entry]:
        run.facts.scores["the training text (not held out)"] = {"loss": losses[-1]}
    run.facts.base_model = start.public_name
    run.facts.settings |= {"size": size, "seed": seed}
    return pushed(run.folder.save(trained, tokenizer, run.facts, run.history), push_to_hub)


def pretraining_settings(start: Start, size: str, overrides: Mapping[str, Any]) -> Settings:
    if start.method is None:
        raise InputError(
            f"{start.name} is not one of this package's methods, so it can be fine-tuned but not pre-trained."
        )
    if start.method.objective is None:
        raise InputError(f"{start.method.name} learns from labels and raw text together. Use `train` with --unlabeled.")
    layers = ["pretrain", start.method.objective]
    layers = ["model", *layers] if start.is_new else [*layers, "adapt", *["adapt from a large model"] * start.is_large]
    settings = resolve_settings(start.method, start.config_class, size, layers, overrides)
    settings.apply_to(copy.deepcopy(start.config) or start.config_class())
    if settings.options.phrases and not hasattr(start.method.tokenizer_class, "with_phrases"):
        raise InputError(f"{start.method.name} does not learn phrases. Leave that setting out.")
    return settings


def settings_for_task(start: Start, size: str, task: str) -> dict[str, Any]:
    """What a new model's pre-training does differently when its task is already known."""
    if start.method is None or not start.is_new:
        return {}
    return dict(start.method.module("sizes").SIZES[size].get(f"pretrain for {task}", {}))


def pretrain_stage(
    run: Run,
    start: Start,
    texts: Iterable[str],
    source: str,
    settings: Settings,
    vectors: WordVectors | None,
    time_share: float,
) -> tuple[Any, Any]:
    """The pre-trained model and its tokenizer."""
    method, options = start.method, settings.options
    assert method is not None
    if start.is_new:
        old_tokenizer, texts = empty_tokenizer(method, texts, settings)
    else:
        old_tokenizer = load_tokenizer(start.name).for_task(STAGE)
    min_count = settings.config.get(
        "min_count", getattr(start.config or method.config_class, "min_count", options.min_count)
    )
    corpus, tokenizer = _read_corpus(texts, source, old_tokenizer, options, min_count, start.is_new)
    run.facts.data.append((STAGE, source, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens"))

    set_seed(run.seed)
    if start.is_new:
        model = method.model_class(method.pretraining_head)(new_config(method, tokenizer, settings, vectors))
    else:
        model = _continued(start, method, settings, old_tokenizer, tokenizer)
    if vectors is None and start.is_new and options.vector_epochs and not run.has_started(STAGE):
        vectors = own_vectors(
            run, corpus, tokenizer, model.get_input_embeddings().embedding_dim, options, time_share / 5
        )
    if vectors is not None:
        use_vectors(model, tokenizer, vectors)
        table, decoder = model.get_input_embeddings().weight, model.get_output_embeddings()
        if start.is_new and decoder is not None and decoder.weight.shape == table.shape:
            decoder.weight.data.copy_(table)
    _fit(run, STAGE, method, model, tokenizer, corpus, settings, time_share, fill_time=True)
    return model, tokenizer


def _read_corpus(
    texts: Iterable[str], source: str, tokenizer: Any, options: Options, min_count: int, is_new: bool
) -> tuple[Corpus, Any]:
    """The text in the ids of `tokenizer` grown by the text's frequent words, and that tokenizer."""
    corpus = Corpus.scan(progress(texts, "Reading", "texts"), tokenizer)
    if not corpus.tokens:
        raise InputError(f"{source}: there is no text to train on. Check the file, and its column with --text-column.")
    if options.phrases:
        corpus, passes = learn_phrases(corpus, options.phrases, min_count)
        tokenizer = tokenizer.with_phrases(passes)
        logger.info(f"Learnt {sum(map(len, passes)):,} phrases.")
    words = corpus.frequent_words(min_count)
    if not words and is_new:
        raise InputError(f"{source}: no word occurs min_count={min_count} times. Add text, or pass --set min_count=1.")
    tokenizer = tokenizer.with_counts(words, options.max_vocab_size)
    corpus = corpus.in_vocabulary(tokenizer)
    unknown = corpus.share_of(tokenizer.unk_token_id)
    logger.info(
        f"{corpus.tokens:,} tokens, {len(tokenizer):,} words; {unknown:.1%} of the tokens are too rare to keep."
    )
    return corpus, tokenizer


def _continued(start: Start, method: Method, settings: Settings, old_tokenizer: Any, tokenizer: Any) -> Any:
    if head_of(start.config) != method.pretraining_head:
        logger.warning(f"{start.name} has no pre-training head, so the output weights start fresh.")
    model = load_weights(start.name, settings.apply_to(start.config), str(method.pretraining_head), new_head=True)
    if tokenizer is old_tokenizer:
        return model
    logger.info(f"{len(tokenizer) - len(old_tokenizer):,} new words join the vocabulary.")
    return transfer_vocabulary(model, old_tokenizer, tokenizer)


def own_vectors(
    run: Run, corpus: Corpus, tokenizer: Any, size: int, options: Options, time_share: float
) -> WordVectors:
    overrides = {"hidden_size": size, "num_train_epochs": options.vector_epochs, "threads": options.threads}
    settings = pretraining_settings(Start(VECTOR_METHOD.name, VECTOR_METHOD, None), run.size, overrides)
    config = settings.apply_to(VECTOR_METHOD.config_class(**vocabulary_settings(tokenizer)))
    model = VECTOR_METHOD.model_class(VECTOR_METHOD.pretraining_head)(config)
    _fit(run, "word vectors", VECTOR_METHOD, model, tokenizer, corpus, settings, time_share, fill_time=False)
    return WordVectors(model, tokenizer)


def _fit(
    run: Run,
    stage: str,
    method: Method,
    model: Any,
    tokenizer: Any,
    corpus: Corpus,
    settings: Settings,
    time_share: float,
    fill_time: bool,
) -> None:
    objective, counts = OBJECTIVES[str(method.objective)], torch.from_numpy(corpus.counts.copy())
    if objective.perplexity is not None:
        counts[list({model.config.bos_token_id, model.config.eos_token_id} - {None})] += corpus.lines
    model.observe_counts(counts)
    settings.arguments = objective.defaults(model.config) | settings.arguments
    run.fit(
        stage,
        lambda arguments: objective.trainer(model, tokenizer, corpus, settings.options, arguments),
        settings,
        time_share,
        fill_time,
    )
    objective.finish(model, tokenizer, corpus)
