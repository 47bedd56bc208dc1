"""ULMFiT's tokenizer: lower-cased words, with markers for what lower-casing and repetition would hide."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

from tokenizers import AddedToken, Regex, normalizers

from ...base.scripts import LETTER, VISIBLE
from ...base.tokenization_base import WordTokenizer

# `tokenizers` cannot put a count into a replacement, so each length of run has its own rule. Longer runs are split.
_LONGEST_CHARACTER_RUN = 12
_LONGEST_WORD_RUN = 6
_SHORTEST_MARKED_RUN = 3
_LINE_BREAK = r"<br ?/?>"
_PYTHON_LINE_BREAK = re.compile(_LINE_BREAK)
_REPEATED_WORD = re.compile(r"(?<!\S)((\S++)(?:\s++\2(?!\S)){2,})")


def _regex_rule(pattern: str, content: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def _marker_rules(shortest_run: int, marks_capitals: bool = True) -> list[normalizers.Normalizer]:
    """Return the rules that mark repeated words, repeated characters and capitals."""
    rules = [
        normalizers.Prepend(" "),  # Inserting at position 0 panics in Rust.
        _regex_rule(_LINE_BREAK, " "),
        _regex_rule("<unk>", " xxunk "),
    ]
    for run in range(_LONGEST_WORD_RUN, shortest_run - 1, -1):
        whole_run = rf"(?=(\w+)(?:\s+\1){{{run - 1}}}(?!\S))"
        all_but_last = rf"(?:\w+\s+){{{run - 1}}}"
        rules.append(_regex_rule(rf"(?<=\s){whole_run}{all_but_last}", f"xxwrep {run} "))
    for run in range(_LONGEST_CHARACTER_RUN, shortest_run - 1, -1):
        all_but_last = rf"({VISIBLE})\1{{{run - 2}}}"
        rules.append(_regex_rule(rf"{all_but_last}(?=\1(?!\1))", f" xxrep {run} "))
    after_repeated_character = r"xxrep \d+ \S\K(?=\S)"
    before_word_in_capitals = r"(?<![\w'’])(?=\p{Lu}[\p{Lu}\d]+(?!\w))"
    before_capitalised_word = r"(?<![\w'’])(?=\p{Lu}\p{Ll})|(?<=\W['’])(?=\p{Lu}\p{Ll})"
    rules.append(_regex_rule(after_repeated_character, " "))
    rules.append(_regex_rule(before_word_in_capitals, " xxup "))
    rules.append(_regex_rule(before_capitalised_word, " xxmaj " if marks_capitals else " "))
    return rules


class UlmfitTokenizer(WordTokenizer):
    """This tokenizer gives lower-cased words, and markers for case and repetition.

    `xxbos` opens a text, `xxmaj` precedes a Capitalised word and `xxup` one in CAPITALS; `xxrep 4 !` stands for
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
        spelling = cls._rules(lowercase=True, split_chinese=split_chinese)
        rules = [normalizers.NFC(), *_marker_rules(_SHORTEST_MARKED_RUN), *spelling]
        return cls._build(list(vocabulary), rules)

    @classmethod
    def from_keys(cls, keys: Sequence[str], shortest_run: int = _SHORTEST_MARKED_RUN) -> Self:
        """Return a tokenizer whose ids are the positions in `keys`, which must hold `xxunk` and `xxpad`."""
        rules = _marker_rules(shortest_run, marks_capitals="xxmaj" in keys)
        rules.append(cls._basic_normalizer(lowercase=True, split_chinese=False))
        bos_token = "xxbos" if "xxbos" in keys else "xxunk"
        return cls._build(keys, rules, bos_token=bos_token)

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Add tokens. One such as `[E1]` is looked for before the markers of case go in, which would respell it."""
        if not isinstance(new_tokens, list | tuple):
            new_tokens = [new_tokens]
        tokens = []
        for token in new_tokens:
            if isinstance(token, str) and not (token.isalpha() and token.islower()):
                token = AddedToken(token, normalized=False, special=special_tokens)
            tokens.append(token)
        return super().add_tokens(tokens, special_tokens)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        """Return the text with its markers applied."""
        text = " ".join(tokens)
        text = re.sub(r"xxrep (\d\d?) (\S)", lambda match: match[2] * int(match[1]), text)
        text = re.sub(r"xxmaj (?!xx)(\S+)", lambda match: match[1].capitalize(), text)
        text = re.sub(r"xxup (?!xx)(\S+)", lambda match: match[1].upper(), text)
        text = re.sub(r"xxwrep (\d\d?) (\S+)", lambda match: " ".join([match[2]] * int(match[1])), text)
        return " ".join(word for word in text.split(" ") if word not in self.markers)

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, **kwargs: Any) -> str:
        text = super()._decode(token_ids, skip_special_tokens, **kwargs)
        if not skip_special_tokens:
            return text
        return self.convert_tokens_to_string(text.split(" "))

    def _convert_encoding(self, *args: Any, **kwargs: Any) -> Any:
        # A case marker inherits the span of the character before its word, where an entity would then start.
        fields, encodings = super()._convert_encoding(*args, **kwargs)
        for offsets, encoding in zip(fields.get("offset_mapping", []), encodings, strict=False):
            for index, token in enumerate(encoding.tokens[:-1]):
                if token in ("xxmaj", "xxup") and offsets[index + 1][1] >= offsets[index][1]:
                    word_start = offsets[index + 1][0]
                    offsets[index] = (word_start, word_start)
        return fields, encodings

    def split_chunks(self, text: str) -> list[str]:
        """Split a text at the white space that no rule looks across."""
        text = _PYTHON_LINE_BREAK.sub(" ", text).replace("<unk>", " xxunk ")
        # Only a repeated word, or a marker typed out, makes a rule look across white space.
        if "xxrep" in text:
            return [text]
        # Each run leaves three parts: the run, its word, and the text up to the next run.
        before, *parts = _REPEATED_WORD.split(text)
        chunks = before.split()
        for run, after in zip(parts[::3], parts[2::3], strict=True):
            chunks.append(run)
            chunks.extend(after.split())
        return chunks
