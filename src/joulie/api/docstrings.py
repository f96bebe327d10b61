"""Reads the docstrings of fields and constants, which Python keeps only in the source."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import pairwise


def attribute_docstrings(
    scope: ast.Module | ast.ClassDef,
) -> Iterator[tuple[ast.Assign | ast.AnnAssign, str]]:
    """Yield each assignment that a string follows, and that string without its indent."""
    for pair in pairwise(scope.body):
        match pair:
            case (ast.Assign() | ast.AnnAssign() as assignment, ast.Expr(ast.Constant(str(text)))):
                yield assignment, inspect.cleandoc(text)


def field_docstrings(cls: type) -> dict[str, str]:
    """The docstring of each field that has one, on one line. Inherited fields are included."""
    return {
        ast.unparse(assignment.target): " ".join(text.split())
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("joulie.")
        for assignment, text in attribute_docstrings(_classes(base.__module__)[base.__name__])
        if isinstance(assignment, ast.AnnAssign)
    }


@cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    body = ast.parse(inspect.getsource(import_module(module))).body
    return {node.name: node for node in body if isinstance(node, ast.ClassDef)}
