"""The stored objects: plain values with versions, changed only where a write's conditions hold."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from joulie.kube.errors import Conflict, KubeError, NotFound


class Revision(NamedTuple):
    """One version of an object. It is never changed, so revisions share their parts."""

    version: int
    at: float
    key: str
    value: dict
    deleted: bool


def key_of(name, namespace=""):
    return f"{namespace}/{name}" if namespace else name


def merged(old, patch):
    """A value after a merge patch."""
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key), value)
    return new


def value_at(value, path):
    for part in path:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _with(value, path, new):
    return value | {path[0]: _with(value[path[0]], path[1:], new)} if path else new


def _after_operations(value, operations):
    for each in operations:
        *parents, last = path = each["path"].split("/")[1:]
        if each["op"] != "test":
            value = _with(value, parents, value_at(value, parents) | {last: each["value"]})
        elif value_at(value, path) != each["value"]:
            raise KubeError(f"the test of {each['path']} failed")
    return value


class Store:
    def __init__(self, world):
        self.version = 0
        self.objects = defaultdict(dict)  # by kind and key
        self.history = defaultdict(list)  # by kind
        self.listeners = defaultdict(list)  # by kind; each is given every new revision
        self._world = world

    def get(self, kind, key):
        if key not in self.objects[kind]:
            raise NotFound(f"{kind} {key} not found")
        return self.objects[kind][key]

    def as_of(self, kind, moment):
        """The objects of a kind as they were."""
        latest = {each.key: each for each in self.history[kind] if each.at <= moment}
        return {key: each.value for key, each in latest.items() if not each.deleted}

    def create(self, kind, value):
        value = msgspec.to_builtins(value)
        metadata = value["metadata"]
        key = key_of(metadata["name"], metadata.get("namespace", ""))
        if key in self.objects[kind]:
            raise Conflict(f"{kind} {key} exists")
        born = {"uid": f"uid-{self.version + 1}", "creationTimestamp": self._world.stamp}
        return self._commit(kind, key, merged(value, {"metadata": born | {"generation": 1}}))

    def patch(self, kind, key, patch, subresource=""):
        """Apply a merge patch, or a list of operations."""
        old, patch = self.get(kind, key), msgspec.json.decode(msgspec.json.encode(patch))
        new = _after_operations(old, patch) if isinstance(patch, list) else merged(old, patch)
        for condition in ("uid", "resourceVersion"):
            if new["metadata"][condition] != old["metadata"][condition]:
                raise Conflict(f"{kind} {key} has another {condition}")
        if new == old:
            return old
        if subresource:
            written = {"subresource": subresource, "time": self._world.stamp}
            new = merged(new, {"metadata": {"managedFields": [written]}})
        elif new.get("spec") != old.get("spec"):
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        return self._commit(kind, key, new)

    def check_uid(self, kind, key, options):
        uid = value_at(options, ("preconditions", "uid"))
        if self.get(kind, key)["metadata"]["uid"] != uid and uid:
            raise Conflict(f"{kind} {key} has another uid")

    def delete(self, kind, key, options=None):
        self.check_uid(kind, key, options)
        return self._commit(kind, key, self.get(kind, key), deleted=True)

    def _commit(self, kind, key, value, *, deleted=False):
        self.version += 1
        self._world.changes += 1
        value = merged(value, {"metadata": {"resourceVersion": str(self.version)}})
        self.objects[kind][key] = value
        if deleted:
            del self.objects[kind][key]
        self.history[kind].append(
            new := Revision(self.version, self._world.now, key, value, deleted)
        )
        for listener in self.listeners[kind]:
            listener(new)
        return value
