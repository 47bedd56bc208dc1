"""Result files. Each is written whole or not at all."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import count, islice, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._files import refuse_inputs, replacing
from ..base.tokenization_base import encodable
from ..errors import InputError
from .examples import batched

Results = Iterable[dict[str, Any]]
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1 << 20, 32_767


def _plain(value: Any) -> Any:
    """For the dates and arrays in an input's other columns."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


_JSON, _UNSAFE = (
    json.JSONEncoder(ensure_ascii=False, default=_plain),
    re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]"),
)


def _escaped(text: str) -> str:
    is_safe = text.isascii() and "\x7f" not in text
    return text if is_safe else _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_line(result: object) -> str:
    """Readable, but with nothing that a terminal or a line splitter would act on."""
    return _escaped(_JSON.encode(result)) + "\n"


def json_lines(results: Results) -> Iterator[str]:
    """The same text as `json_line` gives, but many lines at a time, which is several times faster."""
    for batch in batched(results, 256):
        # This stands between any two results. If it stands nowhere else, it shows where the lines end.
        parts = _JSON.encode(batch)[1:-1].split("}, {")
        yield "}\n{".join(map(_escaped, parts)) + "\n" if len(parts) == len(batch) else "".join(map(json_line, batch))


def _write_json(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json_lines(results))


def _cell(value: Any) -> Any:
    """Lists as text. An item with several fields, such as an entity, is their values in order."""
    if isinstance(value, list):
        items = [" ".join(map(str, item.values())) if isinstance(item, dict) else str(item) for item in value]
        value = (" | " if any(" " in item for item in items) else " ").join(items)
    return encodable(json.dumps(value, ensure_ascii=False, default=_plain) if isinstance(value, dict) else value)


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    """Several tasks' results as columns named `task/key`, and several labels as `a;b`, which reads back."""
    parts = (
        {f"{name}/{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
        for name, value in result.items()
    )
    flat = {name: _cell(value) for part in parts for name, value in part.items()}
    return flat | (
        {"labels": ";".join(result["labels"])}
        if isinstance(result.get("labels"), list) and "tokens" not in result
        else {}
    )


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run a text that starts like one."""
    is_formula = (
        isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell)
    )
    return f"'{cell}" if is_formula else cell


def _write_table(results: Results, path: Path, delimiter: str) -> None:
    # The header needs every row's fields, so the rows wait on disk.
    with TemporaryFile("w+", encoding="utf-8", newline="\n", dir=path.parent) as waiting:
        names: dict[str, None] = {}
        for row in map(_flat, results):
            names |= dict.fromkeys(row)
            waiting.write(json_line(row))
        waiting.seek(0)
        # The byte-order mark is what tells Excel that the file is UTF-8.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            # Told to end lines with LF, `csv` would leave a CR inside a text unquoted.
            writer = csv.writer(SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n")), delimiter=delimiter)
            writer.writerows([map(_not_a_formula, names)] if names else [])
            writer.writerows([_not_a_formula(row.get(name)) for name in names] for row in map(json.loads, waiting))


def _write_excel(results: Results, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import KNOWN_TYPES

    rows, sheet = list(map(_flat, islice(results, _EXCEL_ROWS))), (book := Workbook()).active
    names = list({name: None for row in rows for name in row})
    grid: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    for number, values in enumerate(grid, 1):
        for column, value in enumerate(values, 1):
            # Excel keeps 15 digits of a number, and no time zones.
            is_native = isinstance(value, KNOWN_TYPES) and not getattr(value, "tzinfo", None)
            if isinstance(value, str) or not is_native or (isinstance(value, int) and abs(value) >= 10**15):
                value = re.sub(
                    "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", lambda match: f"_x{ord(match[0]):04X}_", str(value)
                )
            if number > _EXCEL_ROWS or (isinstance(value, str) and len(value) > _EXCEL_CHARACTERS):
                raise InputError(
                    f"Row {number:,} is past Excel's limit on rows or on a cell's characters. Write .csv instead."
                )
            cell = sheet.cell(number, column, value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type  # Never a formula.
    book.save(content := io.BytesIO())
    path.write_bytes(content.getvalue())


def _write_conll(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for result in results:
            if "tags" not in result or any(re.search(r"[\t\r\n]", token) for token in result["tokens"]):
                raise InputError(
                    "A .conll file holds only tagged tokens without tabs or line breaks. Write .jsonl instead."
                )
            file.writelines(
                f"{token}\t{tag or '_'}\n" for token, tag in zip(result["tokens"], result["tags"], strict=True)
            )
            file.write("\n")


def _write_conllu(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines("\n".join(result["lines"]) + "\n\n" for result in results if result["lines"])


def _write_npy(vectors: Iterable[np.ndarray], path: Path) -> None:
    with path.open("wb") as file:

        def write_header(shape: tuple[int, ...]) -> None:
            # NumPy pads the header so that the first axis can grow in place.
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})

        rows, shape = 0, ()
        for vector in vectors:
            if rows == 0:
                write_header((0, *(shape := vector.shape)))
            file.write(vector.astype("<f4").tobytes())
            rows += 1
        write_header((rows, *shape))


class VectorsOfWords(NamedTuple):
    vectors: np.ndarray
    words: list[str]


class _FileForHdf5(io.FileIO):
    """HDF5 crashes the process after a failed write, so the error is kept from it and raised afterwards."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)


def write_hdf5(arrays: Iterable[tuple[str, np.ndarray | VectorsOfWords]], path: Path) -> None:
    import h5py

    with _FileForHdf5(path, "w+") as file:
        try:
            with h5py.File(file, "w") as store:
                for name, array in takewhile(lambda _: not file.error, arrays):
                    if isinstance(array, VectorsOfWords):
                        # Tracking the order lifts the limit of 64 KB on attributes. HDF5's strings cannot hold NUL.
                        words = np.array([word.replace("\0", "\u2400") for word in array.words], h5py.string_dtype())
                        store.create_dataset(name, data=array.vectors, track_order=True).attrs["words"] = words
                    else:
                        store.create_dataset(name, data=array)
        finally:
            if file.error:
                raise file.error


RESULT_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    ".jsonl": _write_json,
    ".csv": partial(_write_table, delimiter=","),
    ".tsv": partial(_write_table, delimiter="\t"),
    ".xlsx": _write_excel,
    ".conll": _write_conll,
    ".conllu": _write_conllu,
}
WORD_VECTOR_FILES = (".hdf5", ".h5")
VECTOR_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    ".npy": _write_npy,
    ".jsonl": lambda vectors, path: _write_json(({"embedding": vector.tolist()} for vector in vectors), path),
    **dict.fromkeys(
        WORD_VECTOR_FILES, lambda vectors, path: write_hdf5(zip(map(str, count()), vectors, strict=False), path)
    ),
}


def check_result_file(path: Path, inputs: Iterable[Path], kinds: Collection[str] = tuple(RESULT_WRITERS)) -> None:
    refuse_inputs([path], inputs)
    if path.suffix.lower() not in kinds:
        raise InputError(f"{path}: the file extension chooses the output format. Use one of {', '.join(kinds)}.")


def write_results(results: Results, path: Path) -> None:
    with replacing(path) as partial_path:
        RESULT_WRITERS[path.suffix.lower()](results, partial_path)


def write_vectors(vectors: Iterable[np.ndarray | VectorsOfWords], path: Path) -> None:
    with replacing(path) as partial_path:
        VECTOR_WRITERS[path.suffix.lower()](vectors, partial_path)
