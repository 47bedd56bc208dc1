"""A BERT with random weights, and a vocabulary from the user's text."""

from collections import Counter
from collections.abc import Iterable

import transformers

from ...base.tokenization_base import encodable
from ...hub.registration import model_classes
from ...training.request import Trained
from ...training.settings import Options
from ...training.stage import Stage

_DEFAULT_WORDS = 30_000
_WORDS_PER_ENDING = 10
_ENDING_LENGTHS = (2, 3, 4)
_SHORTEST_STEM = 3
_LEAST_WORDS_WITH_ENDING = 3


def _count_words(texts: Iterable[str], tokenizer: "transformers.BertTokenizer") -> Counter[str]:
    normalizer = tokenizer.backend_tokenizer.normalizer
    pre_tokenizer = tokenizer.backend_tokenizer.pre_tokenizer
    chunks = Counter(chunk for text in texts for chunk in text.split())
    counts: Counter[str] = Counter()
    for chunk, count in chunks.items():
        normalized = normalizer.normalize_str(encodable(chunk))
        for word, _ in pre_tokenizer.pre_tokenize_str(normalized):
            counts[word] += count
    return counts


def _common_endings(words: Iterable[str], most: int) -> list[str]:
    endings = Counter(
        word[-length:] for word in words for length in _ENDING_LENGTHS if len(word) >= length + _SHORTEST_STEM
    )
    return [ending for ending, count in endings.most_common(most) if count >= _LEAST_WORDS_WITH_ENDING]


def _vocabulary(texts: Iterable[str], empty: "transformers.BertTokenizer", options: Options) -> dict[str, int]:
    """Return the ids of every character, the commonest words and the commonest endings.

    WordPiece's own trainer gives another vocabulary in every run.
    """
    counts = _count_words(texts, empty)
    most_words = options.max_vocab_size or _DEFAULT_WORDS
    special_tokens = sorted(empty.get_vocab(), key=empty.convert_tokens_to_ids)
    characters = sorted(set("".join(counts)))
    words = [word for word, count in counts.most_common(most_words) if count >= options.min_count]
    endings = _common_endings(counts, most_words // _WORDS_PER_ENDING)
    continuations = [f"##{subword}" for subword in (*characters, *endings)]
    tokens = dict.fromkeys([*special_tokens, *characters, *words, *continuations])
    return {token: index for index, token in enumerate(tokens)}


def new_bert(stage: Stage, texts: Iterable[str], head: str, fields: dict[str, object]) -> Trained:
    """Return a BERT of the stage's size with this `head` and these further config `fields`."""
    rules = {
        "do_lower_case": stage.options.lowercase is not False,
        "strip_accents": False,
        "tokenize_chinese_chars": stage.options.split_chinese is not False,
    }
    vocabulary = _vocabulary(texts, transformers.BertTokenizer(**rules), stage.options)
    config = stage.settings.apply_to(transformers.BertConfig(vocab_size=len(vocabulary)))
    config.update(fields)
    tokenizer = transformers.BertTokenizer(vocabulary, model_max_length=config.max_position_embeddings, **rules)
    return Trained(model_classes(config)[head].from_config(config), tokenizer)
