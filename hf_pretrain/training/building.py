"""A new model's tokenizer, config and embedding matrix."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from transformers import PreTrainedModel, TokenizersBackend

from ..base.configuration_base import EncoderConfig
from ..base.scripts import is_segmented
from ..base.tokenization_base import TextTokenizer, WordTokenizer
from ..data.vocabulary import start_from_vectors, vocabulary_settings, word_embeddings
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..runs.run import Run
from .stage import Stage

logger = logging.getLogger(__name__)

# The writing system is told from the beginnings of the first texts.
_TEXTS_FOR_SCRIPT = 1000
_CHARACTERS_FOR_SCRIPT = 10_000
SUBWORDS_TAKE_NO_VECTORS = (
    "This model uses subword tokens, so word vectors cannot initialise its embedding matrix. Leave out --vectors."
)


def script_sample(texts: list[str]) -> Iterator[str]:
    """Return as much of `texts` as it takes to tell their writing system."""
    return (text[:_CHARACTERS_FOR_SCRIPT] for text in texts[:_TEXTS_FOR_SCRIPT])


def empty_tokenizer(stage: Stage, run: Run, texts: Iterable[str]) -> tuple[TextTokenizer, Iterator[str]]:
    """Return a tokenizer with no words yet that suits the first texts, and all the texts again."""
    rest = iter(texts)
    first_texts = list(islice(rest, _TEXTS_FOR_SCRIPT))
    rules = {"split_chinese": stage.options.split_chinese}
    if stage.options.split_chinese is None:
        rules["split_chinese"] = not is_segmented(script_sample(first_texts))
    if stage.options.lowercase is not None:
        rules["lowercase"] = stage.options.lowercase
    try:
        tokenizer = stage.method.tokenizer_class.from_words(**rules)
    except ValueError as error:
        raise InputError(str(error)) from None

    checkpoint = run.folder.any_checkpoint()
    if checkpoint is not None:
        # A resumed run must split text as it began to. The tagger's form of a tokenizer has those rules and no phrases.
        saved = type(tokenizer).from_pretrained(checkpoint).for_task("tagging").backend_tokenizer
        tokenizer.backend_tokenizer.normalizer = saved.normalizer
        tokenizer.backend_tokenizer.pre_tokenizer = saved.pre_tokenizer
    return tokenizer, chain(first_texts, rest)


def with_padding(tokenizer: TokenizersBackend) -> TokenizersBackend:
    """Return `tokenizer`, after giving it a padding token if it has none."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def new_config(stage: Stage, tokenizer: TextTokenizer, vectors: WordVectors | None) -> EncoderConfig:
    """Return the config of a new model that fits `tokenizer`, and whose embedding matrix can take `vectors`."""
    config = stage.method.config_class(method=stage.method.name, **vocabulary_settings(tokenizer))
    stage.settings.apply_to(config)
    tokenizer.match(config)
    if vectors is not None:
        setattr(config, config.embedding_size_field, vectors.vectors.shape[1])
    return config


def use_vectors(model: PreTrainedModel, tokenizer: TokenizersBackend, vectors: WordVectors) -> None:
    """Copy the vectors of the words that the tokenizer knows into the model's embedding matrix."""
    if not isinstance(tokenizer, WordTokenizer):
        raise InputError(SUBWORDS_TAKE_NO_VECTORS)
    vector_size = vectors.vectors.shape[1]
    embedding_size = word_embeddings(model).embedding_dim
    if vector_size != embedding_size:
        raise InputError(
            f"The vectors have {vector_size} dimensions, but the model's embedding matrix has {embedding_size}. "
            "Start from a METHOD name."
        )
    special_tokens = set(tokenizer.all_special_tokens)
    ordinary_words = (word for word in tokenizer.words if word not in special_tokens)
    n_shared = start_from_vectors(model, tokenizer, *vectors.covering(ordinary_words))
    if not n_shared:
        raise InputError("The vectors share no word with the text. Check their language, or leave out --vectors.")
    if vectors.has_learnt_words and not tokenizer.has_learnt_words:
        logger.warning(
            "This model reads single characters, so it uses only the characters' vectors. "
            "To use whole words, pass the vectors as the MODEL."
        )
    logger.info(f"{n_shared:,} of {len(tokenizer):,} words are initialised from the word vectors.")
