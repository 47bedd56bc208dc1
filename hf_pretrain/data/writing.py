"""Result files. Each is written whole or not at all."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._files import refuse_inputs, replacing
from ..errors import InputError
from .earlier_results import refuse_other_file
from .examples import batched
from .result_tables import write_table, write_workbook

Results = Iterable[dict[str, Any]]
_SMALL_SCORE = 0.01


def _plain(value: Any) -> Any:
    """For the dates and arrays in an input's other columns."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain)
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _encoded(value: object) -> str:
    """Return `value` as JSON, which has no NaN and no infinity: those become null."""
    try:
        return _JSON.encode(value)
    except ValueError:
        return _JSON.encode(_without_nan(value))


def _without_nan(value: object) -> object:
    return json.loads(json.dumps(value, default=_plain), parse_constant=lambda name: None)


def json_document(value: object) -> str:
    """Return `value` as the text of a valid, indented .json file."""
    return json.dumps(_without_nan(value), indent=1)


def _escaped(text: str) -> str:
    is_safe = text.isascii() and "\x7f" not in text
    return text if is_safe else _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_line(result: object) -> str:
    """Readable, but with nothing that a terminal or a line splitter would act on."""
    return _escaped(_encoded(result)) + "\n"


def json_lines(results: Results) -> Iterator[str]:
    """The same text as `json_line` gives, but many lines at a time, which is several times faster."""
    for batch in batched(results, 256):
        # This stands between any two results. If it stands nowhere else, it shows where the lines end.
        parts = _encoded(batch)[1:-1].split("}, {")
        yield "}\n{".join(map(_escaped, parts)) + "\n" if len(parts) == len(batch) else "".join(map(json_line, batch))


def rounded_score(score: float) -> float:
    """Return a regressor's score to six decimals, or to six digits if it is so small that those would lose it."""
    return round(score, 6) if abs(score) >= _SMALL_SCORE else float(f"{score:.6g}")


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
    ".csv": partial(write_table, delimiter=","),
    ".tsv": partial(write_table, delimiter="\t"),
    ".xlsx": write_workbook,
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


def check_result_file(
    path: Path, inputs: Iterable[Path], overwrite: bool, command: str, kinds: Collection[str] = tuple(RESULT_WRITERS)
) -> None:
    """Raise if `command` cannot write `path`, or would lose a file by that."""
    refuse_inputs([path], inputs)
    if path.suffix.lower() not in kinds:
        raise InputError(f"{path}: the file extension chooses the output format. Use one of {', '.join(kinds)}.")
    if not overwrite:
        refuse_other_file(path, command)


def write_results(results: Results, path: Path) -> None:
    with replacing(path) as partial_path:
        RESULT_WRITERS[path.suffix.lower()](results, partial_path)


def write_vectors(vectors: Iterable[np.ndarray | VectorsOfWords], path: Path) -> None:
    with replacing(path) as partial_path:
        VECTOR_WRITERS[path.suffix.lower()](vectors, partial_path)
