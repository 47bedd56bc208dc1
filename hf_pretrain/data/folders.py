"""Folders: a saved dataset, brat's documents, a subfolder for each class, or any other files."""

from collections.abc import Iterator
from pathlib import Path

from .._files import extension, read_lines
from ..errors import InputError
from .brat import read_brat
from .formats import DATA_ENDINGS, read_files
from .objects import read_object
from .records import Columns, Expect, Fields, Record
from .text_files import read_document

_WINDOWS_FILES = ("desktop.ini", "thumbs.db")  # Explorer hides these.
_HIDDEN_PREFIXES = (".", "~$")


def visible_files(folder: Path) -> list[Path]:
    """Return the files at any depth of a folder, in order, without those that a file manager hides."""
    files = []
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.name.lower() in _WINDOWS_FILES:
            continue
        if not any(part.startswith(_HIDDEN_PREFIXES) for part in path.relative_to(folder).parts):
            files.append(path)
    return files


def read_folder(folder: Path, columns: Columns, expect: Expect, split: str) -> Iterator[Record]:
    """Return a folder's records, read in the way that suits its files. `split` is for a saved dataset."""
    if (folder / "dataset_info.json").exists() or (folder / "dataset_dict.json").exists():
        from datasets import load_from_disk

        return read_object(load_from_disk(str(folder)), split)

    files = visible_files(folder)
    if not files:
        raise InputError(f"{folder}: the folder holds no files. Check the path.")
    if expect in ("labels", "tags"):
        _refuse_train_beside_test(folder, files)
    if not columns.documents and any(extension(file) == ".ann" for file in files):
        return _read_brat_documents(files, columns)

    texts_in_subfolders = [file for file in files if file.parent != folder and extension(file) not in DATA_ENDINGS]
    if expect == "labels" and texts_in_subfolders:
        return _read_class_folders(folder, files, texts_in_subfolders, columns)
    if columns.documents and expect in ("text", "words"):
        return _read_documents(folder, files, columns)
    if len(texts_in_subfolders) > 1 and expect != "tags":
        columns.note("a text on each line, where --documents would read one in each file")
    return read_files(files, columns, expect)


def _refuse_train_beside_test(folder: Path, files: list[Path]) -> None:
    top_level = {file.relative_to(folder).parts[0] for file in files}
    stems = {name.partition(".")[0].lower() for name in top_level}
    if {"train", "test"} <= stems:
        raise InputError(f"{folder} holds both train and test data. Name the one to read.")


def _read_documents(folder: Path, files: list[Path], columns: Columns) -> Iterator[Record]:
    """Yield each text file as one text, named by its path inside `folder`."""
    for file in files:
        if extension(file) in DATA_ENDINGS:
            columns.doubt(f"--documents leaves out the {extension(file)} files of {folder}.")
        else:
            yield read_document(file, file.relative_to(folder).as_posix(), columns)


def _read_brat_documents(files: list[Path], columns: Columns) -> Iterator[Record]:
    """Yield a record for each text and its annotations. The other files are brat's own settings."""
    text_files = {file.with_suffix(".txt") for file in files if file.suffix in (".txt", ".ann")}
    for text_file in sorted(text_files):
        if text_file.exists():
            yield read_brat(text_file, columns)
        else:
            yield read_brat(text_file.with_suffix(".ann"), columns)


def _read_class_folders(folder: Path, files: list[Path], documents: list[Path], columns: Columns) -> Iterator[Record]:
    """Yield each document with the name of its subfolder as its label."""
    columns.applied.add("--documents")
    others = sorted(set(files) - set(documents))
    for file in others:
        if file.parent != folder:
            raise InputError(f"{file} is not a text inside a class's folder. Move it out of {folder}.")
    if others:
        columns.doubt(
            f"Skipped {len(others):,} file(s) of {folder} that are in no class's folder, such as {others[0].name}."
        )
    for file in documents:
        text = "".join(read_lines(file, columns.encoding)).strip()
        label = file.relative_to(folder).parts[0]
        yield Record(str(file), Fields({"text": text, "label": label}))
