"""Merge patches that carry only what changed."""

from typing import Any

import msgspec


def merge_patch(old: object, new: object) -> dict[str, Any]:
    """The patch that turns one model or mapping into another; empty if they are equal.

    Fields that `old` does not hold are untouched, so another writer's keys survive.
    """
    return _difference(msgspec.to_builtins(old) or {}, msgspec.to_builtins(new) or {})


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if changed := _difference(before, value):
                patch[key] = changed
        elif value != before:
            patch[key] = value
    return patch


def status_patch(uid: str, status: object) -> list[dict[str, Any]]:
    """A JSON patch that replaces an object's status, and fails on another object of its name."""
    return [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "add", "path": "/status", "value": status},
    ]
