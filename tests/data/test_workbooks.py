"""Workbooks as people keep them, and as `predict` writes them."""

import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from toy import load

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.data import result_tables
from hf_pretrain.data.examples import read_inputs
from hf_pretrain.data.records import Columns
from hf_pretrain.data.writing import write_results
from hf_pretrain.tasks.base import Task
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.workflows import prediction

TABLE = [["text", "label"], ["my card is lost", "card"], ["a new card please", "card"], ["what do I owe", "bill"]]
ROWS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


@pytest.fixture
def workbook(tmp_path):
    """Return a function that saves sheets of rows, after `change` has edited the workbook, and gives the path."""

    def write(sheets, change=lambda book: None, name="a.xlsx"):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(tmp_path / name)
        return tmp_path / name

    return write


def rewritten(path, *replacements):
    """Replace bytes in every part of a workbook, and return its path."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            for before, after in replacements:
                content = content.replace(before, after)
            new.writestr(name, content)
    return path


def test_the_sheet_with_the_data_is_found(workbook):
    def hide(book):
        book["Old"].sheet_state = "hidden"

    sheets = {"Summary": [["label", "count"], ["card", 2]], "Old": TABLE[:2], "Notes": [["text"], ["x"]], "Data": TABLE}
    assert load(workbook(sheets, hide, "a.xlsm")) == ROWS


def test_among_equal_sheets_the_user_chooses(workbook):
    path = workbook({"Some": TABLE[:2], "All": TABLE})
    with pytest.raises(InputError, match=r"'Some', 'All'.*--sheet"):
        load(path)
    assert load(path, sheet="all") == ROWS
    assert load(path, sheet=2) == ROWS
    with pytest.raises(InputError, match=r"no sheet 'Al'. Did you mean 'All'"):
        load(path, sheet="Al")


def test_a_label_merged_over_rows_belongs_to_each(workbook):
    assert load(workbook({"A": TABLE}, lambda book: book["A"].merge_cells("B2:B3"))) == ROWS


def test_a_far_cell_is_left_out_with_a_warning(workbook, caplog):
    path = workbook({"A": TABLE}, lambda book: book["A"].cell(1 << 20, 1 << 14, "x"))
    assert len(list(read_inputs(path, Columns()))) == 3
    assert "XFD1048576" in caplog.text


def test_a_far_note_in_a_row_adds_one_column(workbook):
    path = workbook({"A": TABLE}, lambda book: book["A"].cell(2, 9000, "check"))
    first, second, _ = read_inputs(path, Columns(), keeps_columns=True)
    assert first["columns"] == {"label": "card", "column 9000": "check"}
    assert second["columns"] == {"label": "card"}


def test_strict_open_xml(workbook):
    path = rewritten(
        workbook({"A": TABLE}),
        (b"http://schemas.openxmlformats.org/spreadsheetml/2006/", b"http://purl.oclc.org/ooxml/spreadsheetml/"),
        (b"http://schemas.openxmlformats.org/officeDocument/2006/", b"http://purl.oclc.org/ooxml/officeDocument/"),
    )
    assert load(path) == ROWS


def test_a_damaged_sheet_is_refused_by_name(workbook):
    path = rewritten(workbook({"A": TABLE}), (b"</sheetData>", b""))
    with pytest.raises(InputError, match=r"not a valid .xlsx workbook"):
        load(path)


def test_excels_escapes_are_decoded(workbook):
    path = workbook({"A": [["text", "label"], ["Hello_x000D_\nthere _x005F_x000D_ _xD83D__xDE00_", "a"]]})
    assert load(path)[0]["text"] == "Hello\r\nthere _x000D_ \U0001f600"


@example(["_x000D_", "_x005F_x000D_", "_x000D\r"])
@given(st.lists(st.text("_x005FD\r\n\0\x1b é", max_size=12), min_size=1, max_size=3))
def test_any_text_survives_a_written_workbook(tmp_path_factory, texts):
    rows = [{"text": f"a{text}a", "label": "x"} for text in texts]
    path = tmp_path_factory.getbasetemp() / "escapes.xlsx"
    write_results(rows, path)
    assert load(path) == rows


@pytest.mark.parametrize("typed", ["2026-03-04", "3-4", "4/3", "Mar-4"])
def test_a_class_that_excel_made_a_date_is_one_class(typed, workbook):
    path = workbook({"A": [["text", "label"], ["a", datetime(2026, 3, 4)], ["b", typed], ["c", "5-6"]]})
    assert [row["label"] for row in load(path)] == [typed, typed, "5-6"]


def test_a_date_that_matches_no_label_gets_a_warning_and_an_old_models_spelling(workbook, caplog):
    path = workbook({"A": [["text", "label"], ["a", datetime(2026, 3, 4)], ["c", "other"]]})
    assert load(path)[0]["label"] == "2026-03-04"
    assert "stored as a date" in caplog.text
    released = Classification(["2026-03-04 00:00:00", "other"])
    assert released.load(path, Columns(), "test")[0]["label"] == "2026-03-04 00:00:00"


def test_any_value_is_written_and_a_long_text_is_cut_with_a_warning(tmp_path, caplog):
    rows = [{"text": "😀\r" * 20_000, "raw": b"\xff\0", "ratio": float("inf"), "labels": [0, 27]}]
    write_results(rows, tmp_path / "a.xlsx")
    [read] = read_inputs(tmp_path / "a.xlsx", Columns(), keeps_columns=True)
    assert rows[0]["text"].startswith(read["text"])
    assert len(read["text"]) > 7000
    assert read["columns"] == {"raw": r"b'\xff\x00'", "ratio": "inf", "labels": "0;27"}
    assert "1 cell(s) of the workbook were cut" in caplog.text


def test_too_many_rows_are_refused_before_any_is_labelled(saved, tmp_path, monkeypatch):
    model = saved("word2vec", "classification")
    for module in (prediction, result_tables):
        monkeypatch.setattr(module, "EXCEL_ROWS", 3)
    out = hf_pretrain.predict(model, texts=["great"] * 3, out=tmp_path / "a.xlsx")
    assert len(load(out)) == 3
    monkeypatch.delattr(Task, "run")
    with pytest.raises(InputError, match="Excel's limit"):
        hf_pretrain.predict(model, texts=["great"] * 4, out=tmp_path / "b.xlsx")
