"""The inputs of a model that tags words or reads their spelling."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

import tokenizers

from ...base.characters import SENTENCE_END, framed, spell
from ...base.tagging_tokenizer import token_features, visible_word
from ...base.words import in_units, with_spaces_at
from .backend import Normalizer, warn_of_cut
from .inputs import Inputs, Tokenized

_CACHED_WORDS = 100_000


class WordInputs(Inputs):
    def __init__(self, tokenizer: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        self._normalize = Normalizer(tokenizer)
        super().__init__(tokenizer, settings)
        self._word_ids = lru_cache(_CACHED_WORDS)(self._tokenizer.ids)
        self._word_pattern = re.compile(settings["word_pattern"])
        self._token_pattern = re.compile(settings["token_pattern"])
        longest_first = sorted(settings["added_tokens"], key=len, reverse=True)
        self._added_pattern = "|".join(map(re.escape, longest_first))

    def __call__(self, example: dict[str, Any]) -> Tokenized:
        is_split = self.settings["task"] == "tagging" or (self.settings["word_rule"] and "text_pair" not in example)
        return self._sentence(example) if is_split else super().__call__(example)

    def _sentence(self, example: dict[str, Any]) -> Tokenized:
        """Return the inputs for a list of words, or for a text that is first split into words."""
        if "tokens" in example:
            text = None
            words = example["tokens"]
        else:
            text = " ".join(example.values())
            words = self._split(text)
        given = [word if word.strip() else "\ufffd" for word in words]
        shown = given
        if self.settings["word_rule"]:
            shown = [visible_word(word, self._normalize) for word in given]
        encoded = self._spell_words(shown) if self.settings["max_characters"] else self._split_words(shown)
        if self.settings["word_rule"]:
            encoded.others["word_features"] = token_features(given, encoded.word_ids)
        return encoded._replace(words=words, text=text)

    def _split(self, text: str) -> list[str]:
        if self.settings["word_rule"] == "spans" or self.settings["tag_from_spans"]:
            offsets = [match.span() for match in self._word_pattern.finditer(text)]
            return [text[start:end] for start, end in in_units(text, offsets)]
        return self._word_pattern.findall(with_spaces_at(self.settings["boundaries"], text))

    def _split_words(self, words: list[str]) -> Tokenized:
        """Return each word's tokens, between the special tokens that the model has around a text."""
        before, after = self.settings["frame"]
        ids = list(before)
        word_ids: list[int | None] = [None] * len(before)
        for index, word in enumerate(words):
            own = self._word_ids(word)
            ids += own
            word_ids += [index] * len(own)
        ids += after
        word_ids += [None] * len(after)
        type_before, text_type, type_after = self.settings["frame_types"]
        types = type_before + [text_type] * (len(ids) - len(before) - len(after)) + type_after
        return Tokenized(ids, {"token_type_ids": types}, word_ids=word_ids)

    def _spell_words(self, words: list[str]) -> Tokenized:
        """Return one token for each word, with its characters."""
        keys = [self._normalize(word).replace(" ", "") for word in words]
        spellings = words if self.settings["spells_original"] else keys
        others = {"char_ids": list(map(self._characters, spellings))}
        return Tokenized(list(map(self._id, keys)), others, word_ids=list(range(len(words))))

    def _encode(self, texts: list[str]) -> Tokenized:
        if not self.settings["max_characters"]:
            return super()._encode(texts)
        boundary = self.settings["pair_boundary"] if len(texts) == 2 else []
        ids: list[int] = []
        characters: list[Any] = []
        for number, tokens in enumerate(self._truncated(list(map(self._tokens, texts)), len(boundary))):
            if number > 0:
                ids += boundary
                characters += [framed([SENTENCE_END], self.settings["max_characters"])] * len(boundary)
            ids += [self._id(key) for key, _ in tokens]
            characters += [self._characters(spelling) for _, spelling in tokens]
        return Tokenized(ids, {"char_ids": characters})

    def _tokens(self, text: str) -> list[tuple[str, str]]:
        """Return each token of a text as the vocabulary has it, and as the model reads its characters."""
        normalized = self._normalize(text)
        parts = re.split(f"({self._added_pattern})", normalized) if self._added_pattern else [normalized]
        keys: list[str] = []
        for number, part in enumerate(parts):
            is_added_token = number % 2 == 1
            keys += [part] if is_added_token else self._token_pattern.findall(part)
        spellings = self._as_written(keys, text) if self.settings["spells_original"] else keys
        return list(zip(keys, spellings, strict=True))

    def _as_written(self, keys: list[str], text: str) -> list[str]:
        """Return the part of `text` that each key came from. The normalizer only adds spaces and changes the case."""
        letters = "".join(self._composed(text).split())
        sizes = [len("".join(key.split())) for key in keys]
        owners = list(range(len(letters)))  # For each normalized character, the letter that it came from.
        if len(letters) != sum(sizes):
            owners = [index for index, letter in enumerate(letters) for _ in self._normalize(letter).strip()]
        written = []
        start = 0
        for size in sizes:
            own = owners[start : start + size]
            written.append(letters[own[0] : own[-1] + 1] if own else "")
            start += size
        return written

    def _truncated(self, parts: list[list[Any]], special_tokens: int) -> list[list[Any]]:
        """Return the tokens of a text or a pair that fit the model. The longer of a pair is cut first."""
        max_length = self.settings["max_length"]
        lengths = list(map(len, parts))
        if not max_length or sum(lengths) + special_tokens <= max_length:
            return parts
        warn_of_cut(max_length)
        room = max_length - special_tokens
        kept = [room]
        if len(parts) == 2:
            shorter = min(*lengths, room // 2)
            kept = [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]
        if self.settings["truncation_side"] == "left":
            return [part[len(part) - count :] for part, count in zip(parts, kept, strict=True)]
        return [part[:count] for part, count in zip(parts, kept, strict=True)]

    def _id(self, key: str) -> int:
        if key in self.settings["added_tokens"]:
            return self.settings["added_tokens"][key]
        found = self._tokenizer.token_to_id(key)
        return self.settings["unk_token_id"] if found is None else found

    def _composed(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self.settings["composes"] else text

    def _characters(self, word: str) -> tuple[int, ...]:
        return spell(self._composed(word), self.settings["max_characters"])
