"""Files with a token on each line and blank lines between sentences: CoNLL columns and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import parse_token_and_metadata

from .._files import extension, read_lines
from ..errors import FormError, InputError
from .records import Columns, Fields, Record
from .tag_schemes import is_span_tag

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_WIDTH = len(CONLLU_FIELDS)
# A file with this many columns has a token and its tag, even if the tokens are numbers.
_TOKEN_AND_TAG_WIDTH = 2
_DOCUMENT_START = "-DOCSTART-"
# A file's layout is found from this many of its first lines.
_SAMPLE_LINES = 2000
# The sample that shows whether a file has columns ends before a line of this many characters.
_LONG_LINE = 10_000
# `conllu` would take two spaces inside a word for a column break, so it is given this in their place.
_HIDDEN_DOUBLE_SPACE = " \0"

_NumberedLine = tuple[int, str]
_FieldParser = Callable[[list[str], int], object]


class _Layout(NamedTuple):
    """A layout says what a file's columns hold. They are counted from 0."""

    width: int
    is_numbered: bool  # The first column has each token's number in its sentence.
    token_column: int
    tag_column: int | None


def looks_like_conll(path: Path, encoding: str | None) -> bool:
    """Return whether a text file has columns: the same number on every line, one of them tags that recur."""
    short_lines = takewhile(lambda line: len(line) < _LONG_LINE, read_lines(path, encoding))
    lines = list(islice(short_lines, _SAMPLE_LINES))
    width = _usual_width(lines)
    if width < _TOKEN_AND_TAG_WIDTH:
        return False
    rows = _token_rows(lines, width) + _tagged_hash_rows(lines, width)
    if any(len(row) != width for row in rows):
        return False

    columns = list(zip(*rows, strict=True))
    tag_sets = [set(column) for column in columns[1:]]
    span_tag_sets = [tags for tags in tag_sets if all(map(is_span_tag, tags))]
    if any(map(_marks_typed_spans, span_tag_sets)):
        return True
    last_tags = tag_sets[-1]
    if not span_tag_sets and not _are_in_capitals(last_tags):
        return False
    n_breaks = sum(1 for line in lines if not line.strip())
    has_sentences = 0 < n_breaks < len(rows) / 2
    tags_recur = len(last_tags) < len(rows) / 2
    return has_sentences and tags_recur


def read_conll(path: Path, columns: Columns) -> Iterator[Record]:
    """Yield a record per sentence, with `tokens`, `tags`, and every column under its number from 1."""
    sample = list(islice(read_lines(path, columns.encoding), _SAMPLE_LINES))
    layout = _find_layout(sample)
    if _is_conllu(path, layout):
        yield from _read_conllu(path, columns)
    else:
        yield from _read_columns(path, layout, columns)


def _cells(line: str, width: int = 0) -> list[str]:
    """Split a line at single tabs if that gives `width` cells, and otherwise at runs of tabs or of spaces."""
    cells = line.rstrip("\n").split("\t")
    if width > 1 and len(cells) == width and cells[-1].strip():
        return [cell.strip(" ") or " " for cell in cells]  # A token may be blank.
    # Not `str.split`: a no-break space can be a token.
    separator = r"\t+" if "\t" in line.strip() else " +"
    return [cell.strip(" ") for cell in re.split(separator, line.strip(" \t\n"))]


def _token_rows(lines: list[str], width: int = 0) -> list[list[str]]:
    """Return the cells of the lines that hold a token for certain, which leaves out all that start with `#`."""
    return [_cells(line, width) for line in lines if line.strip() and not line.startswith(("#", _DOCUMENT_START))]


def _tagged_hash_rows(lines: list[str], width: int) -> list[list[str]]:
    """Return the cells of the lines that start with `#`, and whose span tag shows that they are no comment."""
    rows = [_cells(line, width) for line in lines if line.startswith("#")]
    return [row for row in rows if len(row) == width and is_span_tag(row[-1])]


def _usual_width(lines: list[str]) -> int:
    """Return the most common number of columns, or 0 if no line holds a token."""
    widths = Counter(len(row) for row in _token_rows(lines))
    return max(widths, key=widths.__getitem__, default=0)


def _marks_typed_spans(span_tags: set[str]) -> bool:
    """Return whether there is both an `O` and a tag with a type, such as `B-LOC`."""
    return "O" in span_tags and any(len(tag) > len("B-") for tag in span_tags)


def _are_in_capitals(tags: set[str]) -> bool:
    """Return whether the tags have capitals and no small letters, as parts of speech do."""
    return all(tag == tag.upper() for tag in tags) and any(tag.isupper() for tag in tags)


def _find_layout(sample: list[str]) -> _Layout:
    width = _usual_width(sample)
    rows = [row for row in _token_rows(sample, width) if len(row) == width]
    if width == _TOKEN_AND_TAG_WIDTH and _has_span_tags(rows, 0) and not _has_span_tags(rows, 1):
        return _Layout(width, is_numbered=False, token_column=1, tag_column=0)
    is_numbered = width > _TOKEN_AND_TAG_WIDTH and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows)
    token_column = 1 if is_numbered else 0
    tag_column = _tag_column(rows, range(token_column + 1, width))
    return _Layout(width, is_numbered, token_column, tag_column)


def _has_span_tags(rows: list[list[str]], column: int) -> bool:
    return all(is_span_tag(row[column]) for row in rows)


def _tag_column(rows: list[list[str]], candidates: range) -> int | None:
    """Return the last column of span tags, or else the last of all. One of nested entities is passed over."""
    if not rows or not candidates:
        return None
    span_columns = [column for column in candidates if _has_span_tags(rows, column)]
    if not span_columns:
        return candidates[-1]
    chosen = span_columns[0]
    for outer, inner in pairwise(span_columns):
        if not _is_nested(rows, outer, inner):
            chosen = inner
    return chosen


def _is_nested(rows: list[list[str]], outer: int, inner: int) -> bool:
    """Return whether the column `inner` marks entities that lie within those of the column `outer`."""
    outer_types = _span_types(rows, outer)
    inner_types = _span_types(rows, inner)
    if len(inner_types) >= len(outer_types):
        return False
    if not inner_types or set(outer_types) & set(inner_types):
        return True
    # Entities also lie inside chunks, but those cover nearly every word.
    if len(outer_types) >= len(rows) / 2:
        return False
    return all(row[outer] != "O" for row in rows if row[inner] != "O")


def _span_types(rows: list[list[str]], column: int) -> list[str]:
    """Return the type, such as `LOC`, of each token that a column puts in a span."""
    return [row[column][len("B-") :] for row in rows if row[column] != "O"]


def _is_conllu(path: Path, layout: _Layout) -> bool:
    if not layout.is_numbered:
        return False
    if layout.width > _CONLLU_WIDTH:
        return extension(path) == ".conllu"
    return layout.width == _CONLLU_WIDTH


def _sentences(path: Path, encoding: str | None) -> Iterator[list[_NumberedLine]]:
    """Yield the lines of each sentence, with their numbers in the file."""
    numbered_lines = enumerate(read_lines(path, encoding), 1)
    for is_break, lines in groupby(numbered_lines, _is_break):
        if not is_break:
            yield list(lines)


def _is_break(numbered_line: _NumberedLine) -> bool:
    _, line = numbered_line
    return not line.strip() or line.startswith(_DOCUMENT_START)


def _where(path: Path, lines: list[_NumberedLine]) -> str:
    """Return the place of a sentence, for messages."""
    first_number, _ = lines[0]
    return f"{path}, line {first_number}"


def _width_error(path: Path, number: int, line: str, n_cells: int, width: int) -> FormError:
    return FormError(f"{path}, line {number}", f"{n_cells} columns, where the file's usual line has {width}", line)


def _read_columns(path: Path, layout: _Layout, columns: Columns) -> Iterator[Record]:
    """Yield a record per sentence of a file whose columns have no names."""
    columns.note(_describe(layout, columns))
    for lines in _sentences(path, columns.encoding):
        rows = _word_rows(path, lines, layout)
        if not rows:
            continue
        values = [list(column) for column in zip(*rows, strict=True)]
        fields = {str(number): column for number, column in enumerate(values, 1)}
        fields["tokens"] = values[layout.token_column]
        if layout.tag_column is not None:
            fields["tags"] = values[layout.tag_column]
        yield Record(_where(path, lines), Fields(fields))


def _describe(layout: _Layout, columns: Columns) -> str:
    """Return the note that tells the user which columns were read, counted from 1."""
    token_column = columns.chosen("tokens") or layout.token_column + 1
    note = f"a token on each line, from column {token_column}"
    if columns.chosen("tags"):
        return f"{note}, with tags in column {columns.chosen('tags')}"
    if layout.tag_column is not None:
        return f"{note}, with tags in column {layout.tag_column + 1}"
    return note


def _word_rows(path: Path, lines: list[_NumberedLine], layout: _Layout) -> list[list[str]]:
    """Return the cells of each word of a sentence."""
    rows: list[list[str]] = []
    for number, line in lines:
        # Where tokens have no numbers, comments come only before a sentence's first.
        may_be_comment = layout.is_numbered or not rows
        if may_be_comment and _is_comment(line, layout):
            continue
        row = _cells(line, layout.width)
        if len(row) != layout.width:
            raise _width_error(path, number, line, len(row), layout.width)
        # Multiword ranges (1-2) and empty nodes (1.1) are not words of the sentence.
        if not layout.is_numbered or row[0].isdecimal():
            rows.append(row)
    return rows


def _is_comment(line: str, layout: _Layout) -> bool:
    """Return whether a line is a comment. `#` is a token wherever its line has the columns of one."""
    if not line.startswith("#"):
        return False
    if layout.is_numbered or re.match(r"# \S+ = ", line):
        return True
    return len(_cells(line, layout.width)) != layout.width


def _read_conllu(path: Path, columns: Columns) -> Iterator[Record]:
    """Yield a record per sentence, which also has each column under its name in CoNLL-U."""
    columns.note("a token on each line, as CoNLL-U")
    for lines in _sentences(path, columns.encoding):
        words = _parse_conllu(path, lines)
        if not words:
            continue
        values = {}
        for name in CONLLU_FIELDS:
            values[name] = [str(word.get(name, "_")) for word in words]
        fields = {str(number): column for number, column in enumerate(values.values(), 1)}
        fields.update(values, tokens=values["form"], tags=values["upos"])
        written = tuple(line.rstrip("\n") for _, line in lines)
        yield Record(_where(path, lines), Fields(fields), lines=written)


def _parse_conllu(path: Path, lines: list[_NumberedLine]) -> Sequence[dict[str, object]]:
    """Return the fields of each word of a sentence."""
    # `conllu` refuses an empty text, which a block of comments would otherwise leave.
    cleaned_lines = ["#"]
    for number, line in lines:
        if line.startswith("#"):
            continue
        row = _cells(line, _CONLLU_WIDTH)
        if len(row) < _CONLLU_WIDTH:
            raise _width_error(path, number, line, len(row), _CONLLU_WIDTH)
        cleaned_lines.append("\t".join(row).replace("  ", _HIDDEN_DOUBLE_SPACE))
    # `conllu`'s own parsers would take `_` for no value.
    field_parsers: dict[str, _FieldParser] = dict.fromkeys(CONLLU_FIELDS[1:], _cell_as_written)
    try:
        tokens = parse_token_and_metadata("\n".join(cleaned_lines), field_parsers=field_parsers)
    except ParseException as error:
        raise InputError(f"{_where(path, lines)}: not valid CoNLL-U ({error}). Fix that sentence.") from None
    # Multiword ranges (1-2) and empty nodes (1.1) are not words of the sentence.
    return [token for token in tokens if isinstance(token["id"], int)]


def _cell_as_written(cells: list[str], index: int) -> str:
    return cells[index].replace(_HIDDEN_DOUBLE_SPACE, "  ")


def fill_conllu(tokens: list[str], written: Sequence[str], columns: dict[str, list[str]]) -> list[str]:
    """Return a sentence's lines with `columns` set and all else as `written`.

    Columns whose names are not CoNLL-U's go into MISC.
    """
    if any(re.search(r"[\t\r\n]", value) or not value for value in chain(tokens, *columns.values())):
        raise InputError("CoNLL-U cannot hold a word or a tag that is empty or has a tab or line break. Write .jsonl.")
    lines = list(written)
    if not lines:
        lines = [_bare_conllu_line(number, token) for number, token in enumerate(tokens, 1)]
    word_lines = [index for index, line in enumerate(lines) if _cells(line)[0].isdecimal()]
    for position, index in enumerate(word_lines):
        new_values = {name: values[position] for name, values in columns.items()}
        lines[index] = _filled_line(lines[index], new_values)
    return lines


def _bare_conllu_line(number: int, token: str) -> str:
    """Return a line that has a word's number and form, and no other value."""
    cells = dict.fromkeys(CONLLU_FIELDS, "_")
    cells.update(id=str(number), form=token)
    return "\t".join(cells.values())


def _filled_line(line: str, new_values: dict[str, str]) -> str:
    """Return a word's line with these values set. Any columns after CoNLL-U's own are kept."""
    row = _cells(line, _CONLLU_WIDTH)
    cells = dict(zip(CONLLU_FIELDS, row, strict=False))
    for name, value in new_values.items():
        if name in cells:
            cells[name] = value
        else:
            kept = [item for item in cells["misc"].split("|") if item != "_" and not item.startswith(f"{name}=")]
            cells["misc"] = "|".join([*kept, f"{name}={value}"])
    return "\t".join([*cells.values(), *row[_CONLLU_WIDTH:]])
