"""A read-only install and home, a full temporary folder, no `flock`, and what older or other builds of torch lack."""

import errno
import os
import sys
import tempfile

import pytest
import torch
from toy import load, python, reviews, tagged_sentences

import hf_pretrain
from hf_pretrain.data.writing import write_results
from hf_pretrain.evaluation import crfsuite
from hf_pretrain.serving.int8_layers import Int8Linear

WITH_NOWHERE_TO_CACHE = """
import sys, numba.core.caching

# To numba, a read-only install and home are the same as this. A file as the home stops all other caches, also for root.
numba.core.caching.CacheImpl._locator_classes = []
import hf_pretrain
from hf_pretrain.models.glove import counting_glove, kernel_glove
from hf_pretrain.models.word2vec import kernel_word2vec
from hf_pretrain.linear import crf as linear_crf

print(len(hf_pretrain.predict(sys.argv[1], texts=["a great film"] * 2048)))
print(hf_pretrain.evaluate(sys.argv[1], [{"text": "a great film", "label": "pos"}])["accuracy"])
print(hf_pretrain.pretrain("glove", ["a great film"] * 9, "vectors", size="tiny"))
"""


def test_nothing_needs_a_writable_install_or_home(saved, file, tmp_path):
    caches = dict.fromkeys(["HF_HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"]) | {"HOME": str(file("home", ""))}
    printed = python("-c", WITH_NOWHERE_TO_CACHE, saved("word2vec", "classification"), cwd=tmp_path, **caches)
    assert printed.split() == ["2048", "1.0", "vectors"]


def test_a_workbook_needs_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    write_results(reviews(3), tmp_path / "a.xlsx")
    assert load(tmp_path / "a.xlsx") == reviews(3)


def test_a_baseline_that_was_written_in_part_is_not_read(monkeypatch):
    class Cut(crfsuite._Trainer):
        def train(self, path):
            super().train(path)
            os.truncate(path, 100)

    monkeypatch.setattr(crfsuite, "_Trainer", Cut)
    with pytest.raises(OSError, match="No space left"):
        crfsuite.fit_crfsuite(tagged_sentences(3))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock(number, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    out = hf_pretrain.train("word2vec", reviews(20), tmp_path, size="tiny")
    assert hf_pretrain.evaluate(out, reviews(9))["accuracy"] == 1 and not (out / ".lock").exists()


def test_a_script_with_the_commands_name_gets_the_models(file):
    script = file("hf-pretrain.py", "import hf_pretrain; print(hf_pretrain.ElmoConfig.model_type)")
    # By its bare name, it gets a fresh interpreter and not a fork.
    assert python(script.name, cwd=script.parent) == "elmo\n"


def test_auto_with_a_torch_that_cannot_list_the_processors_capabilities(tiny_bert, tmp_path, monkeypatch, caplog):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    hf_pretrain.train("auto", reviews(20), tmp_path, encoder=tiny_bert, size="tiny", set={"max_steps": 1})
    assert "without an encoder" not in caplog.text


def test_int8_chooses_an_engine_where_torch_has_none(monkeypatch):
    class AppleSilicon:
        engine, supported_engines = "none", ["qnnpack", "none"]

    monkeypatch.setattr(torch.backends, "quantized", AppleSilicon)
    Int8Linear(torch.ones(2, 3), None)
    assert AppleSilicon.engine == "qnnpack"
