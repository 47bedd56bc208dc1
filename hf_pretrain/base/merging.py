"""Gathers the top-level definitions that some code really uses, across modules, and writes them as one file.

It makes both the files that checkpoints carry and the exported `predict.py`.
"""

import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from .carried_code import base_name
from .definitions import Definition, Import, MergeError, read_module

_LINE_LENGTH = 120


class MergedFile:
    """A merged file holds definitions from many modules, with all that they use.

    Args:
        elsewhere: The definitions that other files already hold, with the module to import each from.
        renames_private: Whether a private name that several modules define gets a prefix from each, or is refused.
            Renaming suits only a file that nothing imports private names from, and that has none in a string.

    Attributes:
        modules: Every module in which a name was looked up.
    """

    def __init__(self, elsewhere: Mapping[Definition, str] | None = None, renames_private: bool = False) -> None:
        self.definitions: set[Definition] = set()
        self.imports: set[Import] = set()
        self.modules: set[str] = set()
        self._elsewhere = elsewhere or {}
        self._renames_private = renames_private
        self._meanings: dict[str, str] = {}
        self._clashing_names: set[str] = set()

    def add(self, module_name: str, name: str) -> None:
        """Bind `name` to what it means in that module. One that it lacks, such as `__file__`, is passed over."""
        module = read_module(module_name)
        self.modules.add(module_name)
        for obstacle in module.obstacles:
            if name in obstacle.names:
                raise MergeError(f"{name} is needed, but {obstacle.reason}")
        if name in module.followed_imports:
            self.add(module.followed_imports[name], name)
        elif name in module.library_imports:
            for imported in module.library_imports[name]:
                self._bind(name, imported.target)
                self.imports.add(imported)
        elif name in module.definitions:
            self._bind(name, f"{module_name}.{name}")
            for definition in module.definitions[name]:
                if definition in self._elsewhere:
                    self.imports.add(Import(self._elsewhere[definition], name))
                else:
                    self.add_definition(definition)
        elif hasattr(builtins, name):
            self._bind(name, f"the built-in {name}")

    def add_definition(self, definition: Definition) -> None:
        """Add a statement, and bind every name that it defines or uses."""
        if definition in self.definitions:
            return
        self.definitions.add(definition)
        for name in (*definition.names, *definition.used_names):
            self.add(definition.module, name)

    def _bind(self, name: str, meaning: str) -> None:
        """Record what a name means. A second meaning is refused, unless the name can be changed."""
        earlier = self._meanings.setdefault(name, meaning)
        if earlier == meaning:
            return
        if not (self._renames_private and name.startswith("_")):
            raise MergeError(f"{name} would mean both {earlier} and {meaning}")
        self._clashing_names.add(name)

    def text(self, modules: Sequence[str], docstring: str) -> str:
        """Return the file's source, with a section for each of `modules` that gave anything. The last is the entry."""
        header = f"{_docstring_text(docstring)}\n\n{_imports_text(self.imports)}"
        sections = [header.rstrip()]
        for module in modules:
            definitions = sorted(definition for definition in self.definitions if definition.module == module)
            if definitions:
                sections.append(_heading(module, is_entry=module == modules[-1]))
                sections.append(self._with_unique_names(_definitions_text(definitions), module))
        return "\n\n\n".join(sections) + "\n"

    def _with_unique_names(self, source: str, module: str) -> str:
        """Return a module's `source`, in which each clashing name starts with that of the module that defines it."""
        for name in sorted(self._clashing_names):
            origin = _defining_module(module, name)
            if origin is None:
                continue
            prefix = base_name(origin)
            if name.isupper():
                prefix = prefix.upper()
            source = re.sub(rf"(?<![\w.]){name}\b", f"_{prefix}{name}", source)
        return source


def _defining_module(module_name: str, name: str) -> str | None:
    """Return the module whose definition `name` stands for in this one, or None if it stands for no definition."""
    module = read_module(module_name)
    if name in module.followed_imports:
        return _defining_module(module.followed_imports[name], name)
    return module_name if name in module.definitions else None


def _docstring_text(docstring: str) -> str:
    """Return a docstring as it is written in source."""
    escaped = docstring.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    if "\n" in docstring:
        escaped += "\n"
    return f'"""{escaped}"""'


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
    """Return the import statements in three groups: the standard library, other packages, and the files alongside."""
    standard = []
    other_packages = []
    alongside = []
    for imported in imports:
        if imported.module.startswith("."):
            alongside.append(imported)
        elif imported.package in sys.stdlib_module_names:
            standard.append(imported)
        else:
            other_packages.append(imported)
    return "\n\n".join(_import_group(group) for group in (standard, other_packages, alongside) if group)


def _import_group(imports: Collection[Import]) -> str:
    """Return the plain import statements, and then a `from` statement for each module."""
    names_by_module = defaultdict(list)
    for imported in sorted(imports, key=str):
        names_by_module[imported.module].append(str(imported))
    lines = [f"import {name}" for name in names_by_module.pop("", [])]
    for module, names in sorted(names_by_module.items()):
        line = f"from {module} import {', '.join(names)}"
        if len(line) > _LINE_LENGTH:
            one_to_a_line = "".join(f"    {name},\n" for name in names)
            line = f"from {module} import (\n{one_to_a_line})"
        lines.append(line)
    return "\n".join(lines)
