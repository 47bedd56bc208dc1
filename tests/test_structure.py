"""Imports run one way, and what a checkpoint carries needs nothing but transformers' own dependencies."""

import ast
import shutil
import sys
from importlib.util import resolve_name

from toy import ROOT, python

from hf_pretrain.models.table import METHODS

LEVELS = {
    "cli": 5,
    "workflows": 4,
    "training": 3,
    "data": 3,
    "evaluation": 3,
    "hub": 3,
    "models": 3,
    "base": 2,
    "layers": 1,
}


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


def test_imports_run_one_way_and_no_method_imports_another():
    methods, wrong = {method.package for method in METHODS.values()}, []
    for path in (ROOT / "hf_pretrain").glob("*/**/*.py"):
        parts = path.relative_to(ROOT).parts
        package = ".".join(parts[:-1])
        for name in imports(path, package):
            is_upward = name.startswith("hf_pretrain.") and LEVELS.get(name.split(".")[1], 0) > LEVELS[parts[1]]
            is_sideways = parts[1] == "models" and name.rpartition(".")[0] in methods - {package}
            if is_upward or is_sideways:
                wrong.append((path.name, name))
    assert wrong == []


def test_bundled_code_imports_only_what_transformers_brings(method, saved):
    names = {name.partition(".")[0] for path in saved(method.name).glob("*.py") for name in imports(path, "bundle")}
    assert names - sys.stdlib_module_names - {"numpy"} == {"bundle", "torch", "transformers", "tokenizers"}


USE_THE_TOY = """
import sys; sys.path += [sys.argv[1]]
import hf_pretrain, toy, transformers
assert hf_pretrain.BagModel
hf_pretrain.pretrain("bag", toy.reviews(50), "raw")
hf_pretrain.train("raw", toy.tagged_sentences(50), "tagger", task="tagging")
results = hf_pretrain.compare(toy.reviews(50), toy.reviews(20, 1), "compared", methods="bag", minutes=0.05)
print(hf_pretrain.evaluate("tagger", toy.tagged_sentences(9, 1))["f1"], results["entries"][-1]["labels"])
print(transformers.pipeline("token-classification", "tagger")("The film was fine")[0]["entity"])
"""


def test_a_new_method_is_one_folder_and_one_row(tmp_path):
    models = shutil.copytree(ROOT / "hf_pretrain", tmp_path / "hf_pretrain") / "models"
    shutil.copytree(ROOT / "tests" / "fixtures" / "toy_method", models / "bag")
    row, table = 'Method("bag", f"{_MODELS}.bag", "Bag", "ForPreTraining", "segments", "none"),', models / "table.py"
    table.write_text(table.read_text().replace("for method in (", f"for method in ({row}", 1))
    assert python("-c", USE_THE_TOY, ROOT / "tests", cwd=tmp_path).split()[-3:] == ["1.0", "43", "B-THING"]
    assert {"modeling_bag.py", "heads.py"} <= {path.name for path in (tmp_path / "compared" / "best").iterdir()}
