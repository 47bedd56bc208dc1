"""Word2vec's tokenizer, which holds its learned phrases as ordinary `tokenizers` rules."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from tokenizers import Regex, Tokenizer, normalizers
from transformers import PreTrainedConfig

from ...base.lexicon import stem_pattern
from ...base.scripts import HAN, LETTER, UNIT_BOUNDARY
from ...base.subword_tokenizer import SubwordTokenizer
from ...base.subwords import Subwords
from ...base.tokenization_base import spelling_rules
from ...base.words import matches_of

_BEFORE_WORD = rf"(?<!{LETTER})(?<!{LETTER}['’])"
_AFTER_WORD = rf"(?!['’]?{LETTER})"
_CLITIC_PATTERN = r"'(?i:s|re|ve|ll|d|m)\b"
_TASKS_WITH_STEMS = ("classification", "multi-label", "regression")
_BUCKETS_PER_WORD = 10
_MOST_BUCKETS = 2_000_000
_PREFIX_TREE_DEPTH = 3
_MIN_KEYS_TO_BRANCH = 4
_MAX_CASED_SHARE = 0.01  # A few marks such as "[UNK]" or "NUMBER" do not make a vocabulary cased.
_KEYS_PER_DECOMPOSED_KEY = 10  # A vocabulary counts as composed if at most one in this many non-ASCII keys is not.


def _escaped_for_regex(text: str) -> str:
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)


def _prefix_tree(endings: dict[str, str], depth: int = _PREFIX_TREE_DEPTH) -> str:
    """Return a pattern for any key followed by its value. It branches letter by letter, so few choices are tried."""
    if depth == 0 or len(endings) < _MIN_KEYS_TO_BRANCH:
        choices = [_escaped_for_regex(key) + ending for key, ending in endings.items()]
    else:
        branches: dict[str, dict[str, str]] = defaultdict(dict)
        for key, ending in endings.items():
            branches[key[:1]][key[1:]] = ending
        choices = [_escaped_for_regex(letter) + _prefix_tree(rest, depth - 1) for letter, rest in branches.items()]
    return "(?:" + "|".join(choices) + ")"


def _phrase_rule(pairs: Iterable[tuple[str, str]]) -> normalizers.Normalizer:
    """Return a rule that replaces the space inside each pair with `_`, left to right and without overlap."""
    followers: dict[str, dict[str, str]] = defaultdict(dict)
    for first, second in pairs:
        followers[first][second] = ""
    # \K limits the replacement to the space. \G is the end of the last match, whose second word is taken.
    gaps = {first: rf"\K[\s\x1c-\x1f]+(?={_prefix_tree(seconds)}{_AFTER_WORD})" for first, seconds in followers.items()}
    return normalizers.Replace(Regex(rf"{_BEFORE_WORD}(?:\A|(?!\G)){_prefix_tree(gaps)}"), "_")


def _splits_clitics(keys: Sequence[str]) -> bool:
    """Return whether the keys spell "don't" as `do n't`. Of the two spellings, the more frequent comes first."""
    for key in keys:
        if key.endswith("n't"):
            return key == "n't"
    return False


class Word2VecTokenizer(SubwordTokenizer):
    """This tokenizer gives words, punctuation marks and learned phrases: "New York" becomes `new_york`."""

    @classmethod
    def from_keys(cls, keys: Sequence[str], has_subwords: bool = False) -> Self:
        """Return a tokenizer for vectors trained elsewhere. Ids are the rows; missing special tokens come last."""
        missing_specials = [token for token in cls.named_tokens.values() if token not in keys]
        rules = cls._rules_that_spelt(keys, has_subwords)
        spaced_keys = sorted((key for key in keys if len(key.split()) > 1), key=len, reverse=True)
        patterns = [_escaped_for_regex(key) + _AFTER_WORD for key in spaced_keys]
        splits_clitics = _splits_clitics(keys)
        if splits_clitics:
            rules.append(normalizers.Replace("’", "'"))
            rules.append(normalizers.Replace(Regex(rf"(?<={LETTER})(?=(?i:n't)\b|{_CLITIC_PATTERN})"), " "))
            patterns.append(_CLITIC_PATTERN)
        patterns.append(cls.token_pattern)
        return cls._build(
            [*keys, *missing_specials],
            rules,
            "|".join(patterns),
            spans_whitespace=bool(spaced_keys),
            own_pattern=splits_clitics,
        )

    @classmethod
    def _rules_that_spelt(cls, keys: Sequence[str], has_subwords: bool) -> list[normalizers.Normalizer]:
        """Return the normalizers for these keys. Each rule holds only if the keys were spelt by it."""
        cased = [key for key in keys if key != key.lower()]
        lowercase = len(cased) <= _MAX_CASED_SHARE * len(keys)
        non_ascii = [key for key in keys if not key.isascii()]
        decomposed = [key for key in non_ascii if not unicodedata.is_normalized("NFC", key) or "i\u0307" in key]
        has_chinese_words = any(re.search(HAN + HAN, key) for key in keys)

        rules = []
        # Composing would hide the decomposed keys. With subwords, a word has a vector however it is spelt.
        tolerated = 0 if has_subwords else len(non_ascii) / _KEYS_PER_DECOMPOSED_KEY
        if len(decomposed) <= tolerated:
            rules.extend(spelling_rules(lowercase))
        rules.append(cls._basic_normalizer(lowercase, split_chinese=not has_chinese_words))
        if not any(re.search(UNIT_BOUNDARY, key) for key in non_ascii):
            rules.append(normalizers.Replace(Regex(UNIT_BOUNDARY), " "))
        return rules

    def match(self, config: PreTrainedConfig) -> None:
        if config.subwords:
            config.subword_buckets = config.subword_buckets or min(_BUCKETS_PER_WORD * len(self), _MOST_BUCKETS)
            self.set_subwords(Subwords(config.min_subword_length, config.max_subword_length, config.subword_buckets))

    def with_phrases(self, passes: Sequence[Sequence[tuple[str, str]]]) -> Self:
        """Return a copy that joins each pass's pairs of words in turn. Add the joined words with `with_words`."""
        rules = [_phrase_rule(pairs) for pairs in passes if pairs]
        if not rules:
            return self
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence([*backend.normalizer, *rules])
        return self._rebuilt(backend, spans_whitespace=True, phrase_rules=self._phrase_rules + len(rules))

    def with_stems(self, stems: Sequence[str] | None) -> Self:
        """Return a copy that knows these, and splits a word after the longest that it starts with. None undoes that."""
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        has_stems = stems is not None
        pattern = self.token_pattern if stems is None else stem_pattern(stems, self.token_pattern)
        backend.pre_tokenizer = matches_of(pattern)
        return self._rebuilt(backend, own_pattern=has_stems, has_stems=has_stems).with_words(stems or ())

    def for_task(self, task: str) -> Self:
        """Return the tokenizer for a task. A tagger's joins no phrases, since every word needs its own tag."""
        if self.init_kwargs.get("has_stems") and task not in _TASKS_WITH_STEMS:
            return self.with_stems(None).for_task(task)
        if task != "tagging" or not self._phrase_rules:
            return super().for_task(task)
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence(list(backend.normalizer)[: -self._phrase_rules])
        return self._rebuilt(backend, phrase_rules=0).for_task(task)

    @property
    def _phrase_rules(self) -> int:
        """Return how many of the normalizers, at the end, join phrases."""
        return self.init_kwargs.get("phrase_rules", 0)
