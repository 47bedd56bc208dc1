"""How the labels of a file from `review` join those of the sheet."""

import logging
import random

import pytest
from toy import load

from hf_pretrain import InputError
from hf_pretrain.data.writing import write_results

SHEET = [
    {"Ticket ID": 11, "text": "My parcel is late", "label": "delivery"},
    {"Ticket ID": 12, "text": "=The invoice is wrong", "label": None},
    {"Ticket ID": 13, "text": "Call me back", "label": None},
    {"Ticket ID": 14, "text": "Call me back", "label": "billing"},
]


def reviewed(row, label, reason="unsure", **changes):
    return row | {"label": label, "suggestion": "repair", "reason": reason} | changes


def labels(*sources, **columns):
    return [(row["text"], row["label"]) for row in load(list(sources), **columns)]


@pytest.mark.parametrize("ending", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize("has_id", [True, False])
def test_the_later_label_wins_and_a_blank_changes_nothing(ending, has_id, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    sheet = SHEET[:3] if has_id else [{"text": row["text"], "label": row["label"]} for row in SHEET[:3]]
    rounds = [
        [reviewed(sheet[1], "repair"), reviewed(sheet[2], None), reviewed(sheet[0], None, "probably mislabelled")],
        [reviewed(sheet[1], "billing", "probably mislabelled")],
    ]
    paths = [tmp_path / "sheet.jsonl", tmp_path / f"1.{ending}", tmp_path / f"2.{ending}"]
    for rows, path in zip([sheet, *rounds], paths, strict=True):
        write_results(rows, path)
    assert labels(*paths) == [("My parcel is late", "delivery"), ("=The invoice is wrong", "billing")]
    assert "1 new label(s), 1 changed, 0 confirmed, and 2 left blank" in caplog.text
    assert load(paths, keeps_unlabelled=True).unlabelled == [{"text": "Call me back"}]
    assert labels(paths[0], paths[2], paths[1])[1][1] == "repair"


def test_an_id_finds_its_row_among_copies_and_after_an_edit():
    rows = [reviewed(SHEET[2], "repair"), reviewed(SHEET[0], "repair", text="My parcel is very late")]
    assert labels(*SHEET, *rows) == [
        ("My parcel is late", "repair"),
        ("Call me back", "repair"),
        ("Call me back", "billing"),
    ]


def test_the_ids_of_another_sheet_are_not_taken_for_this_ones():
    other = reviewed(SHEET[0], "repair", text="Squeaky hub on Sundays")
    assert labels(*SHEET[:2], other) == [("My parcel is late", "delivery"), ("Squeaky hub on Sundays", "repair")]


@pytest.mark.parametrize("seed", range(20))
def test_each_text_ends_with_the_last_label_that_it_was_given(seed):
    rng = random.Random(seed)
    sheet = [{"text": f"text {n}", "label": rng.choice(["a", "b", None])} for n in range(8)]
    rounds = [reviewed({"text": f"Text  {rng.randrange(10)}"}, rng.choice(["a", "b", None])) for _ in range(12)]
    rows = rng.choice([sheet + rounds, rounds + sheet])
    expected = {row["text"][-1]: row["label"] for row in rows if row["label"]}
    found = labels(*rows)
    assert ({text[-1]: label for text, label in found}, len(found)) == (expected, len(expected))


def test_a_file_from_predict_is_not_taken_for_labels_without_a_warning(tmp_path, caplog):
    write_results(
        [{"text": "a b", "label": "x", "score": 4}, {"text": "c", "label": "y", "score": 1}], tmp_path / "a.csv"
    )
    labels(tmp_path / "a.csv")
    assert "predict wrote" not in caplog.text
    write_results([{"text": "d e", "label": "x", "score": 0.51, "row": 4}], tmp_path / "b.xlsx")
    labels(tmp_path / "a.csv", tmp_path / "b.xlsx")
    assert "predict wrote" in caplog.text


def test_a_label_in_the_sheets_own_column_counts_and_an_empty_review_is_named(caplog):
    sheet = [{"text": "one", "team": "a"}, {"text": "two", "team": None}]
    doubted = reviewed(sheet[0], None, "probably mislabelled", input_label="a")
    examples = load([*sheet, reviewed(sheet[1], None, team="b"), doubted], label="team")
    assert examples == [{"text": "one", "label": "a"}, {"text": "two", "label": "b", "chosen": True}]
    assert "has a label" not in caplog.text
    load([*sheet, reviewed(sheet[1], None)], label="team")
    assert "No row of the review has a label" in caplog.text


def test_without_labels_a_lone_column_is_the_text_and_an_error_lists_the_real_columns(file):
    lone = file("a.csv", "Nachricht\nMein Paket ist noch nicht da\nDie Bremse quietscht am Berg\n")
    assert load(lone, needs_labels=False, header=True).unlabelled[1] == {"text": "Die Bremse quietscht am Berg"}
    with pytest.raises(InputError, match=r"among 'Nr', 'Nachricht'\. "):
        load([{"Nr": 1, "Nachricht": "Hallo"}], needs_labels=False)
