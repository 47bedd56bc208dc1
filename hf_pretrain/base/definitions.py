"""Reads a module's top-level definitions and imports, without running it, so that they can be merged with others."""

import ast
import symtable
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

# A method in another package reaches this one's shared code by these. All relative imports are followed too.
SHARED_PACKAGES = ("hf_pretrain.base.", "hf_pretrain.layers.")


class MergeError(ValueError):
    """This is raised for code that would not mean the same in one file. The message names the place and the cause."""


class Import(NamedTuple):
    """An import is one name of an import statement. `module` is empty for a plain `import name`."""

    module: str
    name: str
    alias: str | None = None

    @property
    def bound_name(self) -> str:
        return self.alias or self.name.partition(".")[0]

    @property
    def package(self) -> str:
        return (self.module or self.name).partition(".")[0]

    @property
    def target(self) -> str:
        """Return the full name of what is bound, however the import is written."""
        if self.module:
            return f"{self.module}.{self.name}"
        return self.name if self.alias else self.bound_name

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}" if self.alias else self.name


class Definition(NamedTuple):
    """A definition is a top-level statement, with its decorators and the comment above it."""

    module: str
    line: int
    source: str
    names: tuple[str, ...]
    used_names: tuple[str, ...]
    is_constant: bool


class Obstacle(NamedTuple):
    """An obstacle is a statement that no list of definitions can stand for, with the names that it binds or changes."""

    reason: str
    names: Collection[str]


@dataclass
class Module:
    """A module records what a source file binds each of its top-level names to.

    Attributes:
        definitions: A name may have several, such as a function's overloads, or a table and the lines that fill it.
        followed_imports: The module of each name that is imported from code that is merged along with this.
        main_block: The `if __name__ == "__main__":` statement, which is also among the obstacles.
    """

    name: str
    docstring: str
    definitions: dict[str, list[Definition]] = field(default_factory=dict)
    followed_imports: dict[str, str] = field(default_factory=dict)
    library_imports: dict[str, list[Import]] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    main_block: Definition | None = None

    def add_obstacle(self, line: int, cause: str, names: Collection[str]) -> None:
        self.obstacles.append(Obstacle(f"{self.name}, line {line}, {cause}", names))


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
    module = Module(name, ast.get_docstring(tree) or "")
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            _add_import(module, statement)
        elif not _is_string(statement):
            _add_statement(module, statement, _source(statement, lines))
    for defined, definitions in module.definitions.items():
        if defined in module.followed_imports or defined in module.library_imports:
            module.add_obstacle(definitions[0].line, f"defines {defined}, which is also imported", [defined])
    return module


def import_order(entries: Iterable[str], among: Collection[str] | None = None) -> list[str]:
    """Return these modules and all that they import, each after those that it imports.

    With `among`, the imports of any other module are not followed.
    """
    order: list[str] = []

    def visit(module: str, importers: tuple[str, ...]) -> None:
        if module in importers:
            raise MergeError(f"{module} and {importers[-1]} import each other")
        if module in order:
            return
        for imported in read_module(module).followed_imports.values():
            if among is None or imported in among:
                visit(imported, (*importers, module))
        order.append(module)

    for entry in entries:
        visit(entry, ())
    return order


def _is_string(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _is_followed(node: ast.AST) -> bool:
    """Return whether a node imports from code that is merged along, and not from a library."""
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.level > 0 or (node.module or "").startswith(SHARED_PACKAGES)


def _source(statement: ast.stmt, lines: list[str]) -> str:
    """Return the text of a statement, with its decorators and the comment above it."""
    first_line = statement.lineno
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.decorator_list:
        first_line = statement.decorator_list[0].lineno
    start = first_line - 1
    while start > 0 and lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _add_import(module: Module, statement: ast.Import | ast.ImportFrom) -> None:
    """Record each name of an import statement as a library's, as followed, or as an obstacle."""
    origin = ""
    if isinstance(statement, ast.ImportFrom):
        package = module.name.rpartition(".")[0]
        origin = resolve_name("." * statement.level + (statement.module or ""), package)
    for alias in statement.names:
        if alias.name == "*" or origin == "__future__":
            module.add_obstacle(statement.lineno, f"imports {alias.name} from {origin}", [])
        elif not _is_followed(statement):
            imported = Import(origin, alias.name, alias.asname)
            module.library_imports.setdefault(imported.bound_name, []).append(imported)
        elif alias.asname:
            module.add_obstacle(statement.lineno, f"imports {alias.name} under another name", [alias.asname])
        else:
            module.followed_imports[alias.name] = origin


def _add_statement(module: Module, statement: ast.stmt, source: str) -> None:
    """Record a statement that is not an import, as a definition or as an obstacle."""
    line = statement.lineno
    scope = symtable.symtable(ast.unparse(statement), module.name, "exec")
    names = _changed_names(statement, scope)
    is_constant = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
    definition = Definition(module.name, line, source, names, _used_names(scope), is_constant)
    if _is_main_block(statement):
        module.main_block = definition._replace(names=())
    if not _is_definition(statement):
        module.add_obstacle(line, "is neither an import nor a definition", names)
    elif any(_is_followed(node) for node in ast.walk(statement)):
        module.add_obstacle(line, f"imports carried code inside {names[0]}", names)
    else:
        for name in names:
            module.definitions.setdefault(name, []).append(definition)


def _is_definition(statement: ast.stmt) -> bool:
    """Return whether a statement defines a function or a class, or assigns only to names and to their items."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return True
    target_nodes = [node for target in _targets(statement) for node in ast.walk(target)]
    if any(isinstance(node, ast.Attribute | ast.Call) for node in target_nodes):
        return False
    return any(isinstance(node, ast.Name) for node in target_nodes)


def _targets(statement: ast.stmt) -> list[ast.expr]:
    """Return the left sides of an assignment, and none for any other statement."""
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return [statement.target]
    return []


def _changed_names(statement: ast.stmt, scope: symtable.SymbolTable) -> tuple[str, ...]:
    """Return the names that a top-level statement binds, or whose value it changes by assignment."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return (statement.name,)
    targets = _targets(statement)
    if targets:
        return tuple(name for target in targets for name in _target_names(target))
    return tuple(symbol.get_name() for symbol in scope.get_symbols() if symbol.is_local())


def _target_names(target: ast.expr) -> list[str]:
    """Return the names on the left of an assignment: `a` and `b` for `a, b[key] = ...`."""
    if isinstance(target, ast.Name):
        return [target.id]
    if isinstance(target, ast.Tuple | ast.List):
        return [name for element in target.elts for name in _target_names(element)]
    if isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
        return _target_names(target.value)
    return []


def _used_names(scope: symtable.SymbolTable) -> tuple[str, ...]:
    """Return the names that a scope may take from its module. Annotations count, and a function's variables do not."""
    names = set()
    for symbol in scope.get_symbols():
        if isinstance(scope, symtable.Function):
            is_used = symbol.is_global()
        else:
            # A class reads the module's name until it has bound its own, as in `size = size`.
            is_used = symbol.is_referenced()
        if is_used:
            names.add(symbol.get_name())
    for inner_scope in scope.get_children():
        names.update(_used_names(inner_scope))
    return tuple(sorted(names))
