"""kube-scheduler's extender protocol: its requests, within stated limits, and our answers."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import msgspec
from msgspec import Raw

from joulie.api.errors import InputError
from joulie.api.pod_details import DetailedPod
from joulie.control.pods import PodInfo

MAX_BODY_BYTES = 64 * 2**20
MAX_POD_BYTES = 3 * 2**20  # the API server accepts no larger object
MAX_VALUES = 4_000_000
MAX_NODES = 50_000

_FIELDS = msgspec.json.Decoder(dict[str, Raw] | None)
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


@dataclass(frozen=True, slots=True)
class ExtenderArgs:
    """One call from kube-scheduler: a pod, and the nodes that it could go to."""

    pod: PodInfo
    names: list[str]
    whole: NodeObjects | None  # None: asked with names alone


class _HostScore(msgspec.Struct, gc=False):
    """One entry of the answer to `/prioritize`."""

    host: str
    score: int


class ArgsParser:
    """Reads the body of a call, in either of the forms that kube-scheduler sends."""

    def __init__(self, profile_label: str) -> None:
        self._profile_label = profile_label
        # Of a Node's many labels, decode only the one that matters.
        labels = msgspec.defstruct(
            "Labels", [("profile", str, "")], rename={"profile": profile_label}
        )
        metadata = msgspec.defstruct("Metadata", [("name", str), ("labels", labels | None, None)])
        self._node = msgspec.json.Decoder(msgspec.defstruct("Node", [("metadata", metadata)]))

    def parse(self, body: bytes) -> ExtenderArgs:
        """Read one call. Raises `InputError`, which is `TooLarge` past a limit."""
        # Tiny values take far more memory than the bytes that spell them.
        if len(body) > MAX_VALUES and body.count(b",") > MAX_VALUES:
            raise TooLarge(f"the request has more than {MAX_VALUES:,} values; send node names")
        fields = _fields(body, "the request")
        pod = self._pod(fields.get("pod", b"null"))
        names = _decode(_NAMES, fields.get("nodenames", b"null"), "NodeNames")
        items = _fields(fields.get("nodes", b"null"), "Nodes").get("items")
        if items is None and names is None:
            raise InputError("the request names no nodes; give NodeNames or Nodes.items")
        nodes = _decode(_ITEMS, items or b"null", "Nodes.items") or []
        if max(len(nodes), len(names or ())) > MAX_NODES:
            raise TooLarge(f"the request has more than {MAX_NODES:,} nodes; send fewer")
        if names is not None and not nodes:
            return ExtenderArgs(pod, names, None)
        heads = [_decode(self._node, node, "Nodes.items").metadata for node in nodes]
        eco = [head.labels is not None and head.labels.profile == "eco" for head in heads]
        names = [head.name for head in heads]
        return ExtenderArgs(pod, names, NodeObjects(nodes, eco))

    def _pod(self, raw: bytes | Raw) -> PodInfo:
        if len(raw) > MAX_POD_BYTES:
            raise TooLarge(f"the Pod is larger than {MAX_POD_BYTES >> 20} MiB; make it smaller")
        pod = _decode(_POD, raw, "Pod")
        if pod is None:
            raise InputError("the request has no Pod; give the pod to be scheduled")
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


def _fields(raw: bytes | Raw, what: str) -> dict[str, Raw]:
    """Split a JSON object by its keys in lower case, since Go's clients write them in any case."""
    return {key.lower(): value for key, value in (_decode(_FIELDS, raw, what) or {}).items()}


def _decode(decoder: msgspec.json.Decoder[Any], raw: bytes | Raw, what: str) -> Any:
    try:
        return decoder.decode(raw)
    except RecursionError as exc:
        raise InputError(f"{what} is nested too deeply; send kube-scheduler's JSON") from exc
    except (msgspec.DecodeError, UnicodeDecodeError) as exc:
        raise InputError(f"{what}: {exc}; send kube-scheduler's JSON") from exc
