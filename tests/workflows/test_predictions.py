"""What `predict` and `evaluate` give back."""

import csv
import json
import math
import os
import subprocess
import sys

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report as span_report
from sklearn.metrics import classification_report, confusion_matrix
from toy import reviews, tagged_sentences
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain import InputError, predict
from hf_pretrain.cli.main import app
from hf_pretrain.data.writing import write_results

SHEET = "ID,text,Score\n007,The film was great,=1+1\n,,\n9,The book was dull,3\n"


@pytest.fixture
def model(saved):
    return saved("word2vec", "classification")


@pytest.fixture(scope="module")
def unsure(tmp_path_factory):
    return hf_pretrain.train("word2vec", reviews(40), tmp_path_factory.mktemp("unsure"), set={"max_steps": 30})


def test_every_row_gets_a_result_followed_by_its_other_columns(model, file):
    results = predict(model, file("a.csv", SHEET))
    assert list(results[0]) == ["text", "label", "score", "ID", "input_Score"]
    assert [(row["ID"], row["input_Score"]) for row in results] == [("007", "=1+1"), ("", ""), ("9", "3")]
    assert [row["label"] for row in results[::2]] == ["pos", "neg"]
    assert len(predict(model, file("one.csv", 'text\ngreat\n""\n\ndull\n'))) == 4


def test_a_workbook_keeps_text_as_text(model, file, tmp_path):
    sheet = openpyxl.load_workbook(predict(model, file("a.csv", SHEET), tmp_path / "a.xlsx")).active
    cells = dict(zip((cell.value for cell in sheet[1]), sheet[2], strict=True))
    assert (sheet.max_row, cells["ID"].value, cells["score"].data_type) == (4, "007", "n")
    assert (cells["input_Score"].value, cells["input_Score"].data_type) == ("=1+1", "s")


@given(st.lists(st.text('a\r\n",\té').map("x{}".format), min_size=1, max_size=3), st.sampled_from([".csv", ".tsv"]))
def test_any_text_survives_a_written_table(tmp_path_factory, texts, ending):
    path = tmp_path_factory.getbasetemp() / f"out{ending}"
    write_results(({"text": text, "n": 1} for text in texts), path)
    delimiter = "," if ending == ".csv" else "\t"
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file, delimiter=delimiter)] == texts
    assert path.read_bytes().endswith(b"1\n")


def test_a_text_with_no_known_word_is_flagged_and_passes_no_threshold(method, saved):
    results = predict(saved(method.name, "classification"), texts=["", " ?! ", reviews(1)[0]["text"]], threshold=0.0)
    assert [(row["label"], row.get("no_known_words")) for row in results] == [(None, True), (None, True), ("pos", None)]


def test_top_k_threshold_and_least_sure_follow_the_scores(unsure):
    texts = ["great lovely fine", "the film", "awful dull", "the great dull awful book", "it was fine"]
    plain = predict(unsure, texts=texts, top_k=5)
    for row in plain:
        assert row["top"][0] == {"label": row["label"], "score": row["score"]}
        assert (len(row["top"]), sum(choice["score"] for choice in row["top"])) == (2, pytest.approx(1, abs=1e-5))
    order = sorted(range(5), key=lambda index: plain[index]["score"])
    between = (plain[order[1]]["score"] + plain[order[2]]["score"]) / 2
    kept = [row["label"] is not None for row in predict(unsure, texts=texts, threshold=between)]
    assert kept == [index in order[2:] for index in range(5)]
    assert [row["row"] - 1 for row in predict(unsure, texts=texts, least_sure=2)] == order[:2]
    sheet = [{"text": text, "label": ""} for text in texts]
    sheet[order[0]]["label"] = "pos"
    assert [row["row"] - 1 for row in predict(unsure, sheet, least_sure=2)] == order[1:3]


def test_a_words_weight_is_the_fall_in_log_odds_without_it(unsure):
    result, without = predict(unsure, texts=["the film was poor", "the film was "], explain=True, top_k=2)
    probability = next(choice["score"] for choice in without["top"] if choice["label"] == "neg")
    fall = math.log(result["score"] / result["top"][1]["score"]) - math.log(probability / (1 - probability))
    assert result["words"][0] == {"word": "poor", "weight": pytest.approx(fall, abs=0.05)}


def test_a_classifiers_report_agrees_with_scikit_learn(model, file):
    rows = reviews(30, 2)
    rows[0]["label"] = "neg"
    rows[2]["label"] = "neg"
    sides = [[row["label"] for row in side] for side in (rows, predict(model, rows))]
    report = hf_pretrain.evaluate(model, rows, report=True)
    expected = classification_report(*sides, output_dict=True)
    for label in ("neg", "pos"):
        assert list(report["per_class"][label].values()) == pytest.approx(list(expected[label].values()))
    assert [list(row.values()) for row in report["confusion"].values()] == confusion_matrix(*sides).tolist()
    path = file("a.json", json.dumps(rows))
    printed = CliRunner().invoke(app, ["evaluate", str(model), "--data", str(path), "--report"]).stdout
    assert printed.splitlines()[-2].split() == ["neg", "15", "2"]


def test_a_taggers_report_agrees_with_seqeval(saved):
    model = saved("word2vec", "tagging")
    rows = tagged_sentences(20, 2)
    rows[0]["tags"][1] = "O"
    true_tags = [row["tags"] for row in rows]
    predicted_tags = [result["tags"] for result in predict(model, rows)]
    expected = span_report(true_tags, predicted_tags, output_dict=True)
    found = hf_pretrain.evaluate(model, rows, report=True)["per_class"]["THING"]
    assert list(found.values()) == pytest.approx(list(expected["THING"].values()))
    assert found["f1"] < 1


def test_texts_are_never_paths_and_the_old_form_says_what_it_opens(model, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("a great film")
    assert (predict(model, texts=["notes"])[0]["text"], "Opening" in caplog.text) == ("notes", False)
    assert (predict(model, ["notes"])[0]["text"], "Opening notes" in caplog.text) == ("a great film", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `data`"),
        ({"data": 3}, "data must be"),
        ({"texts": "one text"}, "texts must be a list"),
        ({"texts": {"text": ["a"]}}, "pass the whole table as `data`"),
        ({"texts": [3]}, "item 1: expected a text"),
        ({"texts": ["a"], "top_k": "2"}, "top_k must be a whole number"),
        ({"texts": ["a"], "threshold": 50}, "from 0 to 1"),
    ],
)
def test_wrong_arguments(model, options, message):
    with pytest.raises(InputError, match=message):
        predict(model, **options)


@pytest.mark.parametrize(
    "options", [{"seed": "1"}, {"labels": 0.5}, {"set": "a=1"}, {"validation": 1}, {"callbacks": ["x"]}]
)
def test_wrong_arguments_for_training(options, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(options))} must"):
        hf_pretrain.train("word2vec", reviews(9), tmp_path, **options)


def test_a_pipe_is_utf8_whatever_the_locale(model):
    command = [sys.executable, "-m", "hf_pretrain", "predict", model, "--data", "-"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    done = subprocess.run(command, input="好 great\r\n".encode(), capture_output=True, env=environment, check=True)
    assert done.stdout.startswith('{"text": "好 great", "label": "pos"'.encode())
    assert done.stdout.endswith(b"}\n")
