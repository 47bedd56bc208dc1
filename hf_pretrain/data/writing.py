"""Result files. Each is written whole or not at all."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from .._files import check_ending, refuse_inputs, replacing
from ..errors import InputError
from .earlier_results import refuse_other_file
from .examples import batched
from .result_tables import write_table, write_workbook

if TYPE_CHECKING:
    import h5py

Results = Iterable[dict[str, Any]]
_SCORE_DIGITS = 6
_SMALL_SCORE = 0.01
_LINES_AT_ONCE = 256
_NPY_TYPE = "<f4"  # Little-endian float32.


def _json_fallback(value: object) -> object:
    """Return what JSON can hold of the dates and arrays in an input's other columns."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_json_fallback)
# Control characters that JSON does not escape, Unicode's line breaks, and lone surrogates.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _encoded(value: object) -> str:
    """Return `value` as JSON, which has no NaN and no infinity: those become null."""
    try:
        return _JSON.encode(value)
    except ValueError:
        return _JSON.encode(_without_nan(value))


def _without_nan(value: object) -> object:
    """Return a copy of `value` in JSON's types, with None for NaN and infinity."""
    text_with_nan = json.dumps(value, default=_json_fallback)
    return json.loads(text_with_nan, parse_constant=lambda name: None)


def json_document(value: object) -> str:
    """Return `value` as the text of a valid, indented .json file."""
    return json.dumps(_without_nan(value), indent=1)


def _escaped(text: str) -> str:
    """Return JSON with the unsafe characters written as escapes."""
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_line(result: object) -> str:
    """Return a line of JSON that is readable, but has nothing that a terminal or a line splitter would act on."""
    return _escaped(_encoded(result)) + "\n"


def json_lines(results: Results) -> Iterator[str]:
    """Yield the same text as `json_line` gives, but many lines at a time, which is several times faster."""
    for batch in batched(results, _LINES_AT_ONCE):
        without_brackets = _encoded(batch)[1:-1]
        # This stands between any two results. If it stands nowhere else, it shows where the lines end.
        parts = without_brackets.split("}, {")
        if len(parts) == len(batch):
            yield "}\n{".join(map(_escaped, parts)) + "\n"
        else:
            yield "".join(map(json_line, batch))


def rounded_score(score: float) -> float:
    """Return a regressor's score to six decimals, or to six digits if it is so small that those would lose it."""
    if abs(score) >= _SMALL_SCORE:
        return round(score, _SCORE_DIGITS)
    return float(f"{score:.{_SCORE_DIGITS}g}")


def _write_json(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json_lines(results))


def _write_conll(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for result in results:
            if "tags" not in result or any(re.search(r"[\t\r\n]", token) for token in result["tokens"]):
                raise InputError(
                    "A .conll file holds only tagged tokens without tabs or line breaks. Write .jsonl instead."
                )
            for token, tag in zip(result["tokens"], result["tags"], strict=True):
                file.write(f"{token}\t{tag or '_'}\n")
            file.write("\n")


def _write_conllu(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for result in results:
            if result["lines"]:
                file.write("\n".join(result["lines"]) + "\n\n")


def _write_json_vectors(vectors: Iterable[np.ndarray], path: Path) -> None:
    _write_json(({"embedding": vector.tolist()} for vector in vectors), path)


def _write_npy(vectors: Iterable[np.ndarray], path: Path) -> None:
    """Write the vectors as one array, without holding them all in memory."""
    n_rows = 0
    vector_shape = ()
    with path.open("wb") as file:
        for vector in vectors:
            if n_rows == 0:
                vector_shape = vector.shape
                _write_npy_header(file, (0, *vector_shape))
            file.write(vector.astype(_NPY_TYPE).tobytes())
            n_rows += 1
        # NumPy pads the header so that the first axis can grow in place.
        _write_npy_header(file, (n_rows, *vector_shape))


def _write_npy_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": _NPY_TYPE, "fortran_order": False, "shape": shape})


class VectorsOfWords(NamedTuple):
    """This pair holds the words of one text, and a vector for each."""

    vectors: np.ndarray
    words: list[str]


class _FileForHdf5(io.FileIO):
    """This file keeps the error of a failed write for later, because HDF5 would crash the process after it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        unwritten = memoryview(data).cast("B")
        try:
            while unwritten and not self.error:
                n_written = super().write(unwritten)
                unwritten = unwritten[n_written:]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        if self.error:
            return 0
        return super().truncate(size)


def write_hdf5(arrays: Iterable[tuple[str, np.ndarray | VectorsOfWords]], path: Path) -> None:
    """Write each array as a dataset under its name."""
    import h5py

    with _FileForHdf5(path, "w+") as file:
        try:
            with h5py.File(file, "w") as store:
                for name, array in arrays:
                    if file.error:
                        break
                    _add_dataset(store, name, array)
        finally:
            if file.error:
                raise file.error


def _add_dataset(store: "h5py.File", name: str, array: np.ndarray | VectorsOfWords) -> None:
    """Store an array, with its words as an attribute if it has any."""
    import h5py

    if not isinstance(array, VectorsOfWords):
        store.create_dataset(name, data=array)
        return
    # HDF5's strings cannot hold NUL.
    words = [word.replace("\0", "\N{SYMBOL FOR NULL}") for word in array.words]
    # Tracking the order lifts the limit of 64 KB on attributes.
    dataset = store.create_dataset(name, data=array.vectors, track_order=True)
    dataset.attrs["words"] = np.array(words, h5py.string_dtype())


def _write_numbered_hdf5(vectors: Iterable[np.ndarray | VectorsOfWords], path: Path) -> None:
    write_hdf5(((str(index), array) for index, array in enumerate(vectors)), path)


RESULT_WRITERS: dict[str, Callable[[Results, Path], None]] = {
    ".jsonl": _write_json,
    ".csv": partial(write_table, delimiter=","),
    ".tsv": partial(write_table, delimiter="\t"),
    ".xlsx": write_workbook,
    ".conll": _write_conll,
    ".conllu": _write_conllu,
}
WORD_VECTOR_FILES = (".hdf5", ".h5")
VECTOR_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    ".npy": _write_npy,
    ".jsonl": _write_json_vectors,
    **dict.fromkeys(WORD_VECTOR_FILES, _write_numbered_hdf5),
}


def check_result_file(
    path: Path, inputs: Iterable[Path], overwrite: bool, command: str, kinds: Collection[str] = tuple(RESULT_WRITERS)
) -> None:
    """Raise if `command` cannot write `path`, or would lose a file by that. `kinds` are the extensions it writes."""
    refuse_inputs([path], inputs)
    check_ending(path, kinds)
    if not overwrite:
        refuse_other_file(path, command)


def write_results(results: Results, path: Path) -> None:
    """Write predictions in the format that the file extension chooses."""
    write = RESULT_WRITERS[path.suffix.lower()]
    with replacing(path) as partial_path:
        write(results, partial_path)


def write_vectors(vectors: Iterable[np.ndarray | VectorsOfWords], path: Path) -> None:
    """Write vectors in the format that the file extension chooses."""
    write = VECTOR_WRITERS[path.suffix.lower()]
    with replacing(path) as partial_path:
        write(vectors, partial_path)
