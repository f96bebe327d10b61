"""Rules for the source's classes that ruff cannot check."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
ONE_PER_SERVICE = {"Settings", "Metrics"}


@pytest.fixture(scope="module")
def classes():
    """Every class definition, private and nested ones too, by its file and line."""
    found = {
        f"{path.relative_to(SOURCE)}:{node.lineno}": node
        for path in sorted(SOURCE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    }
    assert found
    return found


def test_every_class_has_a_docstring(classes):
    bare = [
        f"{place} {node.name}" for place, node in classes.items() if not ast.get_docstring(node)
    ]
    assert bare == []


def test_no_public_class_name_is_defined_twice(classes):
    places = defaultdict(list)
    for place, node in classes.items():
        if not node.name.startswith("_") and node.name not in ONE_PER_SERVICE:
            places[node.name].append(place)
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
