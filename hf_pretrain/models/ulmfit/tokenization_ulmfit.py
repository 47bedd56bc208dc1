"""ULMFiT's tokenizer: lower-cased words, with markers for what lower-casing and repetition would hide."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

from tokenizers import AddedToken, Regex, normalizers

from ...base.scripts import LETTER, VISIBLE
from ...base.tokenization_base import WordTokenizer

# `tokenizers` cannot put a count into a replacement, so each length of run has its own rule. Longer runs are split.
_LONGEST_CHARACTER_RUN, _LONGEST_WORD_RUN = 12, 6
_LINE_BREAK = r"<br ?/?>"
_PYTHON_LINE_BREAK = re.compile(_LINE_BREAK)
_REPEATED_WORD = re.compile(r"(?<!\S)((\S++)(?:\s++\2(?!\S)){2,})")


def _replace(pattern: str, content: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def _marker_rules(shortest_run: int, marks_capitals: bool = True) -> list[normalizers.Normalizer]:
    # Inserting at position 0 panics in Rust, hence the leading space.
    rules = [normalizers.Prepend(" "), _replace(_LINE_BREAK, " "), _replace("<unk>", " xxunk ")]
    for run in range(_LONGEST_WORD_RUN, shortest_run - 1, -1):
        whole_run = rf"(?=(\w+)(?:\s+\1){{{run - 1}}}(?!\S))"
        rules.append(_replace(rf"(?<=\s){whole_run}(?:\w+\s+){{{run - 1}}}", f"xxwrep {run} "))
    for run in range(_LONGEST_CHARACTER_RUN, shortest_run - 1, -1):
        rules.append(_replace(rf"({VISIBLE})\1{{{run - 2}}}(?=\1(?!\1))", f" xxrep {run} "))
    return [
        *rules,
        _replace(r"xxrep \d+ \S\K(?=\S)", " "),
        _replace(r"(?<![\w'’])(?=\p{Lu}[\p{Lu}\d]+(?!\w))", " xxup "),
        _replace(r"(?<![\w'’])(?=\p{Lu}\p{Ll})|(?<=\W['’])(?=\p{Lu}\p{Ll})", " xxmaj " if marks_capitals else " "),
    ]


class UlmfitTokenizer(WordTokenizer):
    """`xxbos` opens a text, `xxmaj` precedes a Capitalised word and `xxup` one in CAPITALS; `xxrep 4 !` stands for
    "!!!!" and `xxwrep 3 so` for "so so so". Clitics split as in spaCy: "don't" is `do n't`. `<br />` is a space.
    """

    named_tokens = {"unk_token": "xxunk", "pad_token": "xxpad", "bos_token": "xxbos"}
    token_pattern = (
        rf"{LETTER}+?(?=n['’]t\b)|n['’]t\b|['’](?:s|m|d|ll|re|ve)\b|\d+(?:[.,:]\d+)+|{LETTER}+|\.\.|--|{VISIBLE}"
    )
    markers = ("xxmaj", "xxup", "xxrep", "xxwrep")

    @classmethod
    def from_words(cls, words: Iterable[str] = (), *, lowercase: bool = True, split_chinese: bool = True) -> Self:
        if not lowercase:
            raise ValueError("ULMFiT's tokenizer always lower-cases, and marks the case. Leave lowercase on.")
        vocabulary = dict.fromkeys([*cls.named_tokens.values(), *cls.markers, *words])
        return cls._build(list(vocabulary), [normalizers.NFC(), *_marker_rules(3), *cls._rules(True, split_chinese)])

    @classmethod
    def from_keys(cls, keys: Sequence[str], shortest_run: int = 3) -> Self:
        """A tokenizer whose ids are the positions in `keys`, which must hold `xxunk` and `xxpad`."""
        rules = [*_marker_rules(shortest_run, marks_capitals="xxmaj" in keys), cls._basic_normalizer(True, False)]
        return cls._build(keys, rules, bos_token="xxbos" if "xxbos" in keys else "xxunk")

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """A token such as `[E1]` is looked for before the markers of case go in, since they would respell it."""
        tokens = [
            AddedToken(one, normalized=False, special=special_tokens)
            if isinstance(one, str) and not (one.isalpha() and one.islower())
            else one
            for one in (new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens])
        ]
        return super().add_tokens(tokens, special_tokens)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        """The text with its markers applied."""
        text = re.sub(r"xxrep (\d\d?) (\S)", lambda match: match[2] * int(match[1]), " ".join(tokens))
        text = re.sub(r"xxmaj (?!xx)(\S+)", lambda match: match[1].capitalize(), text)
        text = re.sub(r"xxup (?!xx)(\S+)", lambda match: match[1].upper(), text)
        text = re.sub(r"xxwrep (\d\d?) (\S+)", lambda match: " ".join([match[2]] * int(match[1])), text)
        return " ".join(word for word in text.split(" ") if word not in self.markers)

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, **kwargs: Any) -> str:
        text = super()._decode(token_ids, skip_special_tokens, **kwargs)
        return self.convert_tokens_to_string(text.split(" ")) if skip_special_tokens else text

    def _convert_encoding(self, *args: Any, **kwargs: Any) -> Any:
        # A case marker inherits the span of the character before its word, where an entity would then start.
        fields, encodings = super()._convert_encoding(*args, **kwargs)
        for offsets, encoding in zip(fields.get("offset_mapping", []), encodings, strict=False):
            for index, token in enumerate(encoding.tokens[:-1]):
                if token in ("xxmaj", "xxup") and offsets[index + 1][1] >= offsets[index][1]:
                    offsets[index] = (offsets[index + 1][0],) * 2
        return fields, encodings

    def split_chunks(self, text: str) -> list[str]:
        text = _PYTHON_LINE_BREAK.sub(" ", text).replace("<unk>", " xxunk ")
        # Only a repeated word, or a marker typed out, makes a rule look across white space.
        if "xxrep" in text:
            return [text]
        before, *rest = _REPEATED_WORD.split(text)
        chunks = before.split()
        for run, after in zip(rest[::3], rest[2::3], strict=True):
            chunks += [run, *after.split()]
        return chunks
