"""Files with a token on each line and blank lines between sentences: CoNLL columns and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

from .._files import detect_encoding, read_lines
from ..errors import InputError
from .records import Columns, Record
from .tag_schemes import SPAN_TAG

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_SPAN_TAG = re.compile(f"O|{SPAN_TAG.pattern}")
_SAMPLE = 2000


def _cells(line: str) -> list[str]:
    # Not `str.split`: a no-break space can be a token.
    return [cell.strip(" ") for cell in re.split(r"\t+" if "\t" in line.strip() else " +", line.strip(" \t\n"))]


def _width(lines: list[str]) -> int:
    widths = Counter(len(_cells(line)) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-")))
    return widths.most_common(1)[0][0] if widths else 0


def looks_like_conll(path: Path) -> bool:
    """Whether a text file has columns: the same number on every line, one of them tags."""
    lines = list(islice(takewhile(lambda line: len(line) < 10_000, read_lines(path)), _SAMPLE))
    rows = [_cells(line) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    if not rows or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    tags = {row[-1] for row in rows}
    if any(all(map(_SPAN_TAG.fullmatch, column)) for column in list(zip(*rows, strict=True))[1:]):
        return True
    breaks = sum(not line.strip() for line in lines)
    return 0 < breaks < len(rows) / 2 and len(tags) < len(rows) / 2 and all(tag == tag.upper() for tag in tags)


def _is_comment(line: str, width: int, numbered: bool) -> bool:
    """`#` is a token wherever its line has the columns of one."""
    if not line.startswith("#"):
        return False
    return numbered or len(_cells(line)) != width or re.match(r"# \S+ = ", line) is not None


def read_conll(path: Path, columns: Columns) -> Iterator[Record]:
    """A record per sentence, with `tokens`, `tags`, and every column under its number from 1."""
    encoding = detect_encoding(path)
    sample = list(islice(read_lines(path, encoding), _SAMPLE))
    width = _width(sample)
    rows = [
        cells for line in sample if not line.startswith("#") and len(cells := _cells(line)) == width and line.strip()
    ]
    numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows)
    is_conllu = numbered and width == len(CONLLU_FIELDS)
    after_token = range(int(numbered) + 1, width)
    spans = [column for column in after_token if all(_SPAN_TAG.fullmatch(row[column]) for row in rows)]
    tag_column = 3 if is_conllu else max(spans or after_token, default=None)

    def record(sentence: list[list[str]], line: int) -> Record:
        values = [list(column) for column in zip(*sentence, strict=True)]
        fields = {str(number): column for number, column in enumerate(values, 1)}
        if is_conllu:
            fields |= dict(zip(CONLLU_FIELDS, values, strict=True))
        fields["tokens"] = values[int(numbered)]
        if tag_column is not None:
            fields["tags"] = values[tag_column]
        return Record(f"{path}, line {line}", fields, tuple(written) if is_conllu else ())

    sentence: list[list[str]] = []
    written: list[str] = []
    first_line = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            if sentence:
                yield record(sentence, first_line)
                sentence, written = [], []
            continue
        written.append(line.rstrip("\n"))
        if not (_is_comment(line, width, numbered) and (numbered or not sentence)):
            cells = _cells(line)
            if len(cells) != width:
                raise InputError(
                    f"{path}, line {number}: {len(cells)} columns where the rest have {width}. "
                    "Give every token all its columns, with tabs between them if a token contains a space."
                )
            # Multiword ranges (1-2) and empty nodes (1.1) are not words of the sentence.
            if not numbered or cells[0].isdecimal():
                first_line = first_line if sentence else number
                sentence.append(cells)
    if sentence:
        yield record(sentence, first_line)


def fill_conllu(tokens: list[str], written: Sequence[str], columns: dict[str, list[str]]) -> list[str]:
    """A sentence's lines with `columns` set and all else as `written`. Names that are not CoNLL-U's go into MISC."""
    if any(re.search(r"[\t\r\n]", value) or not value for values in (tokens, *columns.values()) for value in values):
        raise InputError("CoNLL-U cannot hold a word or a tag that is empty or has a tab or line break. Write .jsonl.")
    lines = list(written) or ["\t".join([str(number), token, *"_" * 8]) for number, token in enumerate(tokens, 1)]
    words = [index for index, line in enumerate(lines) if _cells(line)[0].isdecimal()]
    for position, index in enumerate(words):
        cells = dict(zip(CONLLU_FIELDS, _cells(lines[index]), strict=True))
        for name, values in columns.items():
            if name in cells:
                cells[name] = values[position]
            else:
                kept = [item for item in cells["misc"].split("|") if item != "_" and not item.startswith(f"{name}=")]
                cells["misc"] = "|".join([*kept, f"{name}={values[position]}"])
        lines[index] = "\t".join(cells.values())
    return lines
