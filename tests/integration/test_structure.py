"""Imports run one way, what a checkpoint carries needs only transformers, and methods and tasks plug in."""

import ast
import re
import shutil
import sys
from dataclasses import replace
from importlib.util import resolve_name

import pytest
from toy import ROOT, python

import hf_pretrain
from hf_pretrain.models import BUILT_IN
from hf_pretrain.models.registry import METHODS

PACKAGE = ROOT / "hf_pretrain"
FLOORS = ["layers", "base", "data", "hub", "evaluation", "tasks", "serving", "callbacks", "linear", "runs", "training"]
FLOORS += ["models", "auto", "workflows", "comparison", "cli"]


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


def test_imports_run_one_way_and_only_the_registry_opens_a_methods_folder():
    wrong = []
    for path in PACKAGE.glob("*/**/*.py"):
        parts = path.relative_to(ROOT).parts
        for name in imports(path, ".".join(parts[:-1])):
            root, floor, folder, module, *_ = [*name.split("."), "", "", ""]
            is_upward = floor in FLOORS[FLOORS.index(parts[1]) + 1 :]
            is_foreign = floor == "models" and module and parts[2] not in (folder, "registry.py")
            # One method may name another as the source of its word vectors.
            is_foreign = is_foreign and not (module.startswith("training_") and path.name.startswith("training_"))
            # `auto` is made of other methods.
            is_foreign = is_foreign and parts[2] != "auto"
            wrong += [(path.name, name)] if root == "hf_pretrain" and (is_upward or is_foreign) else []
    assert wrong == []


def test_no_shared_code_names_a_method():
    names = "|".join({*BUILT_IN, *(method.config_class.model_type for method in METHODS.values())})
    shared = [path for path in PACKAGE.glob("*/**/*.py") if "models" not in path.relative_to(ROOT).parts]
    code = {path: re.sub("(?s)```python.*?```", "", path.read_text("utf-8")) for path in shared}  # Without examples.
    found = {path.name for path in shared if re.search(f'"({names})"', code[path])}
    assert found == {"demonstration.py", "printing.py"}  # The demo is of word2vec.
    assert list(BUILT_IN) == list(METHODS)


def test_importing_the_package_loads_nothing_that_only_training_needs():
    heavy = {"transformers.trainer", "sklearn", "numba", "datasets"}
    assert python("-c", f"import sys, hf_pretrain; print({heavy} & set(sys.modules))") == "set()\n"


def test_bundled_code_imports_only_what_transformers_brings(method, saved):
    names = {name.partition(".")[0] for path in saved(method.name).glob("*.py") for name in imports(path, "bundle")}
    assert names - sys.stdlib_module_names - {"numpy"} == {"bundle", "torch", "transformers", "tokenizers"}


USE_THE_TOY = """
import sys; sys.path += sys.argv[1:]
import hf_pretrain, toy, transformers
from toy_method.training_bag import BAG

hf_pretrain.register_method(BAG)
rows, raw = toy.tagged_sentences(200), toy.reviews(50)
hf_pretrain.train("bag", rows, "tagger", task="tagging", unlabeled=raw, set={"max_steps": 99})
results = hf_pretrain.compare(toy.reviews(50), toy.reviews(20, 1), "compared", methods="bag", minutes=0.05)
print(hf_pretrain.evaluate("tagger", toy.tagged_sentences(9, 1))["f1"], len(results["entries"]))
"""
LOAD_IT_ALONE = """
import sys; sys.modules["hf_pretrain"] = None
from transformers import pipeline
print(pipeline("token-classification", "tagger", trust_remote_code=True)("The film was fine")[0]["entity"])
"""


def test_a_method_joins_from_another_package(tmp_path):
    assert python("-c", USE_THE_TOY, ROOT / "tests", ROOT / "tests" / "fixtures", cwd=tmp_path).split() == ["1.0", "3"]
    assert python("-c", LOAD_IT_ALONE, cwd=tmp_path, HF_HOME=str(tmp_path / "home")) == "B-THING\n"


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(hf_pretrain.InputError, match="already a method called 'gpt'"):
        hf_pretrain.register_method(replace(METHODS["ulmfit"], name="gpt"))


TOY_TASK = """
from .classification import Classification

class LongOrShort(Classification):
    name = "long-or-short"

    @classmethod
    def claims(cls, config):
        return set(config.label2id) == {"long", "short"}

    def read(self, record, columns):
        return {"text": record.fields["text"], "label": "long" if " and " in record.fields["text"] else "short"}
"""
USE_THE_TOY_TASK = """
import sys; sys.path += sys.argv[1:]
import hf_pretrain, toy
from hf_pretrain.cli.main import _TASKS

for name in ("word2vec", "gpt"):
    hf_pretrain.train(name, toy.reviews(99), name, task="long-or-short", size="tiny", set={"max_steps": 60})
    print(hf_pretrain.evaluate(name, toy.reviews(20, 1))["accuracy"], "long-or-short" in _TASKS)
"""


def test_a_new_task_is_one_file(tmp_path):
    (shutil.copytree(PACKAGE, tmp_path / "hf_pretrain") / "tasks" / "long_or_short.py").write_text(TOY_TASK)
    assert python("-c", USE_THE_TOY_TASK, ROOT / "tests", cwd=tmp_path).split() == ["1.0", "True"] * 2
