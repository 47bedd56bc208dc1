"""Finds the top-level definitions that some code really uses, across modules, and writes them as one file."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

# A method in another package reaches this one's shared code by these. All relative imports are followed too.
SHARED_PACKAGES = ("hf_pretrain.base.", "hf_pretrain.layers.")
_LINE_LENGTH = 120


class MergeError(ValueError):
    """Code that would not mean the same in one file. The message names the place and the cause."""


class Import(NamedTuple):
    """One imported name. `module` is empty for a plain `import name`."""

    module: str
    name: str
    alias: str | None = None

    @property
    def bound_name(self) -> str:
        return self.alias or self.name.partition(".")[0]

    @property
    def target(self) -> str:
        """Return the full name of what is bound, however the import is written."""
        if self.module:
            return f"{self.module}.{self.name}"
        return self.name if self.alias else self.bound_name

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}" if self.alias else self.name


class Definition(NamedTuple):
    """A top-level statement, with its decorators and the comment above it."""

    module: str
    line: int
    source: str
    names: tuple[str, ...]
    used_names: tuple[str, ...]
    is_constant: bool


@dataclass
class Module:
    """What a source file binds each of its top-level names to.

    Attributes:
        followed_imports: The module of each name that is imported from code that is carried along.
        obstacles: Whatever the file does that a list of definitions cannot stand for.
    """

    docstring: str
    definitions: dict[str, list[Definition]] = field(default_factory=dict)
    followed_imports: dict[str, str] = field(default_factory=dict)
    library_imports: dict[str, list[Import]] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)


def source_file(module: str) -> Path | None:
    """Return the file that holds a module, or None if there is no such module."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin)


@cache
def read_module(name: str) -> Module:
    """Parse a module without running it."""
    file = source_file(name)
    if file is None or file.name == "__init__.py":
        raise MergeError(f"{name} is not a module with a file of its own")
    source = file.read_text("utf-8")
    lines = source.split("\n")
    tree = ast.parse(source)
    module = Module(ast.get_docstring(tree) or "")
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            _add_import(module, name, statement)
        elif not _is_string(statement):
            _add_definition(module, name, statement, lines)
    for twice_bound in sorted(module.definitions.keys() & {*module.followed_imports, *module.library_imports}):
        module.obstacles.append(f"{name} both imports and defines {twice_bound}")
    return module


def _is_string(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_followed(node: ast.AST) -> bool:
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.level > 0 or (node.module or "").startswith(SHARED_PACKAGES)


def _add_import(module: Module, module_name: str, statement: ast.Import | ast.ImportFrom) -> None:
    place = f"{module_name}, line {statement.lineno},"
    origin = ""
    if isinstance(statement, ast.ImportFrom):
        package = module_name.rpartition(".")[0]
        origin = resolve_name("." * statement.level + (statement.module or ""), package)
    for alias in statement.names:
        if alias.name == "*" or origin == "__future__":
            module.obstacles.append(f"{place} imports {alias.name} from {origin}")
        elif not _is_followed(statement):
            imported = Import(origin, alias.name, alias.asname)
            module.library_imports.setdefault(imported.bound_name, []).append(imported)
        elif alias.asname:
            module.obstacles.append(f"{place} imports {alias.name} under another name")
        else:
            module.followed_imports[alias.name] = origin


def _add_definition(module: Module, module_name: str, statement: ast.stmt, lines: list[str]) -> None:
    place = f"{module_name}, line {statement.lineno},"
    names = _defined_names(statement)
    if not names:
        module.obstacles.append(f"{place} is neither an import nor a definition")
        return
    used_names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            used_names.add(node.id)
        elif _is_followed(node):
            module.obstacles.append(f"{place} imports carried code inside {names[0]}")
    is_constant = not isinstance(statement, ast.FunctionDef | ast.ClassDef)
    source = _source(statement, lines)
    definition = Definition(module_name, statement.lineno, source, names, tuple(sorted(used_names)), is_constant)
    for name in names:
        module.definitions.setdefault(name, []).append(definition)


def _defined_names(statement: ast.stmt) -> tuple[str, ...]:
    """Return the names that a statement defines, or none if it does anything else, such as set an attribute."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return (statement.name,)
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return ()
    nodes = [node for target in targets for node in ast.walk(target)]
    if any(isinstance(node, ast.Attribute | ast.Subscript) for node in nodes):
        return ()
    return tuple(node.id for node in nodes if isinstance(node, ast.Name))


def _source(statement: ast.stmt, lines: list[str]) -> str:
    decorators = getattr(statement, "decorator_list", [])
    start = min(node.lineno for node in (statement, *decorators)) - 1
    while start > 0 and lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def import_order(entries: Iterable[str]) -> list[str]:
    """Return these modules and all that they import, each after those that it imports."""
    order: list[str] = []

    def visit(module: str, importers: tuple[str, ...]) -> None:
        if module in importers:
            raise MergeError(f"{module} and {importers[-1]} import each other")
        if module in order:
            return
        for imported in read_module(module).followed_imports.values():
            visit(imported, (*importers, module))
        order.append(module)

    for entry in entries:
        visit(entry, ())
    return order


class MergedFile:
    """A file that gathers definitions from many modules, with all that they use.

    Args:
        elsewhere: The definitions that other files already hold, with the module to import each from.
    """

    def __init__(self, elsewhere: Mapping[Definition, str] | None = None) -> None:
        self.definitions: set[Definition] = set()
        self.imports: set[Import] = set()
        self._elsewhere = elsewhere or {}
        self._meanings: dict[str, str] = {}

    def add(self, module_name: str, name: str) -> None:
        """Bind `name` to what it means in that module. A name that the module lacks is taken for a local variable."""
        module = read_module(module_name)
        if name in module.followed_imports:
            self.add(module.followed_imports[name], name)
        elif name in module.library_imports:
            for imported in module.library_imports[name]:
                self._bind(name, imported.target)
                self.imports.add(imported)
        elif name in module.definitions:
            for definition in module.definitions[name]:
                self._add_definition(definition, name)
        elif hasattr(builtins, name):
            self._bind(name, f"the built-in {name}")

    def _add_definition(self, definition: Definition, name: str) -> None:
        self._bind(name, f"{definition.module}.{name}")
        if definition in self._elsewhere:
            self.imports.add(Import(self._elsewhere[definition], name))
        elif definition not in self.definitions:
            self.definitions.add(definition)
            for used_name in (*definition.names, *definition.used_names):
                self.add(definition.module, used_name)

    def _bind(self, name: str, meaning: str) -> None:
        earlier = self._meanings.setdefault(name, meaning)
        if earlier != meaning:
            raise MergeError(f"{name} would mean both {earlier} and {meaning}")

    def text(self, entry: str, docstring: str) -> str:
        """Return the file's source. It has the modules in the order in which importing `entry` runs them."""
        escaped = docstring.replace("\\", "\\\\").replace('"""', r"\"\"\"")
        closing = '\n"""' if "\n" in docstring else '"""'
        sections = [f'"""{escaped}{closing}\n\n{_imports_text(self.imports)}'.rstrip()]
        for module in import_order([entry]):
            definitions = sorted(definition for definition in self.definitions if definition.module == module)
            if definitions:
                sections.append(_heading(module, is_entry=module == entry))
                sections.append(_definitions_text(definitions))
        return "\n\n\n".join(sections) + "\n"


def _heading(module: str, is_entry: bool) -> str:
    """Return a comment that names a module, with its docstring if that says more than a title."""
    lines = [f"From {module}"]
    docstring = read_module(module).docstring
    if "\n" in docstring and not is_entry:
        lines += ["", *docstring.split("\n")]
    return "\n".join(f"# {line}".rstrip() for line in lines)


def _definitions_text(definitions: list[Definition]) -> str:
    """Return the definitions' sources, with two blank lines between them but none between constants."""
    text = ""
    follows_constant = False
    for definition in definitions:
        text += "\n" if definition.is_constant and follows_constant else "\n\n\n"
        text += definition.source
        follows_constant = definition.is_constant
    return text.lstrip("\n")


def _imports_text(imports: Collection[Import]) -> str:
    """Return the import statements: the plain ones, then those from libraries, then those from files alongside."""
    names_by_module = defaultdict(list)
    for imported in sorted(imports, key=str):
        names_by_module[imported.module].append(str(imported))
    lines = [f"import {name}" for name in names_by_module.pop("", [])]
    for module in sorted(names_by_module, key=lambda module: (module.startswith("."), module)):
        names = names_by_module[module]
        line = f"from {module} import {', '.join(names)}"
        if len(line) > _LINE_LENGTH:
            one_to_a_line = "".join(f"    {name},\n" for name in names)
            line = f"from {module} import (\n{one_to_a_line})"
        lines.append(line)
    return "\n".join(lines)
