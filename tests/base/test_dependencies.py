"""Every library that the code imports is declared, and not merely brought along by another."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from toy import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_libraries(files):
    """Return the top-level name of each module outside the standard library that these files import anywhere."""
    modules = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"hf_pretrain"}


def undeclared(libraries, requirements):
    declared = set(map(distribution_name, requirements))
    installed = packages_distributions()
    missing = set()
    for library in libraries:
        # A library of an extra that is not installed can be known only by its name.
        providers = set(map(distribution_name, installed.get(library, [library])))
        if not providers & declared:
            missing.add(library)
    return missing


def test_every_library_that_the_package_imports_is_declared():
    libraries = imported_libraries((ROOT / "hf_pretrain").rglob("*.py"))
    assert undeclared(libraries, [*PROJECT["dependencies"], *EXTRAS["demo"], *EXTRAS["onnx"]]) == set()


def test_the_font_is_an_extra_that_the_tests_bring():
    assert list(map(distribution_name, EXTRAS["cjk"])) == ["noto-cjk-sans-otc"]
    assert "noto-cjk-sans-otc" not in map(distribution_name, PROJECT["dependencies"])
    assert "hf-pretrain[cjk]" in EXTRAS["test"]
