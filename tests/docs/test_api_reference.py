"""Every public name is in the reference, with all its arguments and an example that runs."""

import inspect
import re
import shutil
import textwrap
from dataclasses import replace

import pytest
import transformers
from toy import ROOT, reviews

import hf_pretrain
from hf_pretrain.data.writing import write_results
from hf_pretrain.models import registry
from hf_pretrain.training.settings import field_types

PUBLIC = {name: getattr(hf_pretrain, name) for name in hf_pretrain.__all__}
CONFIGS = [name for name in PUBLIC if name.endswith("Config")]
ENTRY_POINTS = [name for name in hf_pretrain._HOMES if name != "Method"]
# These take minutes or need a hub, and have tests of their own.
ONLY_CHECKED = ("demo", "compare", "run", "push")


def described(*docstrings):
    return set(re.findall(r"(?m)^ {4}\**(\w+):", "\n".join(map(inspect.cleandoc, filter(None, docstrings)))))


def test_the_page_lists_every_name():
    listed = re.findall(r"(?m)^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(PUBLIC) - set(listed) == set()


def test_every_argument_and_config_field_is_described():
    wanted = {name: set(inspect.signature(PUBLIC[name]).parameters) - {"kwargs"} for name in hf_pretrain._HOMES}
    missing = {name: arguments - described(PUBLIC[name].__doc__) for name, arguments in wanted.items()}
    for name in CONFIGS:
        fields = field_types(PUBLIC[name]).keys() - field_types(transformers.PreTrainedConfig).keys()
        missing[name] = fields - described(*(one.__doc__ for one in PUBLIC[name].__mro__))
    assert {name: names for name, names in missing.items() if names} == {}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_the_example_runs(name, saved, tiny_gpt2, tmp_path, monkeypatch):
    code = textwrap.dedent(re.search(r"```python\n(.*?) *```", PUBLIC[name].__doc__, re.DOTALL)[1])
    assert f"hf_pretrain.{name}" in code
    monkeypatch.chdir(tmp_path)
    for file in ("labelled.csv", "test.csv"):
        write_results(reviews(20), tmp_path / file)
    (tmp_path / "raw.txt").write_text("\n".join(row["text"] for row in reviews(60, 1)))
    (tmp_path / "vectors.txt").write_text("great 1 2\nawful 3 4\n")
    for folder, task in (("vectors", None), ("classifier", "classification")):
        shutil.copytree(saved("word2vec", task), folder)
    if name in ONLY_CHECKED:
        bind = inspect.signature(PUBLIC[name]).bind
        monkeypatch.setattr(hf_pretrain, name, lambda *given, **more: {"accuracy": bind(*given, **more)}, False)
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    tokenizer = transformers.AutoTokenizer.from_pretrained("classifier")
    names = {
        one: getattr(transformers, one)
        for one in ("Trainer", "TrainingArguments", "AutoModelForSequenceClassification")
    }
    names |= {"hf_pretrain": hf_pretrain, "tokenizer": tokenizer, "rows": [tokenizer("dull") | {"labels": 0}]}
    names |= {"model": names["AutoModelForSequenceClassification"].from_pretrained("classifier")}
    names |= {"arguments": transformers.TrainingArguments("out"), "MY_METHOD": replace(registry.METHODS["word2vec"])}
    exec(code.replace("distilbert/distilgpt2", str(tiny_gpt2)), names)
