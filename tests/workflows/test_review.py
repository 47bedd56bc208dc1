"""`review`, and the rounds of training on what it wrote."""

import json
import logging
from collections import Counter

import openpyxl
import pytest
from tickets import CLASSES, blanked, tickets
from toy import documents, json_lines, load, ratings, topics
from typer.testing import CliRunner

from hf_pretrain import InputError, evaluate, predict, review, train
from hf_pretrain.cli.main import app
from hf_pretrain.cli.options import repeat_options
from hf_pretrain.data.writing import write_results

ROWS = tickets(150)
TRUTHS = {row["text"]: row["label"] for row in ROWS}


@pytest.fixture(scope="module")
def named(ticket_encoder, tmp_path_factory):
    return train("auto", blanked(ROWS), tmp_path_factory.mktemp("named"), classes=CLASSES, encoder=ticket_encoder)


def reasons(rows):
    return Counter(row["reason"].partition(":")[0] for row in rows)


def fill_in(path, column, label_of):
    book = openpyxl.load_workbook(path)
    header, *rows = book.active.iter_rows()
    names = [cell.value for cell in header]
    for row in rows:
        row[names.index("label")].value = label_of(row[names.index(column)].value)
    book.save(path)


def test_each_text_comes_once_with_its_columns_a_blank_label_and_a_reason(named):
    rows = review(named, blanked(ROWS, 6) + blanked(ROWS), count=20)
    assert len({row["text"] for row in rows}) == 20
    assert all(list(row) == ["id", "text", "label", "suggestion", "reason"] for row in rows)
    assert all(row["label"] is None and row["id"] >= 6 and row["text"] == ROWS[row["id"]]["text"] for row in rows)
    assert all(row["suggestion"] in (TRUTHS[row["text"]], None) for row in rows)
    assert reasons(rows)["random, for the estimate"] == 4
    assert rows == review(named, blanked(ROWS, 6) + blanked(ROWS), count=20)


def test_a_group_with_no_label_is_asked_for_first(named):
    sheet = [row | {"label": None} if row["label"] == "repair" or row["id"] > 90 else row for row in ROWS]
    first = review(named, sheet, count=2)[0]
    assert TRUTHS[first["text"]] == "repair"


def test_a_new_category_shows_as_a_group(named):
    sheet = blanked(ROWS) + blanked(tickets(20, classes=["chess"]))
    strange = [row for row in review(named, sheet, count=20) if row["reason"].startswith("like no class: group 1")]
    assert len(strange) == 2
    assert not any(row["text"] in TRUTHS for row in strange)


@pytest.mark.parametrize("encoder", ["encoder", "none"])
def test_wrong_labels_are_found_and_one_that_was_confirmed_is_left_alone(encoder, named, tmp_path):
    wrong = {3: "repair", 10: "billing", 20: "delivery"}
    sheet = [row | {"label": wrong.get(row["id"], row["label"])} for row in ROWS]
    model = named if encoder == "encoder" else train("auto", sheet, tmp_path, encoder="none", size="tiny")
    rows = review(model, sheet, count=4)
    assert {row["id"]: row["input_label"] for row in rows[:3]} == wrong
    assert all(row["suggestion"] == TRUTHS[row["text"]] for row in rows[:3])
    assert reasons(rows) == {"probably mislabelled": 3, "among the least certain labels": 1}
    confirmed = [row | {"label": row["input_label"]} for row in rows[:1]]
    assert rows[0]["id"] not in {row["id"] for row in review(model, sheet + confirmed, count=4)}


def test_the_loop_runs_on_the_command_line_and_leaves_the_sheet_alone(ticket_encoder, tmp_path, monkeypatch, caplog):
    def run(line):
        result = CliRunner().invoke(app, repeat_options(line.split()), catch_exceptions=False)
        assert result.exit_code == 0

    caplog.set_level(logging.INFO)
    monkeypatch.chdir(tmp_path)
    write_results([{"Summary": row["text"], "team": None} for row in [{"text": "hello"}, *ROWS]], tmp_path / "a.xlsx")
    before = (tmp_path / "a.xlsx").read_bytes()
    reading = "--text-column Summary --label-column team --skip-rows 1 --sheet Sheet"
    training = f"{reading} --encoder {ticket_encoder} --set max_steps=0 --out m --overwrite"
    run(f"train auto --train a.xlsx --classes billing,delivery,repair,chess {training}")
    run(f"review m --data a.xlsx {reading} --count 60 --out r1.xlsx")

    book = openpyxl.load_workbook("r1.xlsx")
    [rule] = book.active.data_validations.dataValidation
    assert (rule.type, rule.showErrorMessage, str(rule.sqref)) == ("list", False, "C2:C61")
    assert [cell.value for (cell,) in book[rule.formula1.partition("!")[0]]] == ["billing", "chess", *CLASSES[1:]]
    asked = [cell.value for cell in book.active["A"][1:]]
    fill_in("r1.xlsx", "Summary", lambda text: None if text == asked[-1] else TRUTHS[text])
    with pytest.raises(InputError, match="was changed since"):
        review("m", "a.xlsx", "r1.xlsx")

    run(f"train auto --train a.xlsx r1.xlsx {training}")
    assert "59 new label(s), 0 changed, 0 confirmed, and 1 left blank" in caplog.text
    assert "chess" in json.loads((tmp_path / "m" / "config.json").read_text())["label2id"]
    assert json.loads((tmp_path / "m" / "training_log.json").read_text())["auto"]["estimate"]["judged"] == 12
    for data in ("a.xlsx", "a.xlsx r1.xlsx"):
        run(f"review m --data {data} {reading} --count 200 --out r2.jsonl")
        again = {json.loads(line)["Summary"] for line in (tmp_path / "r2.jsonl").read_text().splitlines()}
        assert again == TRUTHS.keys() - set(asked[:-1])
    assert (tmp_path / "a.xlsx").read_bytes() == before


def test_only_random_rows_are_scored(ticket_encoder, tmp_path):
    hard = [row | {"label": CLASSES[row["id"] // 3 % 3], "reason": "unsure"} for row in ROWS[:12]]
    easy = [row | {"reason": "random, for the estimate"} for row in ROWS[12:72]]
    rows = blanked(ROWS) + [row | {"suggestion": None} for row in hard + easy]
    out = train("auto", rows, tmp_path, encoder=ticket_encoder, size="tiny", set={"max_steps": 0})
    estimate = json.loads((out / "training_log.json").read_text())["auto"]["estimate"]
    assert (estimate["judged"], estimate["estimate"], estimate["tfidf"] > 0.9) == (60, 1, True)


def test_a_name_typed_into_the_review_is_a_class_until_it_is_corrected(ticket_encoder, tmp_path, caplog):
    sheet = blanked(ROWS + tickets(30, classes=["chess"]))
    train("auto", sheet, tmp_path, classes=CLASSES, encoder=ticket_encoder)
    typed = [row | {"label": "repairs", "suggestion": None, "reason": "like no class: group 1"} for row in sheet[-3:]]
    typed.append(ROWS[0] | {"suggestion": None, "reason": "unsure"})
    with pytest.raises(InputError, match="'repairs', which looks like a slip for 'repair'"):
        train("auto", sheet + typed[1:], tmp_path, encoder=ticket_encoder, overwrite=True)
    train("auto", sheet + typed, tmp_path, encoder=ticket_encoder, overwrite=True)
    assert "'repairs' is a new class. If you meant 'repair'" in caplog.text
    assert [row["label"] for row in predict(tmp_path, texts=["rook pawn", "brake gear"])] == ["repairs", "repair"]
    train("auto", sheet + typed[-1:], tmp_path, encoder=ticket_encoder, overwrite=True)
    assert list(json.loads((tmp_path / "config.json").read_text())["label2id"]) == CLASSES
    assert "had 4 labels, and this one gets 1" in caplog.text


def test_a_set_of_labels_is_reviewed_and_read_back(saved, tmp_path):
    rows = topics(40, 3)
    sheet = [{"text": f"{row['text']} {n}", "labels": row["labels"] if n < 20 else None} for n, row in enumerate(rows)]
    write_results(sheet, tmp_path / "a.jsonl")
    picks = review(saved("word2vec", "multi-label"), tmp_path / "a.jsonl", count=5)
    write_results([pick | {"label": "neg;strong"} for pick in picks], tmp_path / "r.csv")
    examples = load([tmp_path / "a.jsonl", tmp_path / "r.csv"], "multi-label")
    labels = {example["text"]: example["labels"] for example in examples}
    assert [labels[pick["text"]] for pick in picks] == [["neg", "strong"]] * 5


def test_a_taggers_rows_suit_doccano_and_label_studio_and_come_back_from_both(saved, tmp_path, file, caplog):
    model = saved("word2vec", "tagging")
    raw = file("raw.txt", "".join(f"\U0001f600 {row['text']}\n" for row in documents(30, 4)))
    out = review(model, raw, tmp_path / "round.jsonl", count=5)
    rows = [json.loads(line) for line in out.read_text("utf-8").splitlines()]
    for row, result in zip(rows, predict(model, texts=[row["text"] for row in rows]), strict=True):
        assert (
            row["label"]
            == [[one["start"] + (one["start"] > 0), one["end"] + 1, one["label"]] for one in result["entities"]]
            != []
        )
        values = [one["value"] for one in row["predictions"][0]["result"]]
        assert [row["data"]["text"][one["start"] : one["end"]] for one in values] == [one["text"] for one in values]
    assert json.loads(review(model, raw, tmp_path / "round.json", count=5).read_text("utf-8")) == rows

    untouched = load(out, "tagging")
    assert "still has the spans that a model suggested" in caplog.text
    caplog.clear()
    tasks = [{"id": n, "data": row["data"], "annotations": row["predictions"]} for n, row in enumerate(rows)]
    assert load(file("studio.json", json.dumps(tasks)), "tagging") == untouched
    corrected = file("doccano.jsonl", json_lines([rows[0] | {"id": 7, "label": [], "Comments": []}, *rows[1:]]))
    own = file("own.conll", "the B-THING\nfilm I-THING\nran O\n")
    caplog.clear()
    merged = load([own, corrected], "tagging")
    assert (len(merged), set(merged[1]["tags"]), merged[2:]) == (6, {"O"}, untouched[1:])
    assert "still has the spans" not in caplog.text


def test_what_cannot_be_reviewed_is_refused(named, saved, tmp_path):
    with pytest.raises(InputError, match="review is for classifiers"):
        review(saved("word2vec", "regression"), ratings(9))
    with pytest.raises(InputError, match="--count"):
        review(named, ROWS, count=0)
    with pytest.raises(InputError, match="no unlabelled text"):
        review(named, ROWS[:3])
    write_results(blanked(ROWS), tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"a\.csv"):
        review(named, tmp_path / "a.csv", tmp_path / "a.csv", overwrite=True)


def test_least_sure_gives_each_text_once_and_goes_by_the_models_label_column(tmp_path):
    sheet = [{"text": row["text"], "team": row["label"], "category": "web"} for row in blanked(ROWS[:20], 18)]
    model = train("auto", sheet, tmp_path, label_column="team", encoder="none", size="tiny")
    assert sorted(row["row"] for row in predict(model, sheet + sheet[-1:], least_sure=3)) == [19, 20]
    assert evaluate(model, sheet)["examples"] == 18
