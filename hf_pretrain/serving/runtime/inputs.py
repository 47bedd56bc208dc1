"""The model's inputs from `tokenizers` alone, as our tokenizer classes would give them."""

import logging
import re
from functools import reduce
from operator import iadd
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Encoding, Tokenizer


class Tokenized(NamedTuple):
    ids: list[int]
    others: dict[str, list[Any]] = {}  # The model's other inputs, with an item for each id.
    words: list[str] = []
    word_ids: list[int | None] = []
    text: str | None = None  # What the words were split from.


class _ChunkIds(dict[str, list[int]]):
    """Remembers the ids of what stands between spaces, which is many times faster than tokenizing it again."""

    def __init__(self, tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
        self._tokenizer, self._unknown, self._case = tokenizer, settings["unk_token_id"], settings["ascii_case"]
        self._split = settings["ascii_pattern"] and re.compile(settings["ascii_pattern"]).findall

    def __missing__(self, chunk: str) -> list[int]:
        if len(self) >= 500_000:
            self.clear()
        ids: list[Any]
        if self._split and self._case and chunk.isascii():
            ids = [*map(self._tokenizer.token_to_id, self._split(chunk.lower() if self._case == "lower" else chunk))]
            ids = [self._unknown if found is None else found for found in ids] if None in ids else ids
        else:
            ids = self._tokenizer.encode(chunk).ids
        return self.setdefault(chunk, ids) if len(chunk) <= 64 else ids

    def encode(self, text: str) -> list[int]:
        return reduce(iadd, map(self.__getitem__, text.split()), [])


class Inputs:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.settings, self._tokenizer = settings, Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = settings["special_tokens_as_text"]
        if settings["max_length"] and settings["task"] != "tagging":
            self._tokenizer.enable_truncation(settings["max_length"], direction=settings["truncation_side"])
        self.chunks = _ChunkIds(self._tokenizer, settings) if settings["splits_at_spaces"] else None

    def __call__(self, example: dict[str, Any]) -> Tokenized:
        texts = [" ".join(example["tokens"])] if "tokens" in example else list(example.values())
        if len(texts) == 1 and self.chunks is not None:
            return Tokenized(self.chunks.encode(texts[0]))
        if self.settings["sorts_pairs"]:
            if len(texts) != 2:
                raise ValueError('A similarity model reads pairs. Pass {"text": ..., "text_pair": ...}.')
            texts.sort()
        encoding = self._tokenizer.encode(texts[0], texts[1] if texts[1:] else None)
        if encoding.overflowing:
            logging.getLogger(__name__).warning("A text was cut to %d tokens to fit the model.", len(encoding))
        return Tokenized(encoding.ids, self._others(encoding, texts))

    def _others(self, encoding: Encoding, texts: list[str]) -> dict[str, list[Any]]:
        return {"token_type_ids": encoding.type_ids}
