"""Which row of a table is its header, and which columns and labels are taken."""

import io
import logging
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import json_lines, load, reviews

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.data.examples import read_texts
from hf_pretrain.data.records import USUAL_NAMES, Columns

TWO = [{"text": "the lift is broken", "label": "a"}, {"text": "all went well today", "label": "b"}]
PAIRS = [
    {"text": "is it far", "text_pair": "it is a mile", "label": "1"},
    {"text": "is it hot", "text_pair": "it is a mile", "label": "0"},
]
NUMBERED = [row | {"label": label} for row, label in zip(TWO, "12", strict=True)]


@pytest.mark.parametrize(
    ("name", "content", "columns", "expected"),
    [
        ("a.csv", "form,feedback,label\nweb,the lift is broken,a\npost,all went well today,b", {}, TWO),
        (
            "a.csv",
            "subject,body,label\nthe lift,is broken,a\n,all went well today,b",
            {"text": ["subject", "body"]},
            TWO,
        ),
        ("a.csv", "Kind No,Story Told\n1,the lift is broken\n2,all went well today", {"text": 2, "label": 1}, NUMBERED),
        ("a.csv", "1,the lift is broken\n2,all went well today", {"text": 2, "label": 1}, NUMBERED),
        ("a.csv", "x y z,k\nthe lift is broken,a\nall went well today,b", {"text": 1, "label": 2, "header": True}, TWO),
        ("a.csv", "text,label,,\nthe lift is broken,a,,\nall went well today,b,check this,", {}, TWO),
        ("a.tsv", "__label__a\tthe lift is broken\n__label__b\tall went well today", {}, TWO),
        ("a.json", pd.DataFrame(TWO).to_json(), {}, TWO),
        ("a.json", pd.DataFrame(TWO).to_json(orient="table"), {}, TWO),
        ("a.jsonl", json_lines([*TWO, {"id": 3}]), {}, TWO),
        ("a.txt", "__label__a the lift is broken\nall went well today __label__b", {}, TWO),
        ("a.jsonl", json_lines(row | {"label": [row["label"]]} for row in TWO), {}, TWO),
        (
            "a.jsonl",
            json_lines({"text": row["text"], "accept": [row["label"]], "answer": "accept"} for row in TWO),
            {},
            TWO,
        ),
        ("a.jsonl", json_lines({"text": row["text"], "cats": {"c": 0, row["label"]: 1}} for row in TWO), {}, TWO),
        ("a.tsv", "question\tsentence\tlabel\nis it far\tit is a mile\t1\nis it hot\tit is a mile\t0", {}, PAIRS),
        ("a.tsv", "1\tis it far\tit is a mile\n0\tis it hot\tit is a mile", {"text": 2, "pair": 3, "label": 1}, PAIRS),
        ("a.csv", "q,r,label\nis it far,it is a mile,1\nis it hot,it is a mile,0", {"text": "q", "pair": "r"}, PAIRS),
    ],
)
def test_the_right_columns_are_taken(name, content, columns, expected, file):
    assert load(file(name, content), **columns) == expected


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("review,comment,label\nvery good,paid late,1", {}, "either 'review' or 'comment' .* --text-column"),
        ("text,category,sentiment\nvery good,food,1", {}, "either 'category' or 'sentiment' .* --label-column"),
        (
            "Meinung,Art\nder Aufzug ist kaputt,a\nalles war sehr gut,b",
            {"text": 1, "label": 2},
            "--header or --no-header",
        ),
    ],
)
def test_two_plausible_readings_ask_for_the_option(content, columns, message, file):
    with pytest.raises(InputError, match=message):
        load(file("a.csv", content), **columns)


@given(st.sampled_from(sorted({*USUAL_NAMES["text"], *USUAL_NAMES["label"]})), st.integers(0, 2))
def test_a_cell_that_reads_like_a_column_name_stays_data(tmp_path_factory, name, position):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    texts = ["it came late", "where do I sign", "thank you all"]
    labels = ["other"] * len(texts)
    labels[position] = name
    path.write_text("\n".join(f"{text},{label}" for text, label in zip(texts, labels, strict=True)))
    assert list(read_texts(path, Columns(text=1))) == texts

    texts.insert(position, name)
    path.write_text("\n".join(["notes", *texts]))
    assert list(read_texts(path, Columns())) == texts


@pytest.mark.parametrize(
    "content", ["A true B-side\nGet an E-ticket", "plan B\nvitamin C\n\nsize XL", "one\ttwo\nsix\tten"]
)
def test_raw_text_is_not_taken_for_conll(content, file):
    assert list(read_texts(file("a.txt", content), Columns())) == content.split("\n")


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ({"label": "-"}, "with no label"),
        ({"label": "#N/A"}, "with no label"),
        ({"label": []}, "with no label"),
        ({"label": "a", "answer": "reject"}, "that the annotator rejected"),
        ({"label": "a", "answer": "ignore"}, "that the annotator rejected or ignored"),
    ],
)
def test_what_stands_for_no_label_is_counted(last, reason, file, caplog):
    assert load(file("a.jsonl", json_lines([*TWO, {"text": "who knows"} | last]))) == TWO
    assert f"left out 1 row(s) {reason}" in caplog.text


def test_composed_and_decomposed_labels_are_one():
    decomposed = "cafe\u0301"
    examples = load([{"text": "a", "label": decomposed}, {"text": "b", "label": "café"}])
    assert [example["label"] for example in examples] == [decomposed, decomposed]


@pytest.mark.parametrize("title", ["", "Export of May\nAll shops\n"])
def test_one_column_keeps_the_commas_that_a_european_excel_does_not_quote(title, file):
    path = file("a.csv", f"{title}text\nlate, again\nfine")
    assert list(read_texts(path, Columns())) == ["late, again", "fine"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '1;so late, so cold\n2;"""Hi"", she said"'),
        ("a.tsv", '1\tso late, so cold\n2\t"Hi", she said\tsource'),
    ],
)
def test_commas_and_bare_quotes_in_a_table_with_no_header(name, content, file):
    examples = load(file(name, content), text=2, label=1)
    assert [example["text"] for example in examples] == ["so late, so cold", '"Hi", she said']


def test_one_column_is_read_or_refused_whatever_names_were_given(file):
    path = file("a.csv", "notes\nit came late again\nwhere do I sign")
    assert list(read_texts(path, Columns(label="team"))) == ["it came late again", "where do I sign"]
    with pytest.raises(InputError, match="no 'body' column among 'notes'"):
        list(read_texts(path, Columns(text="body")))


def test_a_frame_with_numbers_for_names_never_learns_from_its_labels():
    frame = pd.DataFrame([*(row.values() for row in TWO), ["unsure", pd.NA]])
    assert load(frame, text="0", label="1") == TWO
    with pytest.raises(InputError, match="both text and label"):
        load(frame, text=1, label=2)


def test_a_dash_beside_a_plus_is_a_class(file):
    examples = load(file("a.csv", "text,label\ngood,+\nbad,-\nso so,0"))
    assert [example["label"] for example in examples] == ["+", "-", "0"]


def test_one_line_says_what_was_read(file, caplog):
    caplog.set_level(logging.INFO)
    path = file("a.csv", "ID,Text,Label\n1,good,pos\n2,bad,neg\n3,fine,pos\n4,odd,")
    load(path)
    assert caplog.messages == [
        "Read 4 row(s) of a.csv; columns taken: 'Text', 'Label'; unused: 'ID'; 2 labels: 'pos', 'neg'; "
        f"left out 1 row(s) with no label (first: {path}, line 5)."
    ]


@pytest.mark.parametrize(
    "content",
    ["é one\ntwo, three\n", 'id,text\n1,é one\n2,"two, three"\n', '{"text": "é one"}\n{"text": "two, three"}'],
)
def test_standard_input_can_be_read_twice(content, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode()), "ascii"))
    for _ in range(2):
        assert list(read_texts("-", Columns())) == ["é one", "two, three"]


def test_the_rows_of_a_partly_labelled_sheet_are_raw_text(file, tmp_path, capsys, caplog):
    unlabelled = [{"text": f"raw words {number}", "label": ""} for number in range(7)]
    sheet = file("a.jsonl", json_lines([*reviews(10), *unlabelled]))
    hf_pretrain.train("word2vec", sheet, tmp_path / "m", unlabeled=sheet, dry_run=True)
    assert "7 raw texts, such as 'raw words 0'" in capsys.readouterr().out
    assert "left out" not in caplog.text


def test_a_model_reads_the_columns_that_it_learnt_from(file, tmp_path):
    rows = [{"subject": row["text"][:8], "body": row["text"][9:], "Queue": row["label"]} for row in reviews(20)]
    model = hf_pretrain.train(
        "word2vec", rows, tmp_path / "m", text_column=["subject", "body"], label_column="queue", size="tiny"
    )
    assert hf_pretrain.predict(model, rows)[0]["text"] == reviews(1)[0]["text"]
    assert hf_pretrain.predict(model, rows, text_column="body")[0]["subject"] == rows[0]["subject"]
    assert hf_pretrain.evaluate(model, rows)["examples"] == 20
    unlabelled = rows[0] | {"Queue": ""}
    least_sure = hf_pretrain.predict(model, [*rows, unlabelled], least_sure=5)
    assert [result["row"] for result in least_sure] == [21]
