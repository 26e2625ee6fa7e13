"""Build Python syntax trees and identifiers.

Text from a script enters a tree only as a constant or as a sanitized identifier.
"""

import ast
import keyword
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

_IMPORT_ALIASES = {"numpy": "np"}


def to_identifier(text: str) -> str:
    """Convert `text` to a valid identifier that is not a keyword and does not start with `__`."""
    characters = unicodedata.normalize("NFKC", text)
    name = "".join(character if f"a{character}".isidentifier() else "_" for character in characters)
    name = re.sub("^__+", "_", name if name.isidentifier() else f"_{name}")
    return f"{name}_" if keyword.iskeyword(name) else name


def make_call(function: ast.expr, *arguments: ast.expr, **keywords: ast.expr) -> ast.Call:
    return make_call_from(function, arguments, keywords)


def make_call_from(
    function: ast.expr, arguments: Iterable[ast.expr], keywords: Mapping[str, ast.expr]
) -> ast.Call:
    """Build a call. A keyword that is not a valid identifier is passed in an unpacked dict."""
    keyword_nodes = [
        ast.keyword(key, value)
        if to_identifier(key) == key
        else ast.keyword(None, make_dict({key: value}))
        for key, value in keywords.items()
    ]
    return ast.Call(function, list(arguments), keyword_nodes)


def make_dict(entries: Mapping[str, ast.expr]) -> ast.Dict:
    return ast.Dict([ast.Constant(key) for key in entries], list(entries.values()))


def make_lambda(parameters: Iterable[str], body: ast.expr) -> ast.Lambda:
    arguments = [ast.arg(parameter) for parameter in parameters]
    return ast.Lambda(ast.arguments(args=arguments), body)


def is_bool(code: ast.expr) -> bool:
    """Decide from its syntax whether `code` evaluates to a Python bool."""
    is_literal = isinstance(code, ast.Constant) and isinstance(code.value, bool)
    return is_literal or isinstance(code, ast.BoolOp | ast.Compare)


def get_string_literal(code: ast.expr) -> str | None:
    """Return the value of `code` if it is a string literal, or else None."""
    return code.value if isinstance(code, ast.Constant) and isinstance(code.value, str) else None


@dataclass
class SymbolTable:
    """The Python identifiers of a script's variables and imports."""

    script_names: set[str]
    identifiers: dict[str, str] = field(default_factory=dict)
    generated: set[str] = field(default_factory=set)
    """The keys of the variables that the translation generated."""
    imports: dict[tuple[str, str], ast.Name] = field(default_factory=dict)

    def get_identifier(self, r_name: str, stem: str | None = None) -> str:
        """Return a unique identifier for `r_name`: `a_b` for `a.b`, unless `a_b` is in use."""
        if stem:
            self.generated.add(r_name)
        if r_name not in self.identifiers:
            name = to_identifier(stem or r_name)
            while name in self.identifiers.values() or (
                name != r_name and name in self.script_names
            ):
                name = to_identifier(f"{name}_") if name.strip("_") else f"{name}1"
            self.identifiers[r_name] = name
        return self.identifiers[r_name]

    def get_import(self, module: str, name: str = "") -> ast.Name:
        """Return the node for an import. All uses share it, so `finalize_imports` can rename it."""
        return self.imports.setdefault((module, name), ast.Name(name or _IMPORT_ALIASES[module]))

    def finalize_imports(self, code: Iterable[ast.AST]) -> None:
        """Drop unused imports, and rename any that a variable shadows, which R allows."""
        used = {node for tree in code for node in ast.walk(tree)}
        self.imports = {key: node for key, node in sorted(self.imports.items()) if node in used}
        for node in self.imports.values():
            while node.id in self.identifiers.values():
                node.id += "_"

    def load_imports(self) -> dict[str, Any]:
        """Return the objects that the import statements bind, by identifier."""
        return {
            node.id: getattr(import_module(module), name) if name else import_module(module)
            for (module, name), node in self.imports.items()
        }

    def format_imports(self, width: int) -> list[str]:
        """Format the imports in three groups: standard library, third party and formulastan."""
        members: dict[str, list[str]] = {}
        groups: dict[int, list[str]] = {0: [], 1: [], 2: []}
        for (module, name), node in self.imports.items():
            if not name:
                groups[1].append(f"import {module} as {node.id}")
            elif module != "builtins" or node.id != name:
                members.setdefault(module, []).append(name + f" as {node.id}" * (node.id != name))
        for module, names in members.items():
            line = f"from {module} import {', '.join(names)}"
            if len(line) > width:
                line = "\n".join(
                    [f"from {module} import (", *(f"    {entry}," for entry in names), ")"]
                )
            group = 0 if module in sys.stdlib_module_names else 2 if "formulastan" in module else 1
            groups[group].append(line)
        return [line for group in groups.values() if group for line in (*group, "")]
