"""Assembles `predict.py` from `runtime/` and the definitions that it uses, so that it shares the package's code.

A module gives only the functions, classes and constants that are needed, in the order in which it has them. They must
be defined at its top level, and must reach other modules of the package by `from .module import name`.
"""

import ast
import builtins
import re
import symtable
import sys
from collections import defaultdict
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

_ALWAYS_DEFINED = {*dir(builtins), "__file__"}


class _Origin(NamedTuple):
    """An origin is the module that defines a name, with the name that it has there."""

    module: str
    name: str


class _Import(NamedTuple):
    """An import is one name of an `import` statement, whose `module` is empty, or of a `from` statement."""

    module: str
    clause: str  # Such as `Path` or `numpy as np`.

    @property
    def package(self) -> str:
        return re.split(r"[. ]", self.module or self.clause)[0]


class _Module:
    """A module is read as text, and knows which of its statements bind each name."""

    def __init__(self, name: str) -> None:
        spec = find_spec(name)
        assert spec is not None and spec.origin is not None
        text = Path(spec.origin).read_text("utf-8")
        self.name = name
        self.lines = text.split("\n")
        self.statements = ast.parse(text).body
        self.imports: dict[str, _Import] = {}
        # A name may have several, such as a function's overloads, or a table and the statements that fill it.
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in self.statements:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_imports(statement, spec.parent)
            for defined in _defined_names(statement):
                self.definitions[defined].append(statement)

    def _add_imports(self, statement: ast.Import | ast.ImportFrom, package: str | None) -> None:
        module = ""
        if isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
        for alias in statement.names:
            name = alias.asname or alias.name.partition(".")[0]
            self.imports[name] = _Import(module, ast.unparse(alias))

    def source(self, statement: ast.stmt) -> str:
        """Return the text of a statement, with its decorators and the comment above it."""
        first_node: ast.stmt | ast.expr = statement
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.decorator_list:
            first_node = statement.decorator_list[0]
        start = first_node.lineno - 1
        while start > 0 and self.lines[start - 1].startswith("#"):
            start -= 1
        return "\n".join(self.lines[start : statement.end_lineno])


def _defined_names(statement: ast.stmt) -> list[str]:
    """Return the names that a top-level statement defines, or whose value it changes by assignment."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        return [name for target in statement.targets for name in _target_names(target)]
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return _target_names(statement.target)
    return []


def _target_names(target: ast.expr) -> list[str]:
    """Return the names on the left of an assignment: `a` and `b` for `a, b[key] = ...`."""
    if isinstance(target, ast.Tuple | ast.List):
        return [name for element in target.elts for name in _target_names(element)]
    if isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
        return _target_names(target.value)
    assert isinstance(target, ast.Name)
    return [target.id]


def _global_names(statement: ast.stmt) -> list[str]:
    """Return the names that a statement takes from its module. Annotations count, and local variables do not."""
    names = set()
    scopes = [symtable.symtable(ast.unparse(statement), "statement", "exec")]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        for symbol in scope.get_symbols():
            if symbol.is_referenced() and symbol.is_global() and not symbol.is_local():
                names.add(symbol.get_name())
    return sorted(names)


class _Script:
    """A script is the last statement of an entry module, with all that this needs from the entry's package."""

    def __init__(self, entry: str) -> None:
        self._entry = _Module(entry)
        self._package = entry.partition(".")[0]
        self._modules = {entry: self._entry}
        self._outside_imports: dict[str, set[_Import]] = defaultdict(set)
        # For each name, the modules whose definitions of it are needed.
        self._definers: dict[str, set[str]] = defaultdict(set)
        # For each needed statement, the package's definitions that it names.
        self._needed: dict[ast.stmt, list[_Origin]] = {}
        self._add_statement(self._entry, self._entry.statements[-1])

    def _add_statement(self, module: _Module, statement: ast.stmt) -> None:
        if statement in self._needed:
            return
        self._needed[statement] = []
        for name in (*_defined_names(statement), *_global_names(statement)):
            origin = self._add_name(module, name)
            if origin is not None:
                self._needed[statement].append(origin)

    def _add_name(self, module: _Module, name: str) -> _Origin | None:
        """Add whatever gives a name its meaning in a module. Return its origin, if that is in the package."""
        if name in module.definitions:
            self._definers[name].add(module.name)
            for statement in module.definitions[name]:
                self._add_statement(module, statement)
            return _Origin(module.name, name)
        if name not in module.imports:
            if name in _ALWAYS_DEFINED:
                return None
            raise ValueError(f"predict.py needs {name}. Define it or import it at the top level of {module.name}.")
        imported = module.imports[name]
        if imported.package != self._package:
            self._outside_imports[name].add(imported)
            return None
        if not imported.module or imported.clause != name:
            raise ValueError(f"predict.py needs {name}. Import it by its own name in {module.name}.")
        if imported.module not in self._modules:
            self._modules[imported.module] = _Module(imported.module)
        return self._add_name(self._modules[imported.module], name)

    def text(self) -> str:
        """Return the entry's docstring, the imports, and each module's part after those of the modules it imports."""
        docstring = self._entry.source(self._entry.statements[0])
        imports = set().union(*self._outside_imports.values())
        sections = [f"{docstring}\n\n{_import_block(imports)}"]
        modules = self._in_import_order(self._entry, set())
        # The entry's own folder comes last, in one piece. No other module imports from it.
        folder = self._entry.name.rpartition(".")[0]
        modules.sort(key=lambda module: module.name.startswith(f"{folder}."))
        for module in modules:
            statements = [statement for statement in module.statements if statement in self._needed]
            if statements:
                sections.append(self._section(module, statements))
        return "\n\n\n".join(sections) + "\n"

    def _in_import_order(self, module: _Module, visited: set[str]) -> list[_Module]:
        """Return the modules under `module` that are not yet visited, each after those that it imports."""
        visited.add(module.name)
        ordered = []
        for imported in module.imports.values():
            if imported.module in self._modules and imported.module not in visited:
                ordered += self._in_import_order(self._modules[imported.module], visited)
        return [*ordered, module]

    def _section(self, module: _Module, statements: list[ast.stmt]) -> str:
        """Return a module's statements under a comment that names it. Constants stand together."""
        text = f"# From {module.name}"
        follows_constant = False
        for statement in statements:
            is_constant = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
            text += "\n" if is_constant and follows_constant else "\n\n\n"
            text += self._with_unique_names(module.source(statement), self._needed[statement])
            follows_constant = is_constant
        return text

    def _with_unique_names(self, source: str, origins: list[_Origin]) -> str:
        """Return `source`, in which a private name that several modules define starts with the name of its own."""
        for module, name in origins:
            if len(self._definers[name]) == 1 and name not in self._outside_imports:
                continue
            if not name.startswith("_"):
                raise ValueError(f"{name} would have two meanings in predict.py. Rename it in {module}.")
            prefix = module.rpartition(".")[2]
            if name.isupper():
                prefix = prefix.upper()
            source = re.sub(rf"(?<![\w.]){name}\b", f"_{prefix}{name}", source)
        return source


def _import_block(imports: set[_Import]) -> str:
    """Return the import statements of the standard library, and after a blank line those of other packages."""
    standard = {imported for imported in imports if imported.package in sys.stdlib_module_names}
    groups = [_import_lines(standard), _import_lines(imports - standard)]
    return "\n\n".join("\n".join(lines) for lines in groups if lines)


def _import_lines(imports: set[_Import]) -> list[str]:
    clauses = defaultdict(list)
    for module, clause in sorted(imports):
        clauses[module].append(clause)
    lines = [f"import {clause}" for clause in clauses.pop("", [])]
    lines += [f"from {module} import {', '.join(names)}" for module, names in clauses.items()]
    return lines


def standalone_script(entry: str) -> str:
    """Return one file that does what the last statement of the module `entry` does, without this package."""
    return _Script(entry).text()
