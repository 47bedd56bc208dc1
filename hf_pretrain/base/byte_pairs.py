"""Byte-pair encoding over UTF-8 bytes, which can spell any text."""

from collections.abc import Iterator, Mapping

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_REPEATS_AT_ONCE = 10_000


def _repeated_words(counts: Mapping[str, int]) -> Iterator[str]:
    """Yield texts in which each word occurs as often as `counts` says, since the trainer reads only text."""
    for word, count in counts.items():
        for remaining in range(count, 0, -_REPEATS_AT_ONCE):
            yield f"{word} " * min(remaining, _REPEATS_AT_ONCE)


def byte_pair_backend(counts: Mapping[str, int], size: int, special_tokens: list[str]) -> Tokenizer:
    """Return a tokenizer of up to `size` tokens, learnt from the counts of words as its pre-tokenizer gives them."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(_repeated_words(counts), trainer)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    backend.encode_special_tokens = True
    return backend
