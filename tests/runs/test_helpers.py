"""`predict`, `embed` and `train auto` under a launcher, whose other processes take some of the batches."""

import json
import math
import os
import sys
from pathlib import Path

import pytest
from toy import json_lines, reviews, tagged_sentences, two_processes

from hf_pretrain.auto import encoder, int8_encoder
from hf_pretrain.auto.encoder import cpu_has_bf16
from hf_pretrain.cli.main import main
from hf_pretrain.evaluation import inference
from hf_pretrain.serving import int8
from hf_pretrain.workflows import helping

pytestmark = pytest.mark.xdist_group("processes")


def commands(folder, name, bert, gpt):
    """Return each command with the file or folder that it writes."""
    data = ["--data", folder / "texts.jsonl"]
    auto = ["train", "auto", "--encoder", bert, "--set", "max_steps=2"]
    classes = ["--train", data[1], "--labels=4", "--classes=pos,neg", "--unlabeled", data[1]]
    arguments = {
        "labels.csv": ["predict", gpt, *data, "--top-k", "2"],
        "vectors.npy": ["embed", bert, *data, "--layers", "all"],
        "classifier": [*auto, *classes, "--set", f"bf16={cpu_has_bf16()}"],
        "int8": [*auto, *classes],
        "tagger": [*auto, "--train", folder / "tags.jsonl", "--task", "tagging"],
    }
    return {out: [*map(str, command), "--out", str(folder / name / out)] for out, command in arguments.items()}


def run_commands(folder, *models):
    """Run each command with the launcher's other process, and then in the first alone. Note the helper's batches."""
    inference._TOKENS_PER_THREAD = 64
    int8._MIN_LINEAR_WEIGHTS = 0
    int8_encoder._MOST_RELATIVE_ERROR = math.inf
    encoder.cpu_has_bf16 = lambda: False
    os.environ["HF_PRETRAIN_CACHE"] = "none"
    launcher = dict(os.environ)
    helped = {}
    real_run_batch = helping.run_batch
    real_channel = helping.Channel()
    helping.Channel = lambda: real_channel
    for out, command in commands(folder, "shared", *models).items():
        batches = helped.setdefault(out, [])
        helping.run_batch = lambda *arguments, batches=batches: batches.append(1) or real_run_batch(*arguments)
        os.environ.update(launcher)
        run(command)
    if launcher["RANK"] == "1":
        (folder / "helped.json").write_text(json.dumps({out: len(batches) for out, batches in helped.items()}))
        return
    for command in commands(folder, "alone", *models).values():
        run(command)


def run(command):
    sys.argv[1:] = command
    with pytest.raises(SystemExit, match=r"^0$"):
        main()


@pytest.fixture(scope="module")
def folder(tiny_bert, saved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("helpers")
    (folder / "texts.jsonl").write_text(json_lines(reviews(150)))
    sentences = [row | {"tokens": row["tokens"] * 3, "tags": row["tags"] * 3} for row in tagged_sentences(80)]
    (folder / "tags.jsonl").write_text(json_lines(sentences))
    for name in ("shared", "alone"):
        (folder / name).mkdir()
    two_processes(__file__, folder, tiny_bert, saved("gpt", "classification"))
    return folder


@pytest.mark.parametrize("out", ["labels.csv", "vectors.npy", "classifier", "int8", "tagger"])
def test_two_processes_share_the_rows_and_write_what_one_does(out, folder):
    assert json.loads((folder / "helped.json").read_text())[out] > 0
    file = out if "." in out else f"{out}/model.safetensors"
    assert (folder / "shared" / file).read_bytes() == (folder / "alone" / file).read_bytes()


if __name__ == "__main__":
    run_commands(Path(sys.argv[1]), *sys.argv[2:])
