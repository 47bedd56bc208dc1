"""Files with a token on each line and blank lines between sentences: CoNLL columns and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise, takewhile
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import parse_token_and_metadata

from .._files import extension, read_lines
from ..errors import FormError, InputError
from .records import Columns, Fields, Record
from .tag_schemes import is_span_tag

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_SAMPLE = 2000


def _cells(line: str, width: int = 0) -> list[str]:
    if len(cells := line.rstrip("\n").split("\t")) == width > 1 and cells[-1].strip():
        return [cell.strip(" ") or " " for cell in cells]  # A token may be blank.
    # Not `str.split`: a no-break space can be a token.
    return [cell.strip(" ") for cell in re.split(r"\t+" if "\t" in line.strip() else " +", line.strip(" \t\n"))]


def _width(lines: list[str]) -> int:
    widths = Counter(len(_cells(line)) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-")))
    return widths.most_common(1)[0][0] if widths else 0


def looks_like_conll(path: Path, encoding: str | None) -> bool:
    """Whether a text file has columns: the same number on every line, one of them tags that recur."""
    lines = list(islice(takewhile(lambda line: len(line) < 10_000, read_lines(path, encoding)), _SAMPLE))
    width = _width(lines)
    rows = [_cells(line, width) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    hashes = (_cells(line, width) for line in lines if line.startswith("#"))
    rows += [row for row in hashes if len(row) == width and is_span_tag(row[-1])]
    if width < 2 or any(len(row) != width for row in rows):
        return False
    columns = [set(column) for column in list(zip(*rows, strict=True))[1:]]
    spans = [tags for tags in columns if all(map(is_span_tag, tags))]
    if any("O" in tags and any(len(tag) > 2 for tag in tags) for tags in spans):
        return True
    breaks, tags = sum(not line.strip() for line in lines), columns[-1]
    are_tags = bool(spans) or (all(tag == tag.upper() for tag in tags) and any(map(str.isupper, tags)))
    return are_tags and 0 < breaks < len(rows) / 2 and len(tags) < len(rows) / 2


def _is_comment(line: str, width: int, numbered: bool) -> bool:
    """`#` is a token wherever its line has the columns of one."""
    if not line.startswith("#"):
        return False
    return numbered or len(_cells(line, width)) != width or re.match(r"# \S+ = ", line) is not None


def _sentences(path: Path, encoding: str | None) -> Iterator[list[tuple[int, str]]]:
    """Each one's lines with their numbers."""
    lines = enumerate(read_lines(path, encoding), 1)
    for is_text, group in groupby(
        lines, lambda entry: bool(entry[1].strip()) and not entry[1].startswith("-DOCSTART-")
    ):
        yield from [list(group)] * is_text


def _tag_column(rows: list[list[str]], first: int) -> int | None:
    """The last column of span tags, or else the last of all. Entities nested in those before them are passed over."""
    columns = dict(list(enumerate(zip(*rows, strict=True)))[first:])
    spans = {
        index: [tag[2:] for tag in tags if tag != "O"] for index, tags in columns.items() if all(map(is_span_tag, tags))
    }
    nested = {
        b
        for a, b in pairwise(spans)
        # Entities also lie inside chunks, but those cover nearly every word.
        if len(spans[b]) < len(spans[a])
        and (
            not spans[b]
            or {*spans[a]} & {*spans[b]}
            or (len(spans[a]) < len(rows) / 2 and all(row[a] != "O" for row in rows if row[b] != "O"))
        )
    }
    return max(spans.keys() - nested or columns, default=None)


def read_conll(path: Path, columns: Columns) -> Iterator[Record]:
    """A record per sentence, with `tokens`, `tags`, and every column under its number from 1."""
    sample = list(islice(read_lines(path, columns.encoding), _SAMPLE))
    width = _width(sample)
    cells = (_cells(line, width) for line in sample if line.strip() and not line.startswith(("#", "-DOCSTART-")))
    rows = [row for row in cells if len(row) == width]
    numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows)
    if numbered and (width == len(CONLLU_FIELDS) or (width > len(CONLLU_FIELDS) and extension(path) == ".conllu")):
        yield from _read_conllu(path, columns)
        return
    token_column, tag_column = int(numbered), _tag_column(rows, numbered + 1)
    if width == 2 and all(is_span_tag(row[0]) for row in rows) and not all(is_span_tag(row[1]) for row in rows):
        token_column, tag_column = 1, 0
    tokens = columns.chosen("tokens") or token_column + 1
    tags = columns.chosen("tags") or (tag_column is not None and tag_column + 1)
    with_tags = f", with tags in column {tags}" if tags else ""
    columns.notes[f"a token on each line, from column {tokens}{with_tags}"] = None
    for lines in _sentences(path, columns.encoding):
        sentence: list[list[str]] = []
        for number, line in lines:
            if _is_comment(line, width, numbered) and (numbered or not sentence):
                continue
            row = _cells(line, width)
            if len(row) != width:
                raise _width_error(f"{path}, line {number}", line, len(row), width)
            sentence += [row] * (not numbered or row[0].isdecimal())
        if values := list(map(list, zip(*sentence, strict=True))):
            fields = {str(number): column for number, column in enumerate(values, 1)} | {"tokens": values[token_column]}
            fields |= {} if tag_column is None else {"tags": values[tag_column]}
            yield Record(f"{path}, line {lines[0][0]}", Fields(fields))


def _width_error(where: str, line: str, count: int, width: int) -> FormError:
    return FormError(where, f"{count} columns, where the file's usual line has {width}", line)


def _read_conllu(path: Path, columns: Columns) -> Iterator[Record]:
    columns.notes["a token on each line, as CoNLL-U"] = None
    # `conllu` would take two spaces inside a word for a column break, and `_` for no value.
    as_written = dict.fromkeys(CONLLU_FIELDS[1:], lambda cells, index: cells[index].replace(" \0", "  "))
    for lines in _sentences(path, columns.encoding):
        where = f"{path}, line {lines[0][0]}"
        rows = {number: _cells(line, 10) for number, line in lines if line[0] != "#"}
        for number, row in rows.items():
            if len(row) < len(CONLLU_FIELDS):
                raise _width_error(f"{path}, line {number}", dict(lines)[number], len(row), len(CONLLU_FIELDS))
        try:
            text = "\n".join(["#", *("\t".join(row).replace("  ", " \0") for row in rows.values())])
            # Multiword ranges (1-2) and empty nodes (1.1) are not words of the sentence.
            words = parse_token_and_metadata(text, field_parsers=as_written).filter(id=lambda id: isinstance(id, int))
        except ParseException as error:
            raise InputError(f"{where}: not valid CoNLL-U ({error}). Fix that sentence.") from None
        if words:
            values = {name: [str(word.get(name, "_")) for word in words] for name in CONLLU_FIELDS}
            fields = {str(number): column for number, column in enumerate(values.values(), 1)} | values
            fields |= {"tokens": values["form"], "tags": values["upos"]}
            yield Record(where, Fields(fields), lines=tuple(line.rstrip("\n") for _, line in lines))


def fill_conllu(tokens: list[str], written: Sequence[str], columns: dict[str, list[str]]) -> list[str]:
    """A sentence's lines with `columns` set and all else as `written`. Names that are not CoNLL-U's go into MISC."""
    if any(re.search(r"[\t\r\n]", value) or not value for values in (tokens, *columns.values()) for value in values):
        raise InputError("CoNLL-U cannot hold a word or a tag that is empty or has a tab or line break. Write .jsonl.")
    lines = list(written) or ["\t".join([str(number), token, *"_" * 8]) for number, token in enumerate(tokens, 1)]
    words = [index for index, line in enumerate(lines) if _cells(line)[0].isdecimal()]
    for position, index in enumerate(words):
        row = _cells(lines[index], 10)
        cells = dict(zip(CONLLU_FIELDS, row, strict=False))
        for name, values in columns.items():
            if name in cells:
                cells[name] = values[position]
            else:
                kept = [item for item in cells["misc"].split("|") if item != "_" and not item.startswith(f"{name}=")]
                cells["misc"] = "|".join([*kept, f"{name}={values[position]}"])
        lines[index] = "\t".join([*cells.values(), *row[len(cells) :]])
    return lines
