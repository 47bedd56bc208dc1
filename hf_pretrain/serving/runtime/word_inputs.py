"""The inputs of a model that tags words or reads their spelling."""

import unicodedata
from typing import Any

from tokenizers import Encoding

from ...base.characters import SENTENCE_END, framed, spell
from ...base.spelling import composed_slice
from ...base.tagging_tokenizer import token_features, visible_word
from ...base.words import PLAIN_SPLITTER, split_words, word_offsets
from .inputs import Inputs, Tokenized


class WordInputs(Inputs):
    def __call__(self, example: dict[str, Any]) -> Tokenized:
        is_split = self.settings["task"] == "tagging" or (self.settings["word_rule"] and "text_pair" not in example)
        return self._sentence(example) if is_split else super().__call__(example)

    def _others(self, encoding: Encoding, texts: list[str]) -> dict[str, list[Any]]:
        if not (width := self.settings["max_characters"]):
            return super()._others(encoding, texts)
        spans = zip(encoding.sequence_ids, encoding.offsets, strict=True)
        cut = composed_slice if self.settings["composes"] else lambda text, start, end: text[start:end]
        boundary = framed([SENTENCE_END], width)  # Of a pair.
        return {
            "char_ids": [boundary if part is None else self._spelt(cut(texts[part], *span)) for part, span in spans]
        }

    def _sentence(self, example: dict[str, Any]) -> Tokenized:
        settings, text = self.settings, None if "tokens" in example else " ".join(example.values())
        if text is None:
            words = example["tokens"]
        elif settings["word_rule"] == "spans" or settings["tag_from_spans"]:
            words = [text[start:end] for start, end in word_offsets(text)]
        else:
            splitter = self._tokenizer.pre_tokenizer if settings["reads_words"] else PLAIN_SPLITTER
            words = split_words(text, splitter, settings["boundaries"])
        shown = given = [word if word.strip() else "\ufffd" for word in words]
        if settings["word_rule"]:
            shown = [visible_word(word, self._tokenizer.normalizer) for word in given]
        others: dict[str, list[Any]]
        if settings["max_characters"]:
            found = (self._tokenizer.token_to_id(self._key(word)) for word in shown)
            ids = [settings["unk_token_id"] if one is None else one for one in found]
            word_ids, others = list[int | None](range(len(words))), {"char_ids": list(map(self._spelt, shown))}
        else:
            encoding = self._tokenizer.encode(shown, is_pretokenized=True)
            ids, word_ids, others = encoding.ids, encoding.word_ids, {"token_type_ids": encoding.type_ids}
        if settings["word_rule"]:
            others["word_features"] = token_features(given, word_ids)
        return Tokenized(ids, others, words, word_ids, text)

    def _key(self, word: str) -> str:
        return self._tokenizer.normalizer.normalize_str(word).replace(" ", "")

    def _spelt(self, word: str) -> tuple[int, ...]:
        word = word if self.settings["spells_original"] else self._key(word)
        return spell(
            unicodedata.normalize("NFC", word) if self.settings["composes"] else word, self.settings["max_characters"]
        )
