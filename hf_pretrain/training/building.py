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


def empty_tokenizer(stage: Stage, run: Run, texts: Iterable[str]) -> tuple[TextTokenizer, Iterator[str]]:
    """A tokenizer with no words yet, suited to the first texts; and all the texts again."""
    rest, options = iter(texts), stage.options
    sample, split_chinese = list(islice(rest, 1000)), options.split_chinese
    if split_chinese is None:
        split_chinese = not is_segmented(text[:10_000] for text in sample)
    case = {} if options.lowercase is None else {"lowercase": options.lowercase}
    try:
        tokenizer = stage.method.tokenizer_class.from_words(split_chinese=split_chinese, **case)
    except ValueError as error:
        raise InputError(str(error)) from None
    if checkpoint := run.folder.any_checkpoint():
        # The release that began the run may have split text by other rules. A tagger's tokenizer has no phrases.
        saved = type(tokenizer).from_pretrained(checkpoint).for_task("tagging").backend_tokenizer
        tokenizer.backend_tokenizer.normalizer, tokenizer.backend_tokenizer.pre_tokenizer = (
            saved.normalizer,
            saved.pre_tokenizer,
        )
    return tokenizer, chain(sample, rest)


def with_padding(tokenizer: TokenizersBackend) -> TokenizersBackend:
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def new_config(stage: Stage, tokenizer: TextTokenizer) -> EncoderConfig:
    method, vectors = stage.method, stage.request.vectors
    config = stage.settings.apply_to(method.config_class(method=method.name, **vocabulary_settings(tokenizer)))
    tokenizer.match(config)
    if vectors is not None:
        setattr(config, config.embedding_size_field, vectors.vectors.shape[1])
    return config


def use_vectors(model: PreTrainedModel, tokenizer: TokenizersBackend, vectors: WordVectors) -> None:
    if not isinstance(tokenizer, WordTokenizer):
        raise InputError(
            "This model uses subword tokens, so word vectors cannot initialise its embedding matrix. "
            "Leave out --vectors."
        )
    width, wanted = vectors.vectors.shape[1], word_embeddings(model).embedding_dim
    if width != wanted:
        raise InputError(
            f"The vectors have {width} dimensions, but the model's embedding matrix has {wanted}. "
            "Start from a METHOD name."
        )
    if not (found := start_from_vectors(model, tokenizer, vectors.words, vectors.vectors)):
        raise InputError("The vectors share no word with the text. Check their language, or leave out --vectors.")
    if vectors.has_learnt_words and not tokenizer.has_learnt_words:
        logger.warning(
            "This model reads single characters, so it uses only the characters' vectors. "
            "To use whole words, pass the vectors as the MODEL."
        )
    logger.info(f"{found:,} of {len(tokenizer):,} words are initialised from the word vectors.")
