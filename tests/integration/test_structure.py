"""Imports run one way, what a checkpoint carries needs only transformers, and methods and tasks plug in."""

import ast
import re
import shutil
import sys
from dataclasses import replace
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from toy import ROOT, python

import hf_pretrain
from hf_pretrain.models import BUILT_IN, OTHER_NAMES
from hf_pretrain.models.registry import METHODS

PACKAGE = ROOT / "hf_pretrain"
FLOORS = ["layers", "base", "data", "hub", "evaluation", "tasks", "serving", "linear", "callbacks", "runs", "training"]
FLOORS += ["models", "auto", "workflows", "comparison", "cli"]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def imports(path, package):
    """Every import, also those inside functions and those for mypy alone."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{module}.{alias.name}"
                yield submodule if submodule in SOURCES else module


IMPORTS = {
    name: set(imports(path, ".".join(path.relative_to(ROOT).parts[:-1]))) & SOURCES.keys()
    for name, path in SOURCES.items()
}


def floor_of(module):
    """The helpers at the top of the package are below every floor."""
    package = f"{module}.".split(".")[1]
    return FLOORS.index(package) if package in FLOORS else -1


def test_every_folder_has_a_floor_and_tests_of_its_own():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == set(FLOORS)
    assert folders <= {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}


def test_no_folder_hides_a_public_name():
    assert set(FLOORS) & set(hf_pretrain.__all__) == set()


def test_imports_run_one_way():
    pairs = [(name, imported) for name in IMPORTS for imported in IMPORTS[name] if name != "hf_pretrain.__main__"]
    assert [(name, imported) for name, imported in pairs if floor_of(imported) > floor_of(name)] == []


def test_no_files_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(SOURCES)


def test_a_method_takes_nothing_from_another_but_its_word_vectors():
    foreign = set()
    for name, imported in IMPORTS.items():
        folder = re.match(r"hf_pretrain\.models\.\w+\.", name)
        if folder:
            in_folders = [other for other in imported if re.match(r"hf_pretrain\.models\.\w+\.", other)]
            foreign.update(other for other in in_folders if not other.startswith(folder[0]))
    assert foreign == {"hf_pretrain.models.word2vec.training_word2vec"}


def test_shared_code_names_a_method_only_where_it_is_made_of_one():
    """By its name, by its model type, or by an import from its folder. `models` offers no constant to go round this."""
    names = {*BUILT_IN, *OTHER_NAMES, *(method.config_class.model_type for method in METHODS.values())} - {"auto"}
    found = set()
    for name, path in SOURCES.items():
        has_name = any(isinstance(node, ast.Constant) and node.value in names for node in nodes(path))
        opens_folder = any(re.match(r"hf_pretrain\.models\.\w+\.", imported) for imported in IMPORTS[name])
        if (has_name or opens_folder) and not name.startswith(("hf_pretrain.models", "hf_pretrain.auto")):
            found.add(name.removeprefix("hf_pretrain."))
    assert found == {
        "cli.printing",  # The demo is of word2vec.
        "workflows.demonstration",
        "cli.training_commands",  # It is the default student.
        "workflows.distillation",
        "comparison.jobs",  # It is the method that is self-trained, and whose vectors the others start from.
        "runs.older_releases",  # It lists what an earlier release compared.
    }
    assert {name for name in vars(hf_pretrain.models) if name.isupper()} == {"BUILT_IN", "OTHER_NAMES"}
    assert list(BUILT_IN) == list(METHODS)


def test_a_statement_makes_one_assignment():
    """Model code keeps the forms that its field is used to."""
    packed = []
    for name, path in SOURCES.items():
        if ".layers." in name or ".modeling_" in name:
            continue
        for node in nodes(path):
            is_several = isinstance(node, ast.Assign) and (
                len(node.targets) > 1 or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple))
            )
            if is_several or isinstance(node, ast.NamedExpr):
                packed.append(f"{name}:{node.lineno}")
    assert packed == []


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
from hf_pretrain.cli.options import TASKS

for name in ("word2vec", "gpt"):
    hf_pretrain.train(name, toy.reviews(99), name, task="long-or-short", size="tiny", set={"max_steps": 60})
    print(hf_pretrain.evaluate(name, toy.reviews(20, 1))["accuracy"], "long-or-short" in TASKS)
"""


def test_a_new_task_is_one_file(tmp_path):
    (shutil.copytree(PACKAGE, tmp_path / "hf_pretrain") / "tasks" / "long_or_short.py").write_text(TOY_TASK)
    assert python("-c", USE_THE_TOY_TASK, ROOT / "tests", cwd=tmp_path).split() == ["1.0", "True"] * 2
