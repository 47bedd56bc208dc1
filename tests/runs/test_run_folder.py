"""What every command promises about `--out`: resuming on the same content only, one writer, and no lost input."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from toy import python, reviews
from transformers import TrainerCallback

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.hub.loading import load_model

ROWS, RAW = reviews(40), [row["text"] for row in reviews(30, 1)]
RECIPE = """
steps:
  base: {command: pretrain, model: word2vec, text: raw.jsonl, size: tiny, set: {threads: 1, window: 5}}
  tuned: {command: train, model: base, train: train.jsonl, test: test.jsonl, size: tiny}
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("train", ROWS), ("raw", reviews(30, 1)), ("test", reviews(10, 2))):
        write(f"{name}.jsonl", rows)


def write(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class AtStep(TrainerCallback):
    def __init__(self, action):
        self.action = action

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 3:
            self.action()


def train(out="m", model="lm-lstm", train="train.jsonl", **options):
    return hf_pretrain.train(model, train, out, size="tiny", set={"max_steps": 8}, **options)


CTRL_C = [AtStep(lambda: signal.raise_signal(signal.SIGINT))]


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("key", ["train", "unlabeled", "validation", "model"])
def test_resuming_needs_the_same_content(key, is_finished, saved):
    options = {"model": shutil.copytree(saved("lm-lstm"), Path("start")), "validation": "test.jsonl"}
    options["unlabeled"] = "raw.jsonl"
    if is_finished:
        train(**options)
    else:
        with pytest.raises(KeyboardInterrupt):
            train(**options, callbacks=CTRL_C)
    if key == "model":
        weights = load_file("start/model.safetensors")
        save_file({name: value * 2 for name, value in weights.items()}, "start/model.safetensors")
    else:
        path = Path(options.get(key, "train.jsonl"))
        path.write_text("".join(sorted(path.read_text().splitlines(True))))
    before = contents("m")
    with pytest.raises(InputError, match=f"other content for `{key}`"):
        train(**options, resume=True)
    assert contents("m") == before


def test_content_counts_and_not_its_name_or_form():
    with pytest.raises(KeyboardInterrupt):
        train(unlabeled=RAW, callbacks=CTRL_C)
    resumed = train(train=ROWS, unlabeled=iter(RAW), resume=True)
    assert (resumed / "model.safetensors").read_bytes() == (
        train("whole", unlabeled=RAW) / "model.safetensors"
    ).read_bytes()


def test_a_finished_run_is_kept_refused_or_replaced(caplog):
    january = contents(train(train=write("jan/train.jsonl", ROWS), unlabeled=iter(RAW)))
    assert contents(train(train="jan/train.jsonl", unlabeled=iter(RAW), resume=True, callbacks=CTRL_C)) == january
    february = {"train": write("feb/train.jsonl", reviews(40, 2)), "resume": True}
    with pytest.raises(InputError, match="other content for `train`"):
        train(**february, unlabeled=RAW)
    # The check reads the generator, which must still be there to train on.
    replaced = train(**february, unlabeled=iter(RAW), overwrite=True) / "model.safetensors"
    assert replaced.read_bytes() == (train("new", **february, unlabeled=RAW) / "model.safetensors").read_bytes()


def test_pretrain_and_compare_know_their_text():
    def both(**options):
        hf_pretrain.pretrain("lm-lstm", "raw.jsonl", "m", size="tiny", **options)
        yield
        options |= {"unlabeled": "raw.jsonl", "methods": "cvt", "size": "tiny", "minutes": 0.02}
        yield hf_pretrain.compare("train.jsonl", "test.jsonl", "c", **options)

    assert list(both()) == list(both(resume=True))
    write("raw.jsonl", reviews(30, 7))
    with pytest.raises(InputError, match="other content for `text`"):
        list(both(resume=True))
    with pytest.raises(InputError, match="other content for `unlabeled`"):
        options = {"unlabeled": "raw.jsonl", "methods": "cvt", "size": "tiny", "minutes": 0.02}
        hf_pretrain.compare("train.jsonl", "test.jsonl", "c", resume=True, **options)


def test_an_edited_recipe_is_not_taken_for_the_old_one():
    Path("r.yaml").write_text(RECIPE)
    first, tuned = hf_pretrain.run("r.yaml", "out"), contents("out/tuned")
    write("test.jsonl", reviews(14, 3))
    again = hf_pretrain.run("r.yaml", "out", resume=True)["tuned"]
    assert (again["examples"], again["minutes"], contents("out/tuned")) == (14, first["tuned"]["minutes"], tuned)
    Path("r.yaml").write_text(RECIPE.replace("window: 5", "window: 2"))
    with pytest.raises(InputError, match=r"step base: .* had another value for `set`"):
        hf_pretrain.run("r.yaml", "out", resume=True)
    hf_pretrain.run("r.yaml", "out", resume=True, overwrite=True)
    assert json.loads(Path("out/tuned/config.json").read_text())["window"] == 2


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_saves_and_leaves_no_corpus(tmp_path):
    code = """
import os, signal, hf_pretrain, transformers
class Stop(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        assert os.listdir("temporary")
        if state.global_step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
hf_pretrain.pretrain("lm-lstm", "raw.jsonl", "m", size="tiny", callbacks=[Stop()])
"""
    (tmp_path / "temporary").mkdir()
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path / "temporary")})
    assert (done.returncode, list(Path("temporary").glob("hf-pretrain*"))) == (128 + signal.SIGTERM, [])
    assert Path("m/checkpoints/pre-training/checkpoint-3/.whole").exists()
    runs = [hf_pretrain.pretrain("lm-lstm", "raw.jsonl", out, size="tiny", resume=True) for out in ("m", "whole")]
    assert len({(out / "model.safetensors").read_bytes() for out in runs}) == 1


def test_a_second_run_in_one_folder_is_refused():
    def second():
        with pytest.raises(InputError, match="Another run is writing to m"):
            hf_pretrain.convert("raw.jsonl", "m", overwrite=True)
        refused.append(True)

    refused = []
    assert not any(path.name.startswith(".") for path in train(callbacks=[AtStep(second)]).iterdir())
    assert refused


class Killed(BaseException):
    pass


def test_a_kill_while_replacing_never_mixes_two_models(monkeypatch):
    def answers(folder):
        return hf_pretrain.predict(folder, RAW[:3])

    def mortal(path, target):
        if next(moves) >= death:
            raise Killed
        return replace(path, target)

    new = {"model": "word2vec", "train": [{"text": f"zz {row['text']}", "label": row["label"]} for row in ROWS[::-1]]}
    expected, replace = answers(train("new", **new)), Path.replace
    train("old", "word2vec")
    total = len(list(Path("new").iterdir()))
    for death in (0, total // 2, total - 2, total - 1):
        moves, out = count(), shutil.copytree("old", f"m{death}")
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Path, "replace", mortal)
            train(out, **new, overwrite=True)
        with pytest.raises(InputError, match="Finish its run with --resume"):
            load_model(out)
        assert answers(train(out, **new, resume=True, callbacks=CTRL_C)) == expected


@pytest.mark.parametrize(
    "command",
    [
        lambda: hf_pretrain.predict("model", "dd/*.csv", "dd/test.csv"),
        lambda: hf_pretrain.predict("model", "dd", "dd/test.csv"),
        lambda: hf_pretrain.predict("model", ["train.jsonl", "dd/test.csv"], "dd/../dd/test.csv"),
        lambda: hf_pretrain.embed("model", "*.jsonl", "test.jsonl"),
        lambda: hf_pretrain.export("model", "word2vec-text", "model/model.safetensors"),
        lambda: hf_pretrain.export("model", "word2vec-text", "model/layers_word2vec.py"),
        lambda: hf_pretrain.pretrain("word2vec", "dd/README.md", "dd", overwrite=True),
        lambda: hf_pretrain.convert("dd/README.md", "dd", overwrite=True),
        lambda: train("model", "./model", overwrite=True),
        lambda: train("model", "ulmfit", vectors="model", overwrite=True),
        lambda: hf_pretrain.compare("train.jsonl", "dd/best/test.csv", "dd", overwrite=True),
    ],
)
def test_no_command_writes_over_an_input(command, saved):
    shutil.copytree(saved("word2vec", "classification"), "model")
    Path("dd/best").mkdir(parents=True)
    for name in ("test.csv", "README.md", "best/test.csv"):
        Path("dd", name).write_text("text,label\nfine,pos\n")
    before = contents()
    with pytest.raises(InputError, match="is also the input"):
        command()
    assert contents() == before


# A limit on the size of a file makes each library fail as it does on a full disk.
WITH_LITTLE_ROOM = """
import resource, sys, hf_pretrain as h
model, texts = sys.argv[1], ["The film was fine"] * 3000
h.train, h.embed, h.pretrain
for limit, command in [
    (50_000, lambda: h.embed(model, texts, "out.hdf5")),
    (50_000, lambda: h.embed(model, texts, "out.npy")),
    (50_000, lambda: h.pretrain("lm-lstm", texts * 2, "corpus", size="tiny")),
    (50_000, lambda: h.train("lm-lstm", "train.jsonl", "weights", set={"max_steps": 1})),
    (2_500_000, lambda: h.train("lm-lstm", "train.jsonl", "optimizer", set={"max_steps": 1})),
]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        command()
    except OSError as error:
        print(error.errno)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_a_full_disk_is_one_kind_of_error(saved):
    assert python("-c", WITH_LITTLE_ROOM, saved("word2vec")).split() == [str(errno.ENOSPC)] * 5
    assert list(Path().glob("*out.*")) == []
