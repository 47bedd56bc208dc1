"""The inputs of a model that tags words or reads their spelling."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

import tokenizers

from ...base.characters import SENTENCE_END, framed, spell
from ...base.subwords import Subwords, subword_row
from ...base.tagging_tokenizer import token_features, visible_word
from ...base.words import in_units, with_spaces_at
from .backend import Normalizer, warn_of_cut
from .inputs import Inputs, Tokenized

_MAX_REMEMBERED_WORDS = 100_000
_BLANK_WORD_STAND_IN = "\ufffd"
# A token as the vocabulary has it, which is its key, and as the model reads its characters.
_SpelledToken = tuple[str, str]


class WordInputs(Inputs):
    """These inputs also say which word each token is from, and give the characters to a model that reads them."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        self._normalize = Normalizer(tokenizer)
        super().__init__(tokenizer, settings)
        self._reads_characters = bool(settings["max_characters"])
        self._subwords = Subwords(*settings["subwords"]) if settings.get("subwords") else None
        self._subword_ids = lru_cache(_MAX_REMEMBERED_WORDS)(self._tokenizer.ids)
        self._word_pattern = re.compile(settings["word_pattern"])
        self._token_pattern = re.compile(settings["token_pattern"])
        longest_first = sorted(settings["added_tokens"], key=len, reverse=True)
        self._added_token_pattern = "|".join(map(re.escape, longest_first))

    def __call__(self, example: dict[str, Any]) -> Tokenized:
        if self.settings["task"] == "tagging":
            return self._encode_sentence(example)
        if self.settings["word_rule"] and "text_pair" not in example:
            return self._encode_sentence(example)
        return super().__call__(example)

    def _encode_sentence(self, example: dict[str, Any]) -> Tokenized:
        """Return the inputs for a list of words, or for a text that is first split into words."""
        if "tokens" in example:
            text = None
            words = example["tokens"]
        else:
            text = " ".join(example.values())
            words = self._split_into_words(text)
        nonblank_words = [word if word.strip() else _BLANK_WORD_STAND_IN for word in words]
        if self.settings["word_rule"]:
            visible_words = [visible_word(word, self._normalize) for word in nonblank_words]
            tokenized = self._encode_words(visible_words)
            tokenized.other_inputs["word_features"] = token_features(nonblank_words, tokenized.word_ids)
        else:
            tokenized = self._encode_words(nonblank_words)
        return tokenized._replace(words=words, text=text)

    def _split_into_words(self, text: str) -> list[str]:
        if self.settings["word_rule"] == "spans" or self.settings["tag_from_spans"]:
            offsets = [match.span() for match in self._word_pattern.finditer(text)]
            return [text[start:end] for start, end in in_units(text, offsets)]
        return self._word_pattern.findall(with_spaces_at(self.settings["boundaries"], text))

    def _encode_words(self, words: list[str]) -> Tokenized:
        if self._reads_characters:
            return self._encode_with_characters(words)
        tokenized = self._encode_as_subwords(words)
        if self._subwords is not None:
            keys = [key for word in words for key, _ in self._spelled_tokens(word)]
            tokenized.other_inputs["subword_ids"] = self._subword_rows(keys, self._subwords)
        return tokenized

    def _subword_rows(self, keys: list[str], subwords: Subwords) -> list[tuple[int, ...]]:
        """Return each token's row of `subword_ids`, which is that of no word if the vocabulary has the token."""
        unknown_words = [key if self._tokenizer.token_to_id(key) is None else "" for key in keys]
        return [subword_row(word, subwords) for word in unknown_words]

    def _encode_as_subwords(self, words: list[str]) -> Tokenized:
        """Return each word's tokens, between the special tokens that the model has around a text."""
        ids_before, ids_after = self.settings["frame"]
        ids = list(ids_before)
        word_ids: list[int | None] = [None] * len(ids_before)
        for index, word in enumerate(words):
            subword_ids = self._subword_ids(word)
            ids += subword_ids
            word_ids += [index] * len(subword_ids)
        n_subwords = len(ids) - len(ids_before)
        ids += ids_after
        word_ids += [None] * len(ids_after)
        types_before, text_type, types_after = self.settings["frame_types"]
        type_ids = types_before + [text_type] * n_subwords + types_after
        return Tokenized(ids, {"token_type_ids": type_ids}, word_ids=word_ids)

    def _encode_with_characters(self, words: list[str]) -> Tokenized:
        """Return one token for each word, with its characters."""
        keys = [self._normalize(word).replace(" ", "") for word in words]
        spellings = words if self.settings["spells_original"] else keys
        ids = [self._token_id(key) for key in keys]
        char_ids = [self._character_ids(spelling) for spelling in spellings]
        return Tokenized(ids, {"char_ids": char_ids}, word_ids=list(range(len(words))))

    def _encode_texts(self, texts: list[str]) -> Tokenized:
        """Return the inputs for one text or for a pair, with each token's characters if the model reads them."""
        if not self._reads_characters and self._subwords is None:
            return super()._encode_texts(texts)
        boundary_ids = []
        if len(texts) == 2:
            boundary_ids = self.settings["pair_boundary"]
        tokens_by_text = [self._spelled_tokens(text) for text in texts]
        tokens_by_text = self._truncated(tokens_by_text, len(boundary_ids))
        if self._subwords is not None:
            return self._with_subwords(tokens_by_text, boundary_ids, self._subwords)
        ids: list[int] = []
        char_ids: list[list[int] | tuple[int, ...]] = []
        for index, tokens in enumerate(tokens_by_text):
            if index > 0:
                ids += boundary_ids
                char_ids += [framed([SENTENCE_END], self.settings["max_characters"])] * len(boundary_ids)
            ids += [self._token_id(key) for key, _ in tokens]
            char_ids += [self._character_ids(spelling) for _, spelling in tokens]
        return Tokenized(ids, {"char_ids": char_ids})

    def _with_subwords(
        self, tokens_by_text: list[list[_SpelledToken]], boundary_ids: list[int], subwords: Subwords
    ) -> Tokenized:
        """Return the inputs for the tokens of one text or of a pair, with the n-grams of the unknown ones."""
        ids: list[int] = []
        rows: list[tuple[int, ...]] = []
        for index, tokens in enumerate(tokens_by_text):
            if index > 0:
                ids += boundary_ids
                rows += [subword_row("", subwords)] * len(boundary_ids)
            keys = [key for key, _ in tokens]
            ids += map(self._token_id, keys)
            rows += self._subword_rows(keys, subwords)
        return Tokenized(ids, {"subword_ids": rows})

    def _spelled_tokens(self, text: str) -> list[_SpelledToken]:
        """Return the key and the spelling of each token of a text."""
        normalized = self._normalize(text)
        parts = [normalized]
        if self._added_token_pattern:
            parts = re.split(f"({self._added_token_pattern})", normalized)
        keys = []
        for index, part in enumerate(parts):
            is_added_token = index % 2 == 1
            if is_added_token:
                keys.append(part)
            else:
                keys += self._token_pattern.findall(part)
        spellings = keys
        if self.settings["spells_original"]:
            spellings = self._as_written(keys, text)
        return list(zip(keys, spellings, strict=True))

    def _as_written(self, keys: list[str], text: str) -> list[str]:
        """Return the part of `text` that each key came from. The normalizer only adds spaces and changes the case."""
        letters = "".join(self._composed(text).split())
        key_lengths = [len("".join(key.split())) for key in keys]
        # For each normalized character, this has the index of the letter that it came from.
        letter_indices = list(range(len(letters)))
        if len(letters) != sum(key_lengths):
            letter_indices = []
            for index, letter in enumerate(letters):
                letter_indices += [index] * len(self._normalize(letter).strip())
        spellings = []
        start = 0
        for length in key_lengths:
            indices = letter_indices[start : start + length]
            if indices:
                spellings.append(letters[indices[0] : indices[-1] + 1])
            else:
                spellings.append("")
            start += length
        return spellings

    def _truncated(self, tokens_by_text: list[list[_SpelledToken]], n_special_tokens: int) -> list[list[_SpelledToken]]:
        """Return the tokens of a text or a pair that fit the model. The longer of a pair is cut first."""
        max_length = self.settings["max_length"]
        lengths = [len(tokens) for tokens in tokens_by_text]
        if not max_length or sum(lengths) + n_special_tokens <= max_length:
            return tokens_by_text
        warn_of_cut(max_length)
        room = max_length - n_special_tokens
        shorter_length = min(*lengths, room // 2)  # The shorter of a pair gets at most half.
        if len(lengths) == 1:
            kept_lengths = [room]
        elif lengths[0] > lengths[1]:
            kept_lengths = [room - shorter_length, shorter_length]
        else:
            kept_lengths = [shorter_length, room - shorter_length]
        texts_and_lengths = zip(tokens_by_text, kept_lengths, strict=True)
        if self.settings["truncation_side"] == "left":
            return [tokens[len(tokens) - length :] for tokens, length in texts_and_lengths]
        return [tokens[:length] for tokens, length in texts_and_lengths]

    def _token_id(self, key: str) -> int:
        if key in self.settings["added_tokens"]:
            return self.settings["added_tokens"][key]
        token_id = self._tokenizer.token_to_id(key)
        if token_id is None:
            return self.settings["unk_token_id"]
        return token_id

    def _composed(self, text: str) -> str:
        """Return `text` with each letter and its accents as one character, if the model reads it so."""
        if self.settings["composes"]:
            return unicodedata.normalize("NFC", text)
        return text

    def _character_ids(self, word: str) -> tuple[int, ...]:
        return spell(self._composed(word), self.settings["max_characters"])
