"""A model with a head for a task, and its tokenizer."""

import copy
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..base.spelling import SpellingTokenizer
from ..data.encoding import Encoder
from ..data.examples import Example, texts_of
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import load_tokenizer, load_weights
from ..models.table import TASK_HEADS
from ..training.corpus import Corpus
from .settings import Settings
from .start import Start, empty_tokenizer, new_config, use_vectors
from .tasks.base import Task
from .tasks.lookup import trained_task

logger = logging.getLogger(__name__)

# What an earlier head may have left in a config.
_HEAD_FIELDS = {"symmetric": False, "score_mean": 0.0, "score_scale": 1.0, "tasks": None, "selected_task": None}


def _texts(examples: Iterable[Example]) -> Iterable[str]:
    return (text for example in examples for text in texts_of(example))


def first_tokenizer(start: Start, examples: list[Example], settings: Settings) -> Any:
    """One that splits text as the finished model's will."""
    if start.method is None or not start.is_new:
        return load_tokenizer(start.name)
    return empty_tokenizer(start.method, _texts(examples), settings)[0]


def _with_task_words(
    tokenizer: Any, examples: list[Example], raw: Corpus | None, settings: Settings, vectors: WordVectors | None
) -> Any:
    counts: Counter[str] = Counter()
    if isinstance(tokenizer, SpellingTokenizer):
        # Each given word is one token, so it must not be split again here.
        spelt = Counter(word for words in map(Encoder(tokenizer).words, examples) for word in words)
        for word, count in (spelt + Counter(raw.frequent_words(1) if raw else {})).items():
            counts[tokenizer.table_key(word)] += count
    else:
        counts.update(Corpus.scan(_texts(examples), tokenizer).frequent_words(1))
    # With few texts, a word seen once is still worth having.
    least = 1 if len(examples) < 1000 and raw is None else settings.options.min_count
    kept = {word: count for word, count in counts.most_common() if count >= least}
    kept |= {word: 1 for word in (vectors.words if vectors else []) if word not in kept}
    return tokenizer.with_counts(kept, settings.options.max_vocab_size)


def build(
    start: Start,
    task: Task,
    examples: list[Example],
    raw: Corpus | None,
    settings: Settings,
    vectors: WordVectors | None,
) -> tuple[Any, Any]:
    """`raw` is unlabelled text whose words a new model should know too."""
    tokenizer, method = first_tokenizer(start, examples, settings), start.method
    if start.is_new and method is not None:
        tokenizer = _with_task_words(tokenizer, examples, raw, settings, vectors)
        config = new_config(method, tokenizer, settings, vectors)
        config.update(task.config_fields())
        tokenizer = task.prepare(tokenizer, config, examples)
        model = method.model_class(TASK_HEADS[task.name])(config)
    else:
        config, old_task = settings.apply_to(copy.deepcopy(start.config)), trained_task(start.config)
        if method and method.reads_characters and old_task is None:
            tokenizer = _with_task_words(tokenizer.with_words([], keep=False), examples, raw, settings, vectors)
            config.vocab_size = len(tokenizer)
            if vectors is not None:
                setattr(config, config.embedding_size_field, vectors.vectors.shape[1])
        tokenizer = _ready_for(task, tokenizer, start)
        config.pad_token_id = tokenizer.pad_token_id
        keeps_head = old_task is not None and task.fits_head_of(old_task)
        if not keeps_head:
            config.update({name: value for name, value in _HEAD_FIELDS.items() if method and hasattr(config, name)})
            config.update(task.config_fields() | ({"is_encoder_decoder": False} if method else {}))
            tokenizer = task.prepare(tokenizer, config, examples)
        model = load_weights(start.name, config, TASK_HEADS[task.name], new_head=True)
        if old_task is not None and not keeps_head:
            logger.warning(f"{start.name} was trained for other labels, so its head starts fresh.")
            old, model = model, type(model)(config)
            model.base_model.load_state_dict(old.base_model.state_dict())
    if vectors is not None:
        use_vectors(model, tokenizer, vectors)
    if method is not None:
        tokenizer = tokenizer.for_task(task.name)
    if settings.options.max_length:
        tokenizer.model_max_length = min(tokenizer.model_max_length, settings.options.max_length)
    return model, tokenizer


def _ready_for(task: Task, tokenizer: Any, start: Start) -> Any:
    """What a tokenizer from elsewhere may lack."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    is_unspaced = getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", None) is False
    if start.method is None and task.by_word and is_unspaced:
        # Byte-level vocabularies spell a word with the space before it.
        return type(tokenizer).from_pretrained(start.name, add_prefix_space=True, pad_token=tokenizer.pad_token)
    return tokenizer
