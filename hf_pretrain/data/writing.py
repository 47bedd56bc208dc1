"""Result files. Each is written whole or not at all."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .._files import refuse_inputs, replacing
from ..errors import InputError

Results = Iterable[dict[str, Any]]


def json_line(result: dict[str, Any]) -> str:
    """Readable, but with nothing that a terminal or a line splitter would act on."""
    text = json.dumps(result, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _write_json(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, results))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = (" | " if any(" " in str(item) for item in value) else " ").join(map(str, value))
    # A spreadsheet would run such a text as a formula.
    is_formula = (
        isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[-+]?\d+", value)
    )
    return f"'{value}" if is_formula else value


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    """Several tasks' results as columns named `task/key`."""
    parts = (
        {f"{name}/{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
        for name, value in result.items()
    )
    return {name: value for part in parts for name, value in part.items()}


def _write_table(results: Results, path: Path, delimiter: str) -> None:
    # The byte-order mark is what tells Excel that the file is UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer, names = csv.writer(file, delimiter=delimiter), None
        for result in map(_flat, results):
            if names is None:
                writer.writerow(names := list(result))
            if list(result) != names:
                raise InputError(
                    "The inputs do not all have the same fields, which a table needs. Write .jsonl instead."
                )
            writer.writerow(map(_cell, result.values()))


def _write_conll(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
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
    with path.open("w", encoding="utf-8") as file:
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


def write_hdf5(arrays: Iterable[tuple[str, np.ndarray]], path: Path) -> None:
    import h5py

    with _FileForHdf5(path, "w+") as file:
        try:
            with h5py.File(file, "w") as store:
                for name, array in takewhile(lambda _: not file.error, arrays):
                    store.create_dataset(name, data=array)
        finally:
            if file.error:
                raise file.error


RESULT_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    ".jsonl": _write_json,
    ".csv": partial(_write_table, delimiter=","),
    ".tsv": partial(_write_table, delimiter="\t"),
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
        raise InputError(f"{path}: the ending says what to write. Use one of {', '.join(kinds)}.")


def write_results(results: Results, path: Path) -> None:
    with replacing(path) as partial_path:
        RESULT_WRITERS[path.suffix.lower()](results, partial_path)


def write_vectors(vectors: Iterable[np.ndarray], path: Path) -> None:
    with replacing(path) as partial_path:
        VECTOR_WRITERS[path.suffix.lower()](vectors, partial_path)
