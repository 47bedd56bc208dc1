"""The options that say how a source is read, and the warnings that suggest them."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import json_lines, load, reviews
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.cli.main import app
from hf_pretrain.data.examples import read_texts
from hf_pretrain.data.records import Columns

ROWS = [{"text": f'"the" lift {n}, sadly', "label": "ab"[n % 2]} for n in range(10)]


def labels_of(*arguments, **options):
    """Return the label, or the list of labels, of each example that `load` gives."""
    return [row.get("label", row.get("labels")) for row in load(*arguments, **options)]


@pytest.mark.parametrize(("given", "mark"), [("@", "@"), ("tab", "\t"), ("\\t", "\t"), ("¦", "¦")])
def test_any_separator(given, mark, file):
    path = file("a.txt", "".join(f"{row['text']}{mark}{row['label']}\n" for row in ROWS))
    assert load(path, text=1, label=2, separator=given) == ROWS
    assert list(read_texts(path, Columns(text=1, separator=given))) == [row["text"] for row in ROWS]


def test_a_separator_does_not_cut_the_plain_text_of_the_same_command(file, caplog):
    lines = ["write to a@b.example", "no mark here"]
    assert list(read_texts(file("raw.txt", "\n".join(lines)), Columns(separator="@"))) == lines
    assert "--separator has no effect on raw.txt" in caplog.text


@pytest.mark.parametrize("name", ["raw.txt", "raw.csv"])
def test_a_text_column_that_no_source_has_is_not_ignored_silently(name, file, caplog):
    path = file(name, "text\ngood film\n")
    columns = Columns(text="body")
    assert list(read_texts(file("table.csv", "body,label\nfine film,a\n"), columns)) == ["fine film"]
    assert list(read_texts(path, columns))[-1] == "good film"
    assert list(read_texts(path, Columns(text="Text")))[-1] == "good film"
    assert "no effect" not in caplog.text
    assert list(read_texts(path, Columns(text="txet")))[-1] == "good film"
    assert "--text-column has no effect" in caplog.text


def test_commas_in_prose_are_not_taken_for_a_separator(file):
    with pytest.raises(InputError, match=r"--separator.*\n  fine@b"):
        load(file("a.txt", "late, sadly@a\nfine@b\n"), text=1, label=2)


@pytest.mark.parametrize("options", [{"separator": "::"}, {"separator": '"'}, {"skip_rows": -1}])
def test_wrong_values(options):
    with pytest.raises(InputError, match="--s"):
        Columns(**options)


@pytest.mark.parametrize(
    ("headings", "count"),
    [("Start,Id,Why?,Who?\n", 1), (",,Open-Ended,Response\n", 1), ('Start,Id,Why?,Who?\na,b,c,"{""Id"":""Q4""}"\n', 2)],
)
def test_more_header_rows_are_noticed_and_can_be_skipped(headings, count, file, caplog):
    labels = list("ababababa")
    body = "".join(f"2026-03-01,{number},late,{label}\n" for number, label in enumerate(labels))
    path = file("a.csv", f"Date,N,Q3,Q4\n{headings}{body}")
    # The advice comes as a warning, or after the error that the headings cause.
    try:
        load(path, text="Q3", label="Q4")
        message = caplog.text
    except InputError as error:
        message = str(error)
    assert f"--skip-rows {count}" in message
    assert labels_of(path, text="Q3", label="Q4", skip_rows=count) == labels


@pytest.mark.parametrize(("written", "value"), [("-1", "-1"), ("-1.0", -1), ("TODO", "TODO")])
def test_a_placeholder_is_warned_of_and_can_count_as_blank(written, value, file, caplog):
    labels = [0, 1, 2, 0, 1, 2, written, written, written]
    body = "".join(f"t{number},{label}\n" for number, label in enumerate(labels))
    path = file("a.csv", f"text,label\n{body}")
    assert len(load(path)) == 9
    assert f"--unlabeled-value {value}" in caplog.text
    examples = load(path, unlabeled_value=value)
    assert len(examples) == 6
    assert [row["text"] for row in examples.unlabelled] == ["t6", "t7", "t8"]


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2], range(77)])
def test_real_classes_that_are_numbers_get_no_warning(labels, caplog):
    load([{"text": "a", "label": label} for label in labels] * 3)
    assert caplog.text == ""


def test_a_value_that_no_label_has_is_not_ignored_silently(caplog):
    load(ROWS, unlabeled_value="-1")
    assert "no label has that value" in caplog.text


@pytest.mark.parametrize(("task", "labels"), [("tagging", [[0, 3, "X"]]), ("multi-label", ["a", "b"])])
def test_rows_that_nobody_has_annotated_yet(task, labels, caplog):
    rows = [{"text": "one two", "label": labels}] * 4 + [{"text": "three", "label": []}] * 8
    assert len(load(rows, task)) == 12
    assert "8 of 12 rows have an empty list" in caplog.text
    assert len(load(rows, task, unlabeled_value="[]").unlabelled) == 8


def test_several_label_columns_are_one_label_that_the_model_remembers(file, tmp_path):
    rows = [{"text": row["text"], "area": "films", "mood": row["label"]} for row in reviews(20)]
    path = file("a.jsonl", json_lines(rows))
    out = tmp_path / "m"
    arguments = ["train", "word2vec", "--train", path, "--label-column", "area", "--label-column", "mood", "--out", out]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    assert list(hf_pretrain.evaluate(out, path, report=True)["per_class"]) == ["films / neg", "films / pos"]
    assert labels_of(rows[:1], "multi-label", label=["area", "mood"]) == [["films", "pos"]]
    with pytest.raises(InputError, match="regression reads one --label-column"):
        load(rows, "regression", label=["area", "mood"])


def test_columns_of_one_name_matter_only_if_they_are_read(file):
    path = file("a.csv", "Summary,Team,Labels,Labels,Comment,Comment\nlate,a,x,y,seen,\nlost,b,,z,,\n")
    assert labels_of(path, text="Summary", label="Team") == ["a", "b"]
    assert labels_of(path, "multi-label", text="Summary", label="Labels") == [["x", "y"], ["z"]]
    with pytest.raises(InputError, match=r"two columns are called 'labels'.*3 or 4"):
        load(path, text="Summary")


@pytest.mark.parametrize(
    "cell", ["[False  True  True]", "[false, true, true]", "[0. 1. 1.]", "[np.int64(0), np.int64(1), np.True_]"]
)
def test_multi_hot_vectors_as_pandas_writes_them(cell):
    assert labels_of([{"text": "a", "labels": cell}], "multi-label") == [["1", "2"]]


@pytest.mark.parametrize("indent", [None, 1])
def test_rows_under_the_only_key_that_has_any(indent, file):
    wrapped = {"name": "lifts", "labels": ["a", "b"], "authors": [{"name": "x"}], "sentences": ROWS}
    assert load(file("a.json", json.dumps(wrapped, indent=indent))) == ROWS
    with pytest.raises(InputError, match="several keys hold rows"):
        load(file("a.json", json.dumps({"train": ROWS, "test": ROWS}, indent=indent)))
    one_row = {"text": "in Oslo", "spans": [{"start": 3, "end": 7, "label": "X"}]}
    assert load(file("a.json", json.dumps(one_row, indent=indent)), "tagging")[0]["tags"] == ["O", "B-X"]


def test_a_taxonomys_path_is_one_label():
    result = {"from_name": "topic", "value": {"taxonomy": [["Office", "billing"]]}}
    assert labels_of([{"data": {"text": "a"}, "annotations": [{"result": [result]}]}]) == ["Office / billing"]


def test_yes_or_no_about_one_label_is_two_classes():
    rows = [{"text": "a", "label": "SPAM", "answer": answer} for answer in ("accept", "reject", "ignore")]
    assert labels_of(rows) == ["SPAM", "not SPAM"]


@pytest.fixture
def folder(tmp_path):
    for name, text in {"README.TXT": "About", "pos/a.txt": "great\nfilm\n", "neg/b.txt": "dull"}.items():
        path = tmp_path / "texts" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "texts"


def test_a_file_beside_the_classes_folders_is_skipped_with_a_notice(folder, caplog):
    assert labels_of(folder) == ["neg", "pos"]
    assert "README.TXT" in caplog.text


def test_documents_give_one_result_each_with_its_name(folder, saved):
    results = hf_pretrain.predict(saved("word2vec", "classification"), folder, documents=True)
    expected = [("README.TXT", "About"), ("neg/b.txt", "dull"), ("pos/a.txt", "great\nfilm")]
    assert [(row["file"], row["text"]) for row in results] == expected


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_file_of_one_repeated_text_is_refused_before_its_first_row(nested, tmp_path):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 3000, pa.int32()), ["word " * 20_000])
    if nested:
        offsets = list(range(len(column) + 1))
        column = pa.ListArray.from_arrays(offsets, column)
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        next(read_texts(tmp_path / "a.parquet", Columns()))


def test_a_wide_table(file):
    other_columns = {f"c{number}": number for number in range(30_000)}
    frame = pd.DataFrame([other_columns | row for row in ROWS[:2]])
    assert load(file("a.csv", frame.to_csv(index=False))) == ROWS[:2]


@pytest.mark.parametrize(
    ("name", "task", "content", "line"),
    [
        ("a.json", "classification", '{"bot": {"examples": [{"text": "a"}]}}', '{"bot": {"examples"'),
        ("a.yml", "classification", 'version: "3"\nnlu:\n- intent: a\n', 'version: "3"'),
        ("a.jsonl", "tagging", '{"text": "a", "x.responses": [[{"start": 0}]]}', '"x.responses": [['),
        ("a.iob", "tagging", "a|O b|O\nc|O d|O e|O\nf|O g|O\n", "c|O d|O e|O"),
        ("a.jsonl", "multiple-choice", '{"answerKey": "A", "question": {"stem": "x"}}', '{"stem": "x"}'),
    ],
)
def test_another_tools_format_gets_its_line_and_one_that_works(name, task, content, line, file):
    with pytest.raises(InputError) as error:
        load(file(name, content), task)
    failed, working = str(error.value).split("A line that works")
    assert line in failed
    assert "Give" not in failed
    assert "--header" not in failed
    working_line = working.splitlines()[1]
    assert len(load(file("works.jsonl", working_line), task)) == 1


def test_a_models_guesses_are_not_taken_for_labels_without_a_word(saved, tmp_path, caplog):
    out = hf_pretrain.predict(saved("word2vec", "classification"), ROWS, tmp_path / "routed.csv")
    assert labels_of(out, label="input_label") == [row["label"] for row in ROWS]
    assert "model's guess" not in caplog.text
    load(out)
    assert "--label-column input_label" in caplog.text


def test_a_missing_one_of_the_remembered_columns_is_named(tmp_path, caplog):
    rows = [{"subject": "Hello", "body": row["text"], "label": row["label"]} for row in ROWS]
    model = hf_pretrain.train("word2vec", rows, tmp_path, text_column=["subject", "body"], size="tiny")
    hf_pretrain.predict(model, rows)
    hf_pretrain.predict(model, [{"text": "a lift"}])
    assert "is missing" not in caplog.text
    hf_pretrain.predict(model, [{"Subject line": "Hello", "body": "a lift"}])
    assert "'subject' is missing" in caplog.text


def test_a_repeated_text_column_is_not_read_as_tokens(file):
    with pytest.raises(InputError, match="two columns are called 'comment'"):
        load(file("a.csv", "Team,Comment,Comment\na,it broke,thanks\nb,it works,bye\n"), text="Comment", label="Team")


def test_a_row_of_json_below_a_surveys_header_suggests_skipping(file):
    ids = ",".join(['"{""ImportId"":""Q""}"'] * 3)
    rows = "".join(f"R_x{n},the lift broke {n},{'ab'[n % 2]}\n" for n in range(12))
    path = file("a.csv", f"Id,Q1,Q2\nResponse,What happened?,Which team?\n{ids}\n{rows}")
    with pytest.raises(InputError, match="--skip-rows 2"):
        load(path, text="Q1", label="Q2")


def test_the_files_that_windows_hides_are_no_documents(tmp_path):
    files = {"a/1.txt": b"one", "b/2.txt": b"two", "a/Thumbs.db": b"\xd0\xcf", "b/desktop.ini": b"x"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert load(tmp_path) == [{"text": "one", "label": "a"}, {"text": "two", "label": "b"}]
