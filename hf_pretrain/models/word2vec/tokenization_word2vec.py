"""Word2vec's tokenizer, which holds its learned phrases as ordinary `tokenizers` rules."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from tokenizers import Regex, Tokenizer, normalizers

from ...base.scripts import HAN, LETTER, UNIT_BOUNDARY
from ...base.tokenization_base import WordTokenizer, spelling_rules

_WORD_START = rf"(?<!{LETTER})(?<!{LETTER}['’])"
_CLITIC = r"'(?i:s|re|ve|ll|d|m)\b"
_WORD_END = rf"(?!['’]?{LETTER})"


def _literal(text: str) -> str:
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)


def _prefix_tree(endings: dict[str, str], depth: int = 3) -> str:
    """A pattern for any key followed by its value, branching letter by letter so that few choices are ever tried."""
    if depth == 0 or len(endings) < 4:
        return "(?:" + "|".join(_literal(key) + ending for key, ending in endings.items()) + ")"
    branches: dict[str, dict[str, str]] = defaultdict(dict)
    for key, ending in endings.items():
        branches[key[:1]][key[1:]] = ending
    return "(?:" + "|".join(_literal(first) + _prefix_tree(rest, depth - 1) for first, rest in branches.items()) + ")"


def _phrase_rule(pairs: Iterable[tuple[str, str]]) -> normalizers.Normalizer:
    """Replaces the space inside each pair with `_`, left to right and without overlap."""
    followers: dict[str, dict[str, str]] = defaultdict(dict)
    for first, second in pairs:
        followers[first][second] = ""
    # \K limits the replacement to the space. \G is the end of the last match, whose second word is taken.
    gaps = {first: rf"\K[\s\x1c-\x1f]+(?={_prefix_tree(seconds)}{_WORD_END})" for first, seconds in followers.items()}
    return normalizers.Replace(Regex(rf"{_WORD_START}(?:\A|(?!\G)){_prefix_tree(gaps)}"), "_")


class Word2VecTokenizer(WordTokenizer):
    """Words, punctuation marks and learned phrases: "New York" becomes `new_york`."""

    @classmethod
    def from_keys(cls, keys: Sequence[str]) -> Self:
        """A tokenizer for vectors trained elsewhere. Ids are the rows; missing special tokens follow the last."""
        specials = [token for token in cls.named_tokens.values() if token not in keys]
        # A few marks such as "[UNK]" or "NUMBER" do not make a vocabulary cased.
        is_cased = sum(key != key.lower() for key in keys) > 0.01 * len(keys)
        has_chinese_words = any(re.search(HAN * 2, key) for key in keys)
        spaced = sorted((key for key in keys if len(key.split()) > 1), key=len, reverse=True)
        foreign, lowercase = [key for key in keys if not key.isascii()], not is_cased
        # Each rule holds only if the keys were spelt by it.
        is_composed = (
            sum(not unicodedata.is_normalized("NFC", key) or "i\u0307" in key for key in foreign) <= len(foreign) / 10
        )
        rules = [*spelling_rules(lowercase) * is_composed, cls._basic_normalizer(lowercase, not has_chinese_words)]
        rules += [normalizers.Replace(Regex(UNIT_BOUNDARY), " ")] * (
            not any(re.search(UNIT_BOUNDARY, key) for key in foreign)
        )
        # Of two spellings, the more frequent comes first.
        splits_clitics = next((key for key in keys if key.endswith("n't")), None) == "n't"
        if splits_clitics:
            rules += [
                normalizers.Replace("’", "'"),
                normalizers.Replace(Regex(rf"(?<={LETTER})(?=(?i:n't)\b|{_CLITIC})"), " "),
            ]
        pattern = "|".join(
            [*(_literal(key) + _WORD_END for key in spaced), *[_CLITIC] * splits_clitics, cls.token_pattern]
        )
        return cls._build([*keys, *specials], rules, pattern, spans_whitespace=bool(spaced), own_pattern=splits_clitics)

    def with_phrases(self, passes: Sequence[Sequence[tuple[str, str]]]) -> Self:
        """A copy that joins each pass's pairs of words in turn. Add the joined words with `with_words`."""
        rules = [_phrase_rule(pairs) for pairs in passes if pairs]
        if not rules:
            return self
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence([*backend.normalizer, *rules])
        return self._rebuilt(backend, spans_whitespace=True, phrase_rules=self._phrase_rules + len(rules))

    def for_task(self, task: str) -> Self:
        """A tagger's joins no phrases, since every word needs its own tag."""
        if task != "tagging" or not self._phrase_rules:
            return super().for_task(task)
        backend = Tokenizer.from_str(self.backend_tokenizer.to_str())
        backend.normalizer = normalizers.Sequence(list(backend.normalizer)[: -self._phrase_rules])
        return self._rebuilt(backend, phrase_rules=0).for_task(task)

    @property
    def _phrase_rules(self) -> int:
        return self.init_kwargs.get("phrase_rules", 0)
