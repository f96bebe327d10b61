"""kube-scheduler's extender protocol: its requests, within stated limits, and our answers.

A tiny JSON value takes far more memory than the bytes that spell it. So every list and object that
is kept is counted before or while it is decoded, and the rest is skipped without being built.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from joulie.api.errors import InputError
from joulie.api.pod_details import DEFAULT_SCHEDULER, DetailedPod
from joulie.control.pods import PodInfo

MAX_BODY_BYTES = 64 * 2**20
MAX_POD_BYTES = 3 * 2**20  # the API server accepts no larger object
MAX_POD_OBJECTS = 100_000
MAX_VALUES = 4_000_000
MAX_NODES = 50_000
MAX_VICTIMS = 100_000
MAX_KEYS = 64  # of the request, and of its Nodes

_LONGEST_KEY = 64
_LONGEST_NAME_BYTES = 260  # a node's name has at most 253 characters
_TOO_MANY_NODES = f"the request has more than {MAX_NODES:,} nodes; send fewer"
_NO_TEXT = Raw(b'""')

_TEXT = msgspec.json.Decoder(str)
_NAMES = msgspec.json.Decoder(list[str] | None)
_ITEMS = msgspec.json.Decoder(list[Raw] | None)
_POD = msgspec.json.Decoder(DetailedPod | None)


class TooLarge(InputError):
    """The request is past one of the limits above."""


@dataclass(frozen=True, slots=True)
class NodeObjects:
    """The Node objects of a request, undecoded so that they go back exactly as they came."""

    items: list[Raw]
    labelled_eco: list[bool]


class _MetaPod(msgspec.Struct, rename="upper", gc=False):
    """A pod that is named by its UID alone."""

    uid: str


class MetaVictims(msgspec.Struct, gc=False):
    """The pods that kube-scheduler would preempt on one node."""

    pods: list[_MetaPod] = msgspec.field(name="Pods")
    violations: int = msgspec.field(name="NumPDBViolations")


@dataclass(frozen=True, slots=True)
class ExtenderArgs:
    """One call from kube-scheduler: a pod, and the nodes that it could go to."""

    pod: PodInfo
    names: list[str]
    whole: NodeObjects | None = None  # None: asked with names alone
    victims: Sequence[MetaVictims] = ()  # of a preemption, for each of the names


class _HostScore(msgspec.Struct, gc=False):
    """One entry of the answer to `/prioritize`."""

    host: str
    score: int


class ArgsParser:
    """Reads the body of a call, in either of the forms that kube-scheduler sends."""

    def __init__(self, profile_label: str) -> None:
        self._profile_label = profile_label
        self._nodes_read, self._victims_read = count(1), count(1)
        # Of a Node's many labels, keep only the one that matters.
        labels = msgspec.defstruct(
            "Labels", [("profile", Raw, _NO_TEXT)], rename={"profile": profile_label}
        )
        metadata = msgspec.defstruct("Metadata", [("name", Raw), ("labels", labels | None, None)])
        node: Any = msgspec.defstruct(
            "Node",
            [("metadata", metadata)],
            namespace={"__post_init__": lambda _: self._count_node()},
        )
        self._nodes = msgspec.json.Decoder(list[node] | None)
        # A victim is a whole Pod, or only its UID.
        identity = msgspec.defstruct("Identity", [("uid", Raw, _NO_TEXT)])
        victim: Any = msgspec.defstruct(
            "Victim",
            [("UID", Raw, _NO_TEXT), ("metadata", identity | None, None)],
            namespace={"__post_init__": lambda _: self._count_victim()},
        )
        victims: Any = msgspec.defstruct(
            "Victims", [("Pods", list[victim] | None), ("NumPDBViolations", int, 0)]
        )
        self._victims = msgspec.json.Decoder(dict[_Key, victims] | None, dec_hook=self._node_key)

    def parse(self, body: bytes | bytearray) -> ExtenderArgs:
        """Read a call of `/filter` or `/prioritize`. Raises `InputError`, or its `TooLarge`."""
        fields = _request_fields(body)
        pod = self._pod(fields.get("pod", b"null"))
        names = _names(fields.get("nodenames", b"null"))
        items = _fields(fields.get("nodes", b"null"), "Nodes").get("items")
        if items is None and names is None:
            raise InputError("the request names no nodes; give NodeNames or Nodes.items")
        self._nodes_read = count(1)
        nodes = _decode(self._nodes, items or b"null", "Nodes.items") or []
        if names is not None and not nodes:
            return ExtenderArgs(pod, names)
        heads = [node.metadata for node in nodes]
        eco = [
            head.labels is not None and _short_text(head.labels.profile) == "eco" for head in heads
        ]
        whole = NodeObjects(_decode(_ITEMS, items or b"null", "Nodes.items") or [], eco)
        return ExtenderArgs(pod, [_short_text(head.name) for head in heads], whole)

    def parse_preemption(self, body: bytes | bytearray) -> ExtenderArgs:
        """Read a call of `/preempt`. Raises as `parse` does."""
        fields = _request_fields(body)
        pod = self._pod(fields.get("pod", b"null"))
        self._nodes_read, self._victims_read = count(1), count(1)
        forms = [
            _decode(self._victims, fields.get(key.lower(), b"null"), key)
            for key in ("NodeNameToMetaVictims", "NodeNameToVictims")
        ]
        if forms == [None, None]:
            raise InputError(
                "the request names no victims; give NodeNameToMetaVictims or NodeNameToVictims"
            )
        by_node = forms[0] or forms[1] or {}
        victims = [
            MetaVictims([_meta_pod(each) for each in own.Pods or ()], own.NumPDBViolations)
            for own in by_node.values()
        ]
        return ExtenderArgs(pod, [key.text for key in by_node], victims=victims)

    def _node_key(self, _: type, name: str) -> "_Key":
        self._count_node()
        if len(name) > _LONGEST_NAME_BYTES:
            raise TooLarge("the name of a node is too long; send kube-scheduler's JSON")
        return _Key(name)

    def _count_victim(self) -> None:
        if next(self._victims_read) > MAX_VICTIMS:
            raise TooLarge(f"the request has more than {MAX_VICTIMS:,} victims; send fewer")

    def _count_node(self) -> None:
        if next(self._nodes_read) > MAX_NODES:
            raise TooLarge(_TOO_MANY_NODES)

    def _pod(self, raw: bytes | Raw) -> PodInfo:
        if len(raw) > MAX_POD_BYTES:
            raise TooLarge(f"the Pod is larger than {MAX_POD_BYTES >> 20} MiB; make it smaller")
        if len(raw) > MAX_POD_OBJECTS and bytes(raw).count(b"{") > MAX_POD_OBJECTS:
            raise TooLarge(f"the Pod has more than {MAX_POD_OBJECTS:,} objects; make it smaller")
        pod = _decode(_POD, raw, "Pod")
        if pod is None:
            raise InputError("the request has no Pod; give the pod to be scheduled")
        if pod.spec.scheduler_name != DEFAULT_SCHEDULER:  # its scheduler exists, since it is asking
            pod = replace(pod, spec=replace(pod.spec, scheduler_name=DEFAULT_SCHEDULER))
        try:
            return PodInfo.of(pod, self._profile_label)
        except ValueError as exc:
            raise InputError(f"Pod: {exc}") from exc


def filter_answer(args: ExtenderArgs, refusals: dict[str, str]) -> bytes:
    """The body that answers `/filter`, in the form asked. A node passes only by being listed."""
    passes = [name not in refusals for name in args.names]
    passed: dict[str, object]
    if args.whole:
        passed = {"nodes": {"items": list(compress(args.whole.items, passes))}}
    else:
        passed = {"nodenames": list(compress(args.names, passes))}
    failed = Raw(msgspec.json.encode(refusals))
    # Unresolvable: evicting pods would not change a node's profile, so preemption skips it.
    failures = {"failedNodes": failed, "failedAndUnresolvableNodes": failed, "error": ""}
    return msgspec.json.encode(passed | failures)


def priority_answer(args: ExtenderArgs, priorities: list[int]) -> bytes:
    """The body that answers `/prioritize`."""
    return msgspec.json.encode(list(map(_HostScore, args.names, priorities)))


def preemption_answer(args: ExtenderArgs, allowed: Iterable[bool]) -> bytes:
    """The body that answers `/preempt`: the nodes that stay candidates, with the same victims."""
    kept = compress(zip(args.names, args.victims, strict=True), allowed)
    return msgspec.json.encode({"NodeNameToMetaVictims": dict(kept)})


class _Key:
    """A key of a JSON object. It is a type of our own, so that msgspec lets us see each one."""

    def __init__(self, text: str) -> None:
        self.text = text


def _request_fields(body: bytes | bytearray) -> dict[str, Raw]:
    if len(body) > MAX_VALUES and body.count(b",") > MAX_VALUES:
        raise TooLarge(f"the request has more than {MAX_VALUES:,} values; send node names")
    return _fields(body, "the request")


def _fields(raw: bytes | bytearray | Raw, what: str) -> dict[str, Raw]:
    """Split a JSON object by its keys in lower case, since Go's clients write them in any case."""
    keys_read = count(1)

    def read_key(_: type, text: str) -> _Key:
        if next(keys_read) > MAX_KEYS:
            raise TooLarge(f"{what} has more than {MAX_KEYS} keys; send kube-scheduler's JSON")
        return _Key(text[:_LONGEST_KEY].lower())

    decoder = msgspec.json.Decoder(dict[_Key, Raw] | None, dec_hook=read_key)
    return {key.text: value for key, value in (_decode(decoder, raw, what) or {}).items()}


def _names(raw: bytes | Raw) -> list[str] | None:
    """Read `NodeNames`. No name has a comma, so the commas give their number beforehand."""
    if len(raw) > MAX_NODES * _LONGEST_NAME_BYTES:
        raise TooLarge(_TOO_MANY_NODES)
    if len(raw) > MAX_NODES and bytes(raw).count(b",") >= MAX_NODES:
        raise TooLarge(_TOO_MANY_NODES)
    names: list[str] | None = _decode(_NAMES, raw, "NodeNames")
    return names


def _meta_pod(victim: Any) -> _MetaPod:
    uid = _short_text(victim.metadata.uid if victim.metadata else victim.UID, "a victim's UID")
    if not uid:
        raise InputError("a victim has no UID; send kube-scheduler's JSON")
    return _MetaPod(uid)


def _short_text(raw: Raw, what: str = "Nodes.items") -> str:
    """Read a name, a UID or the value of a label."""
    if len(raw) > _LONGEST_NAME_BYTES:
        raise TooLarge(f"{what}: a name or label is too long; send kube-scheduler's JSON")
    text: str = _decode(_TEXT, raw, what)
    return text


def _decode(decoder: msgspec.json.Decoder[Any], raw: bytes | bytearray | Raw, what: str) -> Any:
    try:
        return decoder.decode(raw)
    except RecursionError as exc:
        raise InputError(f"{what} is nested too deeply; send kube-scheduler's JSON") from exc
    except (msgspec.DecodeError, UnicodeDecodeError) as exc:
        raise InputError(f"{what}: {exc}; send kube-scheduler's JSON") from exc
