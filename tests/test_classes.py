"""Rules for the source's classes that ruff cannot check."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
ONE_PER_SERVICE = {"Settings", "Metrics"}


@pytest.fixture(scope="module")
def classes():
    """The place, name and docstring of every class, private and nested ones too."""
    found = [
        (f"{path.relative_to(SOURCE)}:{node.lineno}", node.name, ast.get_docstring(node))
        for path in sorted(SOURCE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    assert found
    return found


def test_every_class_has_a_docstring(classes):
    assert [f"{place} {name}" for place, name, docstring in classes if not docstring] == []


def test_no_public_class_name_is_defined_twice(classes):
    places = defaultdict(list)
    for place, name, _ in classes:
        if not name.startswith("_") and name not in ONE_PER_SERVICE:
            places[name].append(place)
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
