import csv
import json
import logging
import shlex
import sys
import warnings

import h5py
import numpy as np
import pytest
import transformers
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from toy import reviews, tagged_sentences

import hf_pretrain
from hf_pretrain.base.tokenization_base import WordTokenizer
from hf_pretrain.cli.main import main
from hf_pretrain.runs import budget
from hf_pretrain.workflows import demonstration


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with some data, and returns its output."""
    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("hf_pretrain"), name, getattr(logging.getLogger("hf_pretrain"), name))
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("\n".join(row["text"] for row in reviews(100, name)))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, reviews(100))))

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["hf-pretrain", *shlex.split(line)])
        with pytest.raises(SystemExit) as exit:
            main()
        output = capsys.readouterr()
        assert exit.value.code == status, output.err
        return output

    return run


def test_the_main_job(cli, tmp_path):
    assert (
        cli(
            "pretrain word2vec --text a.txt b.txt --size tiny --out vectors --set hidden_size=12 --set subsample=0e-4"
        ).out
        == ""
    )
    assert "200 texts" in (tmp_path / "vectors" / "README.md").read_text()
    cli("train vectors --task classification --train train.jsonl --validation 0.2 --labels 30 --size tiny --out model")
    card = ModelCard.load(tmp_path / "model" / "README.md")
    assert "30 labelled examples" in card.text
    assert card.data.eval_results[0].dataset_name.partition(";")[0] == "20 held-out examples of train.jsonl"
    assert json.loads(cli("evaluate model --data train.jsonl --json").out) == {"accuracy": 1, "f1": 1, "examples": 100}
    results = [json.loads(line) for line in cli("predict model --data train.jsonl").out.splitlines()]
    assert [{"text": row["text"], "label": row["label"]} for row in results] == reviews(100)
    cli("export vectors --format word2vec-binary --out vectors.bin")
    cli("convert vectors.bin --out again")
    for name in ("vectors", "again"):
        cli(f"embed {name} --data a.txt --out {name}.npy")
    np.testing.assert_array_equal(np.load("vectors.npy"), np.load("again.npy"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pretrain word2vek --text a.txt --out m", "Did you mean 'word2vec'?"),
        ("pretrain word2vec --text a.txt missing --out m", "missing: no such file"),
        ("pretrain word2vec --text a.txt --out m --set windw=3", "Did you mean 'window'?"),
        ("pretrain word2vec --text a.txt --out m --set batch_size=3", "Did you mean 'per_device_train_batch_size'?"),
        ("pretrain word2vec --text a.txt --out m --set epochs=3", "Did you mean 'num_train_epochs'?"),
        ("pretrain word2vec --text a.txt --out m --set xyzzy=3", "--dry-run lists"),
        ("pretrain word2vec --text a.txt --out m --set window=wide", "window must be a whole number"),
        ("pretrain word2vec --text a.txt --out m --set window=0", "at least 1"),
        ("pretrain word2vec --text a.txt --out m --set window", "KEY=VALUE"),
        ("pretrain word2vec --text a.txt --out m --set architecture=glove", "skip-gram, cbow"),
        ("pretrain word2vec --text a.txt --out m --set lr_scheduler_type=odd", "training settings"),
        ("pretrain word2vec --text a.txt --out m --size huge", "no size 'huge'"),
        ("pretrain word2vec --text a.txt --out b.txt", "is a file"),
        ("pretrain word2vec --text a.txt --out m --size tiny --set learning_rate=1e20", "diverged"),
        ("train word2vec --train train.jsonl --out m --task parsing", "no task 'parsing'"),
        ("train word2vec --train train.jsonl --out m --labels 101", "has 100 examples"),
        ("train word2vec --train train.jsonl --out m --labels 1", "at least two"),
        ("train word2vec --train owner/name --out m", "no such file, and the Hub"),
        ("train {vectors} --train train.jsonl --out m --set hidden_size=7", "sizes cannot be changed"),
        ("evaluate ./nothing --data train.jsonl", "no such folder"),
        ("evaluate . --data train.jsonl", "no config.json"),
        ("evaluate {vectors} --data train.jsonl", "first make a classifier"),
        ("predict {vectors} --data a.txt", "no classifier or tagger"),
        ("predict {vectors} --data train.jsonl --out train.jsonl", "also the input"),
        ("embed {vectors} --data a.txt --out v.pkl", "Use one of .npy"),
        ("export {vectors} --format glove --out v", "no format 'glove'"),
        ("convert a.txt b.txt --out m", "Cannot convert"),
    ],
)
def test_a_mistake_exits_2_with_one_message(line, message, cli, saved, tmp_path):
    output = cli(line.format(vectors=saved("word2vec")), status=2)
    assert output.out == ""
    assert output.err.splitlines()[-1].startswith("Error: ")
    assert message in output.err.splitlines()[-1]
    assert not (tmp_path / "m" / "config.json").exists()


def test_a_model_is_replaced_only_on_request_and_only_by_a_whole_one(cli, tmp_path, monkeypatch):
    command, weights = "pretrain word2vec --text a.txt --size tiny --out m", tmp_path / "m" / "model.safetensors"
    cli(command)
    first = weights.read_bytes()
    (tmp_path / "m" / "notes.txt").write_text("mine")
    assert "--overwrite" in cli(command, status=2).err

    def disk_full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(WordTokenizer, "save_pretrained", disk_full)
        assert "No space" in cli(f"{command} --seed 1 --overwrite --set save_strategy=no", status=2).err
    assert weights.read_bytes() == first
    cli(f"{command} --seed 1 --overwrite")
    assert weights.read_bytes() != first
    assert (tmp_path / "m" / "notes.txt").exists()


def test_minutes_plan_the_steps(tmp_path, monkeypatch):
    # The trial's steps are really taken, and must leave no trace.
    trial = budget._seconds_per_step
    monkeypatch.setattr(budget, "_seconds_per_step", lambda trainer, timer: trial(trainer, timer) and 3600)
    options = {"model": "lm-lstm", "text": reviews(50), "size": "tiny"}
    timed = hf_pretrain.pretrain(out=tmp_path / "timed", minutes=60 * 30, **options)
    counted = hf_pretrain.pretrain(out=tmp_path / "counted", set={"max_steps": 28}, **options)
    assert (timed / "model.safetensors").read_bytes() == (counted / "model.safetensors").read_bytes()
    for length, steps in ((12, 12), (99, 28)):
        both = hf_pretrain.pretrain(out=tmp_path / str(length), minutes=60 * 30, set={"max_steps": length}, **options)
        assert json.loads((both / "training_log.json").read_text())["pre-training"][-1]["step"] == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings", "window"), [("classification", {}, 30), ("tagging", {}, 3), ("tagging", {"window": 4}, 4)]
)
def test_word2vecs_window_suits_a_task_that_is_known(task, settings, window, tmp_path):
    rows, settings = (tagged_sentences if task == "tagging" else reviews)(30), settings | {"max_steps": 1}
    hf_pretrain.train("word2vec", rows, tmp_path, task=task, unlabeled=reviews(30), set=settings)
    assert json.loads((tmp_path / "config.json").read_text())["window"] == window


def test_users_text_stays_text(cli, tmp_path):
    names = ["<script>alert(1)</script> | [x](y) *b*\n# h", "=1+1: \x1b[31m\x9b"]
    rows = [{"text": "=cmd " + row["text"], "label": names[row["label"] == "pos"]} for row in reviews(20)]
    (tmp_path / "a: [b].jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "other.jsonl").write_text("\n".join(json.dumps(row | {"text": row["text"][4:]}) for row in rows))
    cli("train word2vec --train other.jsonl --validation 'a: [b].jsonl' --size tiny --out m")
    card = ModelCard.load(tmp_path / "m" / "README.md")
    assert card.data.eval_results[0].dataset_name == "a: [b].jsonl"
    assert "&lt;script&gt;alert(1)&lt;/script&gt; | [x](y) *b*\\n# h" in MarkdownIt().render(card.text)
    printed = cli("predict m --data 'a: [b].jsonl'").out
    assert all(line.isprintable() for line in printed.splitlines())
    assert {json.loads(line)["label"] for line in printed.splitlines()} == set(names)
    cli("predict m --data 'a: [b].jsonl' --out out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["text"], first["label"]) == ("'" + rows[0]["text"], "'" + names[1])


def test_unseen_labels_are_counted(saved, caplog):
    rows = [*reviews(6), *[{"text": "so so", "label": "mixed"}] * 2]
    assert hf_pretrain.evaluate(saved("word2vec", "classification"), rows)["accuracy"] == 0.75
    assert "2 label(s) were not seen in training" in caplog.text


def test_tags_round_trip_through_conll(saved, tmp_path):
    tagger = saved("word2vec", "tagging")
    out = hf_pretrain.predict(tagger, tagged_sentences(5), tmp_path / "tags.conll")
    assert out.read_text().startswith("The\tB-THING\n")
    assert hf_pretrain.evaluate(tagger, out) == {"accuracy": 1, "precision": 1, "recall": 1, "f1": 1, "examples": 5}


def test_embed_writes_a_vector_per_word(saved, tmp_path):
    out = hf_pretrain.embed(
        saved("word2vec"), [["great", " ", "film"], [], ["\ud800"]], tmp_path / "v.hdf5", layers="all"
    )
    with h5py.File(out) as file:
        assert [file[name].shape for name in "012"] == [(1, 3, 12), (1, 0, 12), (1, 1, 12)]
        np.testing.assert_array_equal(
            file["0"][0, 2], hf_pretrain.WordVectors.from_pretrained(saved("word2vec"))["film"]
        )


def test_a_classifier_gets_a_new_head_for_new_labels(saved, tmp_path):
    rows = [{"text": row["text"], "label": row["text"].split()[1]} for row in reviews(100)]
    out = hf_pretrain.train(saved("lm-lstm", "classification"), rows, tmp_path, size="tiny", set={"max_steps": 0})
    assert sorted(transformers.AutoConfig.from_pretrained(out).label2id) == ["book", "film", "meal", "play", "song"]


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_train_takes_any_transformers_model(task, tiny_bert, tmp_path, caplog):
    rows = (tagged_sentences if task == "tagging" else reviews)(200)
    rows.append({key: value * 3 if key != "label" else value for key, value in rows[0].items()})
    settings = {
        "learning_rate": 2e-2,
        "num_train_epochs": 8,
        "gradual_unfreezing": True,
        "slanted_triangular": True,
        "discriminative_factor": 1.5,
    }
    out = hf_pretrain.train(tiny_bert, rows, tmp_path / "out", task=task, set=settings)
    assert ("1 text(s) were cut to 16 tokens" in caplog.text) == (task != "tagging")  # A tagger reads windows.
    assert hf_pretrain.evaluate(out, rows)["accuracy"] > 0.95


def test_demo_reads_its_packaged_reviews():
    rows = demonstration._reviews()
    assert len(rows) == len({row["text"] for row in rows}) == 24904
    assert rows[0]["label"] == "neg"


@pytest.mark.slow
def test_demo(cli, monkeypatch):
    rows = demonstration._reviews()[::60]
    monkeypatch.setattr(demonstration, "_reviews", lambda: rows)
    monkeypatch.setattr(demonstration, "_TEST_SIZE", 200)
    monkeypatch.setattr(demonstration, "_WORDS", ["awful"])
    output = cli("demo --out demo").out
    assert "on 200 held-out reviews" in output
    namespace = {}
    for line in output.partition("Load the models:\n")[2].splitlines():
        exec(line.strip(), namespace)
    assert "Maas et al." in ModelCard.load("demo/classifier/README.md").text
