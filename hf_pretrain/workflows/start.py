"""What a training command starts from: a METHOD with random weights, or a saved MODEL."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..base.tokenization_base import WordTokenizer, is_segmented_chinese
from ..data.vocabulary import start_from_vectors, vocabulary_settings, word_embeddings
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import ModelName, load_config
from ..models.table import METHODS, Method, method_of
from .settings import Settings

logger = logging.getLogger(__name__)


@dataclass
class Start:
    """`config` is None for a METHOD; `method` is None for a model that is not one of ours."""

    name: str
    method: Method | None
    config: Any

    @classmethod
    def find(cls, name: ModelName) -> "Start":
        # A string that is a method's name means the method, as `./word2vec` or a Path means the folder.
        if isinstance(name, str) and name in METHODS:
            if Path(name, "config.json").exists():
                logger.warning(f"Starting {name} from random weights. For the folder of that name, write ./{name}.")
            return cls(name, METHODS[name], None)
        config = load_config(name)
        return cls(str(name), method_of(config), config)

    @property
    def is_new(self) -> bool:
        return self.config is None

    @property
    def is_large(self) -> bool:
        """Whether these are weights far wider than a `small` preset's, such as converted ones."""
        return getattr(self.config, "hidden_size", 0) >= 512

    @property
    def config_class(self) -> Any:
        return self.method.config_class if self.method else type(self.config)

    @property
    def public_name(self) -> str | None:
        """For a card: a Hub id, or a folder's name without its path."""
        if self.is_new:
            return None
        return Path(self.name).resolve().name if Path(self.name).exists() else self.name


def empty_tokenizer(method: Method, texts: Iterable[str], settings: Settings) -> tuple[Any, Iterator[str]]:
    """A tokenizer with no words yet, suited to the first texts; and all the texts again."""
    rest = iter(texts)
    sample = list(islice(rest, 1000))
    split_chinese = settings.options.split_chinese
    if split_chinese is None:
        split_chinese = not is_segmented_chinese(text[:10_000] for text in sample)
    case = {} if settings.options.lowercase is None else {"lowercase": settings.options.lowercase}
    try:
        tokenizer = method.tokenizer_class.from_words(split_chinese=split_chinese, **case)
    except ValueError as error:
        raise InputError(str(error)) from None
    return tokenizer, chain(sample, rest)


def new_config(method: Method, tokenizer: Any, settings: Settings, vectors: WordVectors | None) -> Any:
    config = settings.apply_to(method.config_class(method=method.name, **vocabulary_settings(tokenizer)))
    tokenizer.match(config)
    if vectors is not None:
        setattr(config, config.embedding_size_field, vectors.vectors.shape[1])
    return config


def use_vectors(model: Any, tokenizer: Any, vectors: WordVectors) -> None:
    if not isinstance(tokenizer, WordTokenizer):
        raise InputError("This model reads pieces of words, so word vectors cannot start it. Leave out --vectors.")
    width, wanted = vectors.vectors.shape[1], word_embeddings(model).embedding_dim
    if width != wanted:
        raise InputError(
            f"The vectors have {width} dimensions and the model's words {wanted}. Start from a METHOD name."
        )
    found = start_from_vectors(model, tokenizer, vectors.words, vectors.vectors)
    if not found:
        raise InputError("The vectors share no word with the text. Check their language, or leave out --vectors.")
    logger.info(f"{found:,} of {len(tokenizer):,} words start from the vectors.")
