"""The model's inputs from `tokenizers` alone, as our tokenizer classes would give them."""

import re
import struct
import zlib
from array import array
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from .backend import Backend

# These two bound the memory that remembered chunks take.
_MAX_REMEMBERED_CHUNKS = 500_000
_LONGEST_REMEMBERED_CHUNK = 64
_INT32 = struct.Struct("i")


class Tokenized(NamedTuple):
    """A tokenized input holds what the model reads, and the words that its tokens came from."""

    ids: list[int]
    other_inputs: dict[str, list[Any]] = {}  # Each has an item for every id.
    words: list[str] = []
    word_ids: list[int | None] = []  # For each id, the index of its word, or None for a special token.
    text: str | None = None  # The text that the words were split from.


class _ChunkIds(dict[str, bytes]):
    """This cache holds, as bytes, the int32 ids of chunks, which are the parts of a text between spaces.

    Looking a chunk up is many times faster than tokenizing it again.
    """

    def __init__(self, tokenizer: Backend, settings: dict[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._unknown_id = settings["unk_token_id"]
        self._lowercases = settings["ascii_case"] == "lower"
        self._has_usual_rules = bool(settings.get("lone_marks"))
        # Where the export gives a pattern and a case, they do all that the tokenizer would do to ASCII.
        self._ascii_pattern = None
        if settings["ascii_pattern"] and settings["ascii_case"]:
            self._ascii_pattern = re.compile(settings["ascii_pattern"])

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text."""
        return array("i", b"".join(map(self.__getitem__, text.split()))).tolist()

    def packed(self, text: str) -> bytes:
        """Return the ids of a part of a text, as the bytes of an int32 array."""
        if self._has_usual_rules and text.isascii() and text.isalnum():  # It is one token, and not worth remembering.
            token_id = self._tokenizer.token_to_id(text.lower() if self._lowercases else text)
            return _INT32.pack(self._unknown_id if token_id is None else token_id)
        return b"".join(map(self.__getitem__, text.split()))

    def __missing__(self, chunk: str) -> bytes:
        """Tokenize a chunk that is not in the cache, remember its ids, and return them."""
        if len(self) >= _MAX_REMEMBERED_CHUNKS:
            self.clear()
        ids: list[Any]  # `token_to_id` gives None for an unknown token.
        if self._ascii_pattern is not None and chunk.isascii():
            normalized = chunk
            if self._lowercases:
                normalized = chunk.lower()
            ids = list(map(self._tokenizer.token_to_id, self._ascii_pattern.findall(normalized)))
            if None in ids:
                ids = [self._unknown_id if token_id is None else token_id for token_id in ids]
        else:
            ids = self._tokenizer.ids(chunk)
        packed = array("i", ids).tobytes()
        if len(chunk) <= _LONGEST_REMEMBERED_CHUNK:
            self[chunk] = packed
        return packed


def read_tokenizer(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """Return the folder's tokenizer, unless another has taken its place. That would give wrong answers."""
    content = (folder / "tokenizer.json").read_bytes()
    checksum = settings.get("tokenizer_checksum")
    if checksum is not None and zlib.crc32(content) != checksum:
        raise ValueError(f"{folder / 'tokenizer.json'} is not the one that was exported. Export the model again.")
    return tokenizers.Tokenizer.from_str(content.decode())


class Inputs:
    """This is a function from a text, a pair of texts or a list of words to the model's inputs."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        self.settings = settings
        max_length = settings["max_length"]
        if settings["task"] == "tagging":
            max_length = None  # A tagger reads a long text in windows.
        self._tokenizer = Backend(
            tokenizer, settings["special_tokens_as_text"], max_length, settings["truncation_side"]
        )
        self.chunks: _ChunkIds | None = None
        if settings["splits_at_spaces"]:
            self.chunks = _ChunkIds(self._tokenizer, settings)

    def __call__(self, example: dict[str, Any]) -> Tokenized:
        texts = list(example.values())
        if "tokens" in example:
            texts = [" ".join(example["tokens"])]
        if len(texts) == 1 and self.chunks is not None:
            return Tokenized(self.chunks.encode(texts[0]))
        if self.settings["sorts_pairs"]:
            if len(texts) != 2:
                raise ValueError('A similarity model reads pairs. Pass {"text": ..., "text_pair": ...}.')
            texts.sort()  # The score is then the same in either order.
        return self._encode_texts(texts)

    def _encode_texts(self, texts: list[str]) -> Tokenized:
        """Return the inputs for one text or for a pair."""
        encoding = self._tokenizer.encode(texts)
        return Tokenized(encoding.ids, {"token_type_ids": encoding.type_ids})
