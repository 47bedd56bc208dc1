"""`predict.py` is assembled from definitions all over the package, and must stand alone."""

import ast
import sys
import textwrap

import pytest

from hf_pretrain.base.definitions import read_module
from hf_pretrain.serving.runtime import for_texts, for_words
from hf_pretrain.serving.script import standalone_script


@pytest.mark.parametrize("entry", [for_texts, for_words])
def test_a_script_imports_only_what_its_requirements_install(entry):
    script = standalone_script(entry.__name__)
    packages = set()
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, ast.unparse(node)
            packages.add(node.module.partition(".")[0])
    assert packages - sys.stdlib_module_names == {"numpy", "onnxruntime", "tokenizers"}
    assert "Predictor" in names_after_running(script)
    assert script.endswith('if __name__ == "__main__":\n    main(Predictor)\n')


def names_after_running(script):
    names = {"__name__": __name__}
    exec(script, names)
    return names


@pytest.fixture
def assemble(tmp_path, monkeypatch):
    """Return a function that writes modules into a package, and returns the script of the one called `entry`."""
    monkeypatch.syspath_prepend(tmp_path)

    def write_and_assemble(**modules):
        (tmp_path / "borrowed").mkdir()
        for name, source in (modules | {"__init__": ""}).items():
            (tmp_path / "borrowed" / f"{name}.py").write_text('"""A module."""\n' + textwrap.dedent(source))
        return standalone_script("borrowed.entry")

    yield write_and_assemble
    sys.modules.pop("borrowed", None)
    read_module.cache_clear()


def test_a_definition_brings_its_helpers_constants_and_annotations_and_nothing_else(assemble):
    script = assemble(
        entry="""
            from .scaling import scaled
            RESULT = scaled(2)
        """,
        scaling="""
            from typing import overload

            import torch

            from .aliases import Number

            # This is the reason.
            _FACTORS: dict[str, int] = {"a": 3}
            _FACTORS["b"] = 5
            _FACTORS |= {"c": 7}

            @overload
            def scaled(number: int) -> int: ...
            @overload
            def scaled(number: float) -> float: ...
            def scaled(number: Number) -> Number:
                tensor = _total()
                return number * tensor

            def _total():
                return sum(factor for factor in _FACTORS.values())

            def tensor():
                return torch.zeros(1)
        """,
        aliases="Number = int | float",
    )
    assert names_after_running(script)["RESULT"] == 30
    assert "# This is the reason.\n_FACTORS" in script
    assert "torch" not in script


def test_a_class_may_take_a_constant_under_its_own_name(assemble):
    script = assemble(entry="from .a import size\nclass Box:\n    size = size", a="size = 3")
    assert names_after_running(script)["Box"].size == 3


def test_two_modules_may_use_one_private_name(assemble):
    module = "_LIMIT = {0}\ndef _limit(): return _LIMIT\ndef {1}(): return f'{{_limit()}}'"
    script = assemble(
        entry="from .a import first\nfrom .b import second\nRESULT = first() + second()",
        a=module.format(1, "first"),
        b=module.format(2, "second"),
    )
    assert names_after_running(script)["RESULT"] == "12"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            "from .a import first\nLIMIT = 2\nRESULT = first() + LIMIT",
            "LIMIT would mean both .*a.LIMIT",
        ),
        ("from .a import first as other\nRESULT = other()", "other is needed, but .* under another name"),
        ("if True:\n    LIMIT = 2\nRESULT = LIMIT", "LIMIT is needed, but borrowed.entry, line 2, is neither"),
        ("from .a import first\nfirst.limit = 2\nRESULT = first", "first is needed, but borrowed.entry, line 3"),
        ("def result():\n    from .a import first\nRESULT = result()", "imports carried code inside result"),
    ],
)
def test_what_cannot_be_assembled_is_refused_by_name(assemble, entry, message):
    with pytest.raises(ValueError, match=message):
        assemble(entry=entry, a="LIMIT = 1\ndef first(): return LIMIT")
