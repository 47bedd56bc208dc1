"""A mistyped path or option is reported before torch is imported."""

import shutil
import subprocess
import sys

import pytest

from hf_pretrain import InputError
from hf_pretrain.cli import options
from hf_pretrain.data import writing
from hf_pretrain.hub.loading import load_config
from hf_pretrain.training.settings import SIZES
from hf_pretrain.workflows import embedding, exchange

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import hf_pretrain_cli; hf_pretrain_cli.main()"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretrain word2vec --text raw.txt rwa.txt --out m", "rwa.txt: no such file"),
        ("pretrain word2vec --text raw.txt --out m --size smal", "Did you mean 'small'"),
        ("pretrain word2vec --text raw.txt --out m --minuets 3", "--minutes"),
        ("train auto --train raw.txt --validation data/*.cvs --out m", "data/*.cvs: no such file"),
        ("predict ./modle --data raw.txt", "./modle: no such folder"),
        ("embed owner/name --data rwa.txt --out v.npy", "rwa.txt: no such file"),
        ("embed owner/name --data raw.txt --out v.npy --layers tpo", "Did you mean 'top'"),
        ("predict owner/name --data raw.txt --encoding utf9", "no encoding 'utf9'"),
        ("export owner/name --format onx --out served", "Did you mean 'onnx'"),
        ("train auto --train raw.txt --out m --encoder ./encodr", "./encodr: no such folder"),
        ("predict owner/name --data raw.txt --out labels.jsnl", "Use one of .jsonl"),
        ("run recpie.yaml", "recpie.yaml: no such file"),
        ("convert vectros.bin --out m", "vectros.bin: no such file"),
    ],
)
def test_it_needs_no_torch(command, message, file):
    folder = file("raw.txt", "Some text.").parent
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *command.split()], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 2
    assert message in done.stderr


def test_the_command_line_knows_every_choice():
    formats = {name for converter in exchange._converters() for name in converter.exports}
    assert set(options.CHOICES["format"]) == {"onnx", *formats}
    assert options.CHOICES["layers"] == embedding._LAYERS
    assert options.CHOICES["size"] == SIZES
    endings = {"predict": tuple(writing.RESULT_WRITERS), "embed": tuple(writing.VECTOR_WRITERS)}
    assert endings == options.OUT_ENDINGS


def test_a_model_folder_with_a_like_name_is_suggested(saved, tmp_path, monkeypatch):
    shutil.copytree(saved("word2vec"), tmp_path / "my-vectors")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'my-vectors'"):
        load_config("my-vectros")
