"""The model's inputs from `tokenizers` alone, as our tokenizer classes would give them."""

import re
import zlib
from functools import reduce
from operator import iadd
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from .backend import Backend


class Tokenized(NamedTuple):
    ids: list[int]
    others: dict[str, list[Any]] = {}  # The model's other inputs, with an item for each id.
    words: list[str] = []
    word_ids: list[int | None] = []
    text: str | None = None  # What the words were split from.


class _ChunkIds(dict[str, list[int]]):
    """Remembers the ids of what stands between spaces, which is many times faster than tokenizing it again."""

    def __init__(self, tokenizer: Backend, settings: dict[str, Any]) -> None:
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
            ids = self._tokenizer.ids(chunk)
        return self.setdefault(chunk, ids) if len(chunk) <= 64 else ids

    def encode(self, text: str) -> list[int]:
        return reduce(iadd, map(self.__getitem__, text.split()), [])


def read_tokenizer(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """Return the folder's tokenizer, unless another has taken its place. That would give wrong answers."""
    content = (folder / "tokenizer.json").read_bytes()
    checksum = settings.get("tokenizer_checksum")
    if checksum is not None and zlib.crc32(content) != checksum:
        raise ValueError(f"{folder / 'tokenizer.json'} is not the one that was exported. Export the model again.")
    return tokenizers.Tokenizer.from_str(content.decode())


class Inputs:
    def __init__(self, tokenizer: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        self.settings = settings
        # A tagger reads a long text in windows.
        max_length = None if settings["task"] == "tagging" else settings["max_length"]
        self._tokenizer = Backend(
            tokenizer, settings["special_tokens_as_text"], max_length, settings["truncation_side"]
        )
        self.chunks = _ChunkIds(self._tokenizer, settings) if settings["splits_at_spaces"] else None

    def __call__(self, example: dict[str, Any]) -> Tokenized:
        texts = [" ".join(example["tokens"])] if "tokens" in example else list(example.values())
        if len(texts) == 1 and self.chunks is not None:
            return Tokenized(self.chunks.encode(texts[0]))
        if self.settings["sorts_pairs"]:
            if len(texts) != 2:
                raise ValueError('A similarity model reads pairs. Pass {"text": ..., "text_pair": ...}.')
            texts.sort()
        return self._encode(texts)

    def _encode(self, texts: list[str]) -> Tokenized:
        encoding = self._tokenizer.encode(texts)
        return Tokenized(encoding.ids, {"token_type_ids": encoding.type_ids})
