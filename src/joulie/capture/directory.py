"""Writes a capture's files. It replaces only those that an earlier capture left unchanged."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml

from joulie.api.core import Affinity, Model, NodeAffinity, NodeSelector, NodeSelectorTerm
from joulie.api.errors import InputError, JoulieError
from joulie.api.times import format_time
from joulie.capture.snapshot import Capture, CapturedJob
from joulie.config.files import sha256_of
from joulie.config.services import service_lines

SCENARIO, NODES, SERVICES, JOBS = "scenario.yaml", "nodes.json", "services.jsonl", "jobs.jsonl"
MANIFEST = "capture.json"

_NO_CPU_WORK = 1e-9  # in a trace, 0 means a default amount


class _StoredNote(Model, frozen=True):
    """Something that the capture could not learn."""

    kind: str
    """A stable name for programs."""
    text: str
    """The note in words."""


class _Manifest(Model, frozen=True):
    """The content of `capture.json`."""

    capture_version: Literal[1]
    """The version of this format."""
    taken_at: str
    """The time of the capture, by the API server's clock."""
    history: bool
    """Whether it has history from Prometheus."""
    anonymised: bool
    """Whether names were replaced."""
    notes: list[_StoredNote]
    sha256: dict[str, str]
    """The digest of each file, to tell the capture's own from one that was edited since."""


def check(out: Path) -> None:
    """Raise `InputError` unless a capture can be written there without loss to anybody."""
    try:
        nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"--out: {nearest} is no directory that can be written; name another")
        ours = _digests(out / MANIFEST)
        for path in (out / name for name in (SCENARIO, NODES, SERVICES, JOBS, MANIFEST)):
            if os.path.lexists(path) and (
                path.is_symlink() or ours.get(path.name) != sha256_of(path)
            ):
                raise InputError(
                    f"--out: {path} is not as a capture left it, and will not be overwritten; "
                    "move it away, or name another directory"
                )
    except (OSError, ValueError) as exc:
        raise InputError(f"--out: {exc}; name another directory") from exc


def write(out: Path, capture: Capture) -> Path:
    """Write the files, and return the scenario's path. It appears last, so it is never partial.

    A capture is `scenario.yaml`, which names `nodes.json` (a List of Nodes), `services.jsonl` and,
    if there are jobs, the trace `jobs.jsonl`. `capture.json` describes it. A second capture
    replaces these files, unless one of them has been edited.
    """
    contents = {
        NODES: _node_lines(capture),
        SERVICES: service_lines(capture.services),
        **({JOBS: map(_job_line, capture.jobs)} if capture.jobs else {}),
        SCENARIO: [_scenario(capture)],
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".capture-", dir=out) as scratch:
            draft = Path(scratch)
            digests = {name: _save(draft / name, lines) for name, lines in contents.items()}
            _save(draft / MANIFEST, [_manifest(capture, digests)])
            check(out)
            for name in (SCENARIO, NODES, SERVICES, JOBS):
                (out / name).unlink(missing_ok=True)
            for name in (MANIFEST, *contents):
                (draft / name).replace(out / name)
    except OSError as exc:
        raise JoulieError(f"{out}: {exc.strerror}; free some space, or name another --out") from exc
    return out / SCENARIO


def _digests(manifest: Path) -> dict[str, str]:
    try:
        stated = msgspec.json.decode(manifest.read_bytes(), type=_Manifest).sha256
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return {}
    return stated | {MANIFEST: sha256_of(manifest)}


def _save(path: Path, pieces: Iterable[bytes]) -> str:
    with path.open("wb") as file:
        file.writelines(pieces)
    return sha256_of(path)


def _manifest(capture: Capture, digests: dict[str, str]) -> bytes:
    notes = [_StoredNote(note.kind, str(note)) for note in capture.notes]
    taken_at = format_time(capture.taken_at)
    manifest = _Manifest(1, taken_at, capture.has_history, capture.anonymised, notes, digests)
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def _scenario(capture: Capture) -> bytes:
    minutes = capture.duration_s // 60
    document = {
        "schemaVersion": 1,
        "name": "capture",
        "description": f"A cluster captured at {format_time(capture.taken_at)}, "
        f"{'with' if capture.has_history else 'without'} history. "
        f"{MANIFEST} says what could not be learnt.",
        "duration": f"{minutes}m" if minutes % 60 else f"{minutes // 60}h",
        "cluster": {"inventory": NODES},
        "workload": {"services": SERVICES} | ({"trace": JOBS} if capture.jobs else {}),
    }
    return yaml.safe_dump(document, sort_keys=False).encode()


def _node_lines(capture: Capture) -> Iterator[bytes]:
    yield b'{"apiVersion":"v1","kind":"List","items":['
    for index, node in enumerate(capture.nodes):
        item = {"apiVersion": "v1", "kind": "Node", **msgspec.to_builtins(node)}
        yield (b",\n" if index else b"\n") + msgspec.json.encode(item)
    yield b"\n]}\n"


def _job_line(job: CapturedJob) -> bytes:
    """Encode a job as a line of a trace, whose work is a request multiplied by seconds."""
    template, asked = job.template, job.requests
    cores, gpus = round(asked.cores, 3) or 1.0, math.ceil(round(asked.cards, 3))
    requests = {"cpu": cores, "memory": str(round(asked.memory_bytes))}
    work = {"cpuUnits": round(job.duration_s * cores, 6)}
    if gpus:
        requests[f"{template.gpu_vendor or 'nvidia'}.com/gpu"] = gpus
        work = {"cpuUnits": _NO_CPU_WORK, "gpuUnits": job.duration_s * gpus}
    terms = tuple(map(NodeSelectorTerm, template.node_affinity))
    pod = _stated(
        requests=requests,
        nodeName=job.node,
        nodeSelector=template.node_selector,
        affinity=terms and Affinity(NodeAffinity(NodeSelector(terms))),
        tolerations=template.tolerations,
    )
    line = _stated(
        type="job",
        schemaVersion="v3",
        jobId=job.name,
        namespace=job.namespace,
        submitTimeOffsetSec=job.submit_s,
        intentClass=template.workload_class,
        workloadId=job.gang,
        gang=bool(job.gang) or None,
        podTemplate=pod,
        work=work,
        workloadProfile=_stated(
            cpuUtilization=job.cpu_utilization, gpuUtilization=job.gpu_utilization
        ),
        drawProfile=True,
    )
    return msgspec.json.encode(line) + b"\n"


def _stated(**fields: object) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "", (), {})}
