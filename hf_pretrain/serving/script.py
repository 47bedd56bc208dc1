"""Makes one file of `predict.py` and the definitions that it uses, so that it shares its code with the package."""

import ast
from collections import defaultdict
from importlib.util import find_spec, resolve_name
from pathlib import Path


class _Module:
    def __init__(self, name: str) -> None:
        spec = find_spec(name)
        assert spec is not None and spec.origin is not None
        self.lines = Path(spec.origin).read_text("utf-8").splitlines()
        self.statements = ast.parse("\n".join(self.lines)).body
        self.definitions: dict[str, ast.stmt] = {}
        self.imports: dict[
            str, tuple[str, str]
        ] = {}  # The module that each name is from, if any, and how it is written.
        for node in self.statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                home = (
                    resolve_name("." * node.level + (node.module or ""), spec.parent)
                    if isinstance(node, ast.ImportFrom)
                    else ""
                )
                self.imports |= {one.asname or one.name: (home, ast.unparse(one)) for one in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.definitions[node.name] = node
            elif isinstance(node, ast.Assign):
                self.definitions |= dict.fromkeys(_names(node.targets[0]), node)

    def source(self, node: ast.stmt) -> str:
        """With its decorators and the comment above it."""
        start = min(one.lineno for one in (node, *getattr(node, "decorator_list", ()))) - 1
        while start and self.lines[start - 1].startswith("#"):
            start -= 1
        return "\n".join(self.lines[start : node.end_lineno])


def _names(node: ast.AST) -> list[str]:
    return [one.id for one in ast.walk(node) if isinstance(one, ast.Name)]


def standalone_script(entry: str) -> str:
    """The module `entry`, after whatever its last statement needs from this package."""
    modules, imports = {entry: _Module(entry)}, defaultdict[str, set[str]](set)
    seen: set[ast.stmt] = set()
    homes: dict[str, str] = {}
    parts: list[tuple[bool, str]] = []

    def add(home: str, node: ast.stmt) -> None:
        seen.add(node)
        for name in _names(node):
            find(home, name)
        parts.append((isinstance(node, ast.Assign), modules[home].source(node)))

    def find(home: str, name: str) -> None:
        module = modules[home] = modules.get(home) or _Module(home)
        if name in module.imports:
            other, written = module.imports[name]
            if other.partition(".")[0] == entry.partition(".")[0]:
                find(other, name)
            else:
                imports[other].add(written)
        elif name in module.definitions:
            assert homes.setdefault(name, home) == home, f"Two modules define {name}."
            if module.definitions[name] not in seen:
                add(home, module.definitions[name])

    docstring, *_, last = modules[entry].statements
    add(entry, last)
    text = modules[entry].source(docstring) + "\n\n" + "".join(f"import {name}\n" for name in sorted(imports.pop("")))
    text += "".join(f"from {home} import {', '.join(sorted(imports[home]))}\n" for home in sorted(imports))
    follows_constant = False
    for is_constant, source in parts:
        text += ("" if is_constant and follows_constant else "\n\n") + source + "\n"
        follows_constant = is_constant
    return text
