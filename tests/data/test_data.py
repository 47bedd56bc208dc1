"""Every format gives the rows that were saved in it, and a bad file is refused by its cause."""

import csv
import gzip
import io
import json
import re
from collections import Counter

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import json_lines, load, shared_data

from hf_pretrain import InputError, _files
from hf_pretrain.data.conll import fill_conllu
from hf_pretrain.data.examples import read_inputs, read_texts
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.data.writing import write_results

ROWS = [
    {"text": 'She said "très bien", twice;\nthen left', "label": "pos"},
    {"text": "NA", "label": "neg"},
    {"text": "007", "label": "neg"},
    {"text": "null", "label": "pos"},
]
SENTENCES = [{"tokens": ["#", "New", "York"], "tags": ["O", "B-LOC", "I-LOC"]}, {"tokens": ["#1"], "tags": ["O"]}]


def table(delimiter=",", header=("text", "label"), rows=ROWS, index=False):
    """Return the rows as CSV. With `index`, an unnamed first column numbers them, as in pandas' files."""
    lines = [list(row.values()) for row in rows]
    if index:
        header = ["", *header]
        lines = [[number, *cells] for number, cells in enumerate(lines, 1)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(lines)
    return text.getvalue()


SAME_ROWS = {
    "plain.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.txt": table("\t").encode("utf-16"),
    "utf16 no mark.csv": table().encode("utf-16-le"),
    "windows.CSV": table().replace("\n", "\r\n").encode("cp1252"),
    "数据.csv.gz": gzip.compress(table().encode()),
    "semicolons.csv": table(";"),
    "sep.csv": "sep=;\n" + table(";"),
    "tabs.tsv": table("\t"),
    "title.csv": "Review\n,\n\n" + table() + ",\n\n",
    "index.csv": table(index=True),
    "headers.csv": table(header=(" Review ", "SENTIMENT")),
    "spaces.csv": table().replace("neg", "neg "),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps(ROWS, indent=1),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_files_as_people_save_them(name, file):
    assert load(file(name, SAME_ROWS[name])) == ROWS


def test_other_containers(tmp_path):
    data = datasets.Dataset.from_list(ROWS).class_encode_column("label")
    data.to_parquet(tmp_path / "rows.parquet")
    datasets.DatasetDict(train=data).save_to_disk(tmp_path / "saved")
    book = openpyxl.Workbook()
    book.active.append(["A title"])
    book.active.append(["text", "label"])
    for row in ROWS:
        book.active.append([row["text"], row["label"]])
    book.save(tmp_path / "rows.xlsx")
    for source in (
        data,
        pd.DataFrame(ROWS),
        ROWS,
        tmp_path / "rows.parquet",
        tmp_path / "saved",
        tmp_path / "rows.xlsx",
        str(tmp_path / "*.parquet"),
    ):
        assert load(source) == ROWS


def test_a_folder_for_each_class(tmp_path):
    for number, row in enumerate(ROWS):
        class_folder = tmp_path / "classes" / row["label"]
        class_folder.mkdir(parents=True, exist_ok=True)
        (class_folder / f"{number}.txt").write_text(row["text"], "utf-8")
    assert load(tmp_path / "classes") == sorted(ROWS, key=lambda row: row["label"])


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gbk", ["今天的饭很好吃，送得也快", "太慢了"]),
        ("cp1251", ["Это очень хороший фильм и я рад", "Скучно и долго"]),
        ("cp1250", ["Příliš žluťoučký kůň úpěl", "Děkuji za výborné jídlo"]),
        ("cp1252", ["It cost £5 – “cheap”", "Très déçu du café"]),
        ("cp932", ["このホテルはとても良かったです", "部屋が狭くて残念でした"]),
        ("cp1253", ["Πολύ καλό ξενοδοχείο", "Δεν θα ξαναπάω ποτέ"]),
    ],
)
def test_other_encodings_are_read_with_a_notice_however_late_they_show(encoding, texts, file, caplog):
    ascii_texts = ["plain words " * 99] * 2000
    rows = [{"text": text, "label": "x"} for text in ascii_texts + texts]
    assert load(file("a.csv", table(rows=rows).encode(encoding))) == rows
    assert re.search("Reading .*a.csv as .*, which gives '[^ ]*[^ -~]", caplog.text)


def test_a_named_encoding_is_used_and_must_fit(file, caplog):
    path = file("a.csv", b"text,label\nna\x8bve,1\n")
    assert load(path, encoding="cp437") == [{"text": "naïve", "label": "1"}]
    assert caplog.text == ""
    with pytest.raises(InputError, match="not valid utf-8"):
        load(path, encoding="utf-8")
    with pytest.raises(InputError, match="no encoding 'latin-99'"):
        load(path, encoding="latin-99")


def test_columns_by_name_or_number_and_unquoted_tsv(file):
    expected = [{"text": '"Hi" he said', "label": "a"}, {"text": '"open', "label": "b"}]
    body = 'a\t"Hi" he said\nb\t"open\n'
    assert load(file("named.tsv", "y\tx\n" + body), text="X", label="y") == expected
    assert load(file("bare.tsv", body), text="2", label="1") == expected


def test_a_chosen_column_does_not_bar_plain_text(file):
    sources = [file("a.csv", "x,y\none,1\n"), file("b.txt", "two\n")]
    assert list(read_texts(sources, Columns(text="x"))) == ["one", "two"]


def test_numbers_are_one_label_and_incomplete_rows_are_counted(file, caplog):
    labels = ["1", "1.0", '"1"', '"1 "', "null", "1.00E+00", '"１"']
    lines = [f'{{"text": 1.50, "label": {label}}}' for label in labels]
    lines += ['{"text": " ", "label": 1}', '{"text": "a"}']
    assert load(file("rows.jsonl", "\n".join(lines))) == [{"text": "1.50", "label": "1"}] * 6
    assert re.search(
        r"left out 2 row\(s\) with no label \(first: .*line 5\); left out 1 row\(s\) with no text", caplog.text
    )


@pytest.mark.parametrize(
    "content",
    [
        "# O\nNew B-LOC\nYork I-LOC\n\n#1 O\n",
        "-DOCSTART- -X- O\r\n\r\n#\tSYM\tO\r\nNew\tNNP\tB-LOC\r\nYork\tNNP\tI-LOC\r\n \t\r\n\r\n#1\tCD\tO",
        "# sent_id = 1\n1\t#\tO\t-\t-\n2\tNew\tB-LOC\t-\tx\n3\tYork\tI-LOC\t-\tx\n\n# a b c d\n1\t#1\tO\t-\t-\n",
    ],
)
def test_conll_columns(content, file):
    assert load(file("tagged.txt", content), "tagging") == SENTENCES
    assert list(read_texts(file("tagged.txt", content), Columns())) == ["# New York", "#1"]


def test_conllu(file):
    rest = "\t_\t0\troot\t_\t_\n"
    path = file(
        "a.conllu",
        f"# text = don't\n1-2\tdon't\t_\t_\t_{rest}1\tdo\tdo\tAUX\tVB{rest}"
        f"2\tn't\tnot\tPART\tRB{rest}2.1\tgo\t_\t_\t_{rest}",
    )
    assert load(path, "tagging") == [{"tokens": ["do", "n't"], "tags": ["AUX", "PART"]}]
    assert load(path, "tagging", label="xpos")[0]["tags"] == ["VB", "RB"]


def test_plain_text_keeps_one_input_per_line(file):
    lines = ["two words\x00", "", "a\u2028b\x0cc", "# kept"]
    path = file("lines.txt", "\n".join(lines))
    assert list(read_inputs(path, Columns())) == [{"text": line} for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x,y\n1,2\n", "no text column among 'x', 'y'. Name it with --text-column"),
        ("a.csv", "text,y\n1,2\n", "--label-column"),
        ("a.jsonl", '{"text": "In Oslo", "spans": [[3, 7, "LOC"]]}\n', "add --task tagging"),
        ("a.csv", "text,label\nok,1\none, two,0\n", "line 3: 3 fields under a header of 2"),
        ("a.csv", 'text,label\nok,1\n"open,0\nnext,1\n', "line 3: a quoted field"),
        ("a.csv", "text,label,Text\na,b,c\n", "two columns are called 'text'"),
        ("a.csv", "text,label\n", "no row has both"),
        ("a.csv", gzip.compress(table().encode(), mtime=0)[:-10], "truncated"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', "--task multi-label"),
        ("a.jsonl", '{"text": {"a": 1}, "label": 1}', "single value"),
        ("a.parquet", "text", "Parquet"),
        ("a.xlsx", "text", "workbook"),
        ("a.bin", bytes(range(256)), "binary file"),
        ("a.conll", "a O\nb O\nc\n", "line 3: 1 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_refused_by_cause(name, content, message, file):
    task = "tagging" if name.endswith("conll") else "classification"
    with pytest.raises(InputError, match=message):
        load(file(name, content), task)


def test_overlong_line(file, monkeypatch):
    monkeypatch.setattr(_files, "MAX_LINE_LENGTH", 10)
    with pytest.raises(InputError, match="line 2: over 10 characters"):
        list(read_texts(file("long.txt", "short\n" + "x" * 11), Columns()))


any_text = st.text(
    st.characters(codec="utf-8", exclude_characters="\r\x00\ufeff") | st.sampled_from('",;\t\n|'), min_size=1
)


@given(st.lists(any_text.map(str.strip).filter(bool), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path_factory, texts, delimiter):
    rows = [{"text": text, "label": "x"} for text in texts]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table(delimiter, rows=rows), "utf-8")
    assert load(path) == rows


@given(
    st.lists(any_text.filter(str.strip), min_size=1, max_size=3),
    st.sampled_from([".jsonl", ".json", ".parquet", ".xlsx"]),
)
def test_any_text_survives_a_container(tmp_path_factory, texts, ending):
    path = tmp_path_factory.getbasetemp() / f"any{ending}"
    if ending == ".xlsx":
        # A workbook cannot hold control characters, and takes a leading = for a formula.
        texts = ["x" + "".join(filter(str.isprintable, text)) for text in texts]
    rows = [{"text": text, "label": "x"} for text in texts]
    if ending == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif ending == ".xlsx":
        pd.DataFrame(rows).to_excel(path)
    elif ending == ".json":
        path.write_text(json.dumps(rows))
    else:
        path.write_text(json_lines(rows))
    assert load(path) == rows


one_line = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff"))


@given(
    st.lists(one_line, min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_lines_survive_a_text_file(tmp_path_factory, lines, encoding, ending):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    lines = ["First", *lines]
    path.write_bytes("".join(line + ending for line in lines).encode(encoding))
    assert list(read_texts(path, Columns())) == lines


@given(st.lists(st.lists(one_line.map(str.strip).filter(bool), min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_words_survive_conll_and_conllu(tmp_path_factory, sentences):
    folder = tmp_path_factory.getbasetemp()
    rows = [{"tokens": words, "tags": ["B-X"] * len(words)} for words in sentences]
    write_results(rows, folder / "any.conll")
    assert load(folder / "any.conll", "tagging") == rows

    conllu_rows = [{"lines": fill_conllu(row["tokens"], (), {"upos": row["tags"]})} for row in rows]
    write_results(conllu_rows, folder / "any.conllu")
    assert load(folder / "any.conllu", "tagging") == rows


@pytest.mark.parametrize(
    ("name", "value", "cell"),
    [
        ("votes", [1, None], "1 null"),
        ("spans", [{"start": 0, "label": None}], "0 null"),
        ("labels", ["a", None], "a;null"),
    ],
)
def test_a_null_in_a_list_is_written_to_a_table_as_null(name, value, cell, tmp_path):
    path = tmp_path / "a.csv"
    write_results([{"text": "a", name: value}], path)
    assert path.read_text("utf-8-sig") == f"text,{name}\na,{cell}\n"


def test_public_raw_and_parallel_text_has_its_published_counts():
    parallel = ",".join(str(shared_data(f"multi30k/validation.{language}.gz")) for language in ("en", "de"))
    assert len(load(parallel, "translation")) == 1014
    for name, lines in (("multi30k/unlabeled.en.gz", 115547), ("wikitext2/test.txt.gz", 4358)):
        assert sum(1 for _ in read_texts(shared_data(name), Columns())) == lines


def test_sample_of_a_sorted_file_is_stratified_seeded_and_nested():
    labels = ["a"] * 700 + ["b"] * 298 + ["c"] * 2
    rows = [{"text": str(index), "label": label} for index, label in enumerate(labels)]
    sample, rest = split_sample(rows, size=100, seed=1)
    assert Counter(row["label"] for row in sample) == pytest.approx({"a": 70, "b": 30, "c": 1}, abs=1)
    assert any(row["label"] == "c" for row in sample)
    assert sorted(sample + rest, key=lambda row: int(row["text"])) == rows

    smaller_sample, _ = split_sample(rows, size=20, seed=1)
    assert smaller_sample == sample[:20]
    other_sample, _ = split_sample(rows, size=20, seed=2)
    assert other_sample != smaller_sample


@pytest.mark.parametrize(
    ("name", "task", "examples", "tokens"),
    [
        ("trec/train.jsonl.gz", "classification", 5452, 0),
        ("sick/validation.jsonl.gz", "classification", 500, 0),
        ("waimai_10k/waimai_10k.csv.gz", "classification", 11987, 0),
        ("chnsenticorp_hotel/ChnSentiCorp_htl_all.csv.gz", "classification", 7765, 0),
        ("conll2000/train.txt.gz", "tagging", 8936, 211727),
        ("ncbi_disease/train.tsv.gz", "tagging", 5432, 136086),
        ("goemotions/test.jsonl.gz", "multi-label", 5427, 0),
        ("wnut17/train.conll.gz", "tagging", 3394, 62730),
        ("ud_english_ewt/validation.conllu.gz", "tagging", 2001, 25147),
        ("uner_chinese_gsdsimp/test.iob2.gz", "tagging", 500, 12012),
        ("imdb/test.jsonl.gz", "classification", 25000, 0),
        ("rotten_tomatoes/train.jsonl.gz", "classification", 8530, 0),
        ("sst2/test.jsonl.gz", "classification", 1821, 0),
        ("stsb/train.jsonl.gz", "similarity", 5749, 0),
        ("sick/test.jsonl.gz", "similarity", 4927, 0),
        ("copa/train.jsonl", "multiple-choice", 500, 0),
        ("ud_english_ewt/test.conllu.gz", "parsing", 2077, 25094),
        ("ud_chinese_gsdsimp/validation.conllu.gz", "parsing", 500, 12663),
    ],
)
def test_public_data_sets_have_their_published_counts(name, task, examples, tokens):
    rows = load(shared_data(name), task)
    assert len(rows) == examples
    assert sum(len(row.get("tokens", ())) for row in rows) == tokens
