"""No command writes over a file that it did not make, unless it is told to."""

import shutil

import openpyxl
import pandas as pd
import pytest
from toy import ROOT, reviews

import hf_pretrain
from hf_pretrain import InputError

TEXTS = ["The film was great", "dull"]


@pytest.fixture
def write(saved):
    def run(command, out, **options):
        if command == "export":
            name, kind = ("elmo", "elmo-hdf5") if out.suffix == ".hdf5" else ("word2vec", "word2vec-binary")
            return hf_pretrain.export(saved(name), kind, out, **options)
        if command == "plot":
            return hf_pretrain.plot(saved("word2vec"), out, **options)
        model = saved("word2vec", "tagging" if "conll" in out.suffix else "classification")
        return getattr(hf_pretrain, command)(model, texts=TEXTS, out=out, **options)

    return run


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("predict", f"a.{ending}") for ending in ("jsonl", "csv", "tsv", "xlsx", "conll", "conllu")),
        *(("embed", f"a.{ending}") for ending in ("jsonl", "npy", "hdf5")),
        *(("plot", f"a.{ending}") for ending in ("png", "pdf", "svg")),
        *(("export", name) for name in ("a.bin", "a.bin.gz", "a.hdf5")),
    ],
)
def test_only_an_earlier_result_is_replaced_unasked(command, name, write, tmp_path):
    (out := tmp_path / name).write_text("text,label\nmy own notes,x\n")
    with pytest.raises(InputError, match=r"not an earlier result.*--overwrite"):
        write(command, out)
    assert "my own notes" in out.read_text()
    write(command, out, overwrite=True)
    assert b"my own notes" not in out.read_bytes()
    assert write(command, out) == out


@pytest.mark.parametrize(
    ("command", "name"),
    [("predict", "a.conll"), ("predict", "a.conllu"), ("embed", "a.npy"), ("plot", "a.svg"), ("export", "a.bin")],
)
def test_a_file_that_only_looks_like_a_result_is_kept(command, name, write, tmp_path):
    own = write(command, tmp_path / name)
    (other := tmp_path / f"gold-{name}").write_bytes(own.read_bytes())
    own.write_bytes(own.read_bytes() + b"\n")  # As a correction by hand would.
    for path in (other, own):
        with pytest.raises(InputError, match="--overwrite"):
            write(command, path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.xlsx"])
def test_rated_texts_are_no_result_and_a_regressors_scores_are(name, write, saved, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": ["pos", "neg"], "score": [4.5, 1]})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="utf-8-sig", lineterminator="\n")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(InputError, match="--overwrite"):
        write("predict", tmp_path / name)
    for overwrite in (True, False):
        hf_pretrain.predict(saved("word2vec", "regression"), texts=TEXTS, out=tmp_path / name, overwrite=overwrite)
    write("predict", tmp_path / "labels" / name)
    assert [path.name for path in (tmp_path / "labels").iterdir()] == [name]


def test_results_that_a_spreadsheet_has_saved_again_are_kept(write, tmp_path):
    table, book = write("predict", tmp_path / "a.csv"), write("predict", tmp_path / "a.xlsx")
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
    (edited := openpyxl.load_workbook(book)).properties.lastModifiedBy = "someone"
    edited.save(book)
    for path in (table, book):
        with pytest.raises(InputError, match="--overwrite"):
            write("predict", path)


@pytest.mark.parametrize(
    "name", ["tokenizer.json", "model.safetensors", "training_log.json", "layers_word2vec.py", "tagging_word2vec.py"]
)
def test_training_replaces_no_file_in_its_folder_unasked(name, tmp_path, monkeypatch):
    (tmp_path / name).write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"already holds {name}.*--overwrite"):
        patch.setattr("hf_pretrain.workflows.fine_tuning.run_plan", None)  # It is refused before any work.
        hf_pretrain.train("word2vec", reviews(9), tmp_path, size="tiny")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]
    hf_pretrain.train("word2vec", reviews(9), tmp_path, size="tiny", overwrite=True)


def test_overwriting_a_released_model_leaves_none_of_its_code_and_all_of_the_users(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "fixtures" / "checkpoints" / "format1-ulmfit-with-code", tmp_path / "model")
    (out / "words.py").write_text("mine")  # Other models of that release carried such a file, and this one did not.
    hf_pretrain.train("word2vec", reviews(9), out, size="tiny", overwrite=True)
    roles = ("configuration", "layers", "modeling", "tagging", "tokenization")
    assert sorted(file.stem for file in out.glob("*.py")) == [*(f"{role}_word2vec" for role in roles), "words"]


def test_an_export_replaces_no_requirements_unasked(saved, tmp_path):
    (tmp_path / "requirements.txt").write_text("flask")
    with pytest.raises(InputError, match=r"already holds requirements.txt"):
        hf_pretrain.export(saved("word2vec", "classification"), "onnx", tmp_path)
