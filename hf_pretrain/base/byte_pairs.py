"""Byte-pair encoding over UTF-8 bytes, which can spell any text."""

from collections.abc import Iterator, Mapping

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_REPEATS_AT_ONCE = 10_000


def byte_pair_backend(counts: Mapping[str, int], size: int, special_tokens: list[str]) -> Tokenizer:
    """A tokenizer of up to `size` tokens, learnt from the counts of words as its pre-tokenizer gives them."""

    def repeated() -> Iterator[str]:
        for word, count in counts.items():
            yield from (f"{word} " * min(left, _REPEATS_AT_ONCE) for left in range(count, 0, -_REPEATS_AT_ONCE))

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(repeated(), trainer)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()
    backend.encode_special_tokens = True
    return backend
