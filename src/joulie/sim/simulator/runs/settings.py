"""The variables of workload runs. The model only chooses the defaults of the others."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec

from joulie.api import labels
from joulie.api.text import quoted
from joulie.api.units import Seconds
from joulie.config.settings import (
    comma_list,
    duration,
    integer,
    interval,
    number,
    one_of,
    optional,
    setting,
)
from joulie.kube.throttle import RateLimit
from joulie.sim.simulator.runs.options import (
    NAMESPACE_PATTERN,
    UNLIMITED,
    ClassMarking,
    Completion,
    Owner,
    RunOptions,
    check_cap,
    check_labels,
    check_run_id,
)
from joulie.sim.world.inputs.pods import Tolerations
from joulie.sim.world.profiles.rendering import CLUSTER_LABEL

_LEGACY_STALL_TIMEOUT_S = 120.0


def _cap(text: str) -> int:
    return check_cap(integer()(text))


def _stall_timeout(text: str) -> Seconds:
    return math.inf if text == str(UNLIMITED) else interval(text)


def _namespace(text: str) -> str:
    if not re.match(NAMESPACE_PATTERN, text):
        raise ValueError(f"{quoted(text)} is not a namespace; use lower case, digits and dashes")
    return text


def _labels(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in comma_list(text)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError(f"{quoted(text)} is not a list of labels; write it like pool=a,zone=b")
    return check_labels({key.strip(): value.strip() for key, _, value in pairs})


def _tolerations(text: str) -> Tolerations:
    try:
        tolerations: Tolerations = msgspec.json.decode(text, type=Tolerations)
    except (msgspec.DecodeError, RecursionError) as exc:
        raise ValueError(f"not a JSON list of tolerations: {exc}") from exc
    return tolerations


@dataclass(frozen=True)
class WorkloadSettings:
    """Which trace is run, and how its jobs are submitted, ended and recorded."""

    model: str | None = setting(
        "SIM_WORKLOAD_MODEL",
        "",
        optional(one_of("legacy", "v1")),
        "`v1` (Jobs, run files and the Run API) or `legacy` (pods). Unset: `v1` in emulate mode.",
        fatal=True,
    )
    trace: Path | None = setting(
        "SIM_WORKLOAD_TRACE_PATH", "", optional(Path), "A trace to run from the start."
    )
    speedup: float = setting(
        "SIM_WORKLOAD_SPEEDUP",
        "1",
        number(1e-6, 1e9),
        "Divides the trace's submit times and run times.",
        fatal=True,
    )
    base_speed: float = setting(
        "SIM_BASE_SPEED_PER_CORE",
        "1",
        number(1e-6, 1e9),
        "A JSONL trace's work units a second, for each core or GPU.",
    )
    tick: Seconds | None = setting(
        "SIM_WORKLOAD_TICK",
        "",
        optional(interval),
        "Time between a run's rounds of writes. Unset: `SIM_PHYSICS_TICK`.",
    )
    image: str = setting(
        "SIM_WORKLOAD_IMAGE", "pause", str, "The image that the pods name. It is never pulled."
    )
    owner: Owner | None = setting(
        "SIM_WORKLOAD_OWNER",
        "",
        optional(one_of(*get_args(Owner))),
        "What is created: `job` (v1) or `pod` (legacy).",
        fatal=True,
    )
    intent: ClassMarking | None = setting(
        "SIM_WORKLOAD_INTENT",
        "",
        optional(one_of(*get_args(ClassMarking))),
        "How a pod states its class: `annotation` (v1), `affinity`, `both` (legacy) or `none`.",
        fatal=True,
    )
    completion: Completion = setting(
        "SIM_WORKLOAD_COMPLETION",
        "kwok",
        one_of(*get_args(Completion)),
        "How a pod ends: `kwok`, by an annotation, or `delete`. A bare pod that may not be "
        "annotated is deleted.",
        fatal=True,
    )
    namespace: str = setting(
        "SIM_WORKLOAD_NAMESPACE", "", _namespace, "Replaces the trace's namespaces.", fatal=True
    )
    node_selector: dict[str, str] | None = setting(
        "SIM_WORKLOAD_NODE_SELECTOR",
        "",
        optional(_labels),
        f"`key=value,...` for every pod. Unset: `{CLUSTER_LABEL}=<spec>` for v1 in emulate "
        "mode, else `type=kwok`.",
        fatal=True,
    )
    tolerations: Tolerations | None = setting(
        "SIM_WORKLOAD_TOLERATIONS",
        "",
        optional(_tolerations),
        "A JSON list for every pod. Unset: the toleration of KWOK's taint.",
        fatal=True,
    )
    job_ttl: Seconds = setting(
        "SIM_WORKLOAD_JOB_TTL", "10m", duration, "How long a finished Job stays.", fatal=True
    )
    max_creates: int | None = setting(
        "SIM_WORKLOAD_MAX_CREATES_PER_TICK",
        "",
        optional(_cap),
        "Objects created in a round: 20 (legacy), or -1 for no limit (v1).",
        fatal=True,
    )
    max_deletes: int | None = setting(
        "SIM_WORKLOAD_MAX_DELETES_PER_TICK",
        "",
        optional(_cap),
        "Objects deleted in a round: 10 (legacy), or -1 for no limit (v1).",
        fatal=True,
    )
    qps: float | None = setting(
        "SIM_WORKLOAD_KUBE_QPS",
        "",
        optional(number(above=0)),
        "A run's writes a second: 100 (v1) or 30 (legacy).",
        fatal=True,
    )
    burst: int | None = setting(
        "SIM_WORKLOAD_KUBE_BURST",
        "",
        optional(integer(1)),
        "Those allowed in a burst: 200 (v1) or 50 (legacy).",
        fatal=True,
    )
    stall_report: Seconds = setting(
        "SIM_WORKLOAD_STALL_REPORT",
        "5m",
        interval,
        "Time without progress after which a job, or the run, counts as stalled.",
        fatal=True,
    )
    force_complete: Seconds | None = setting(
        "SIM_WORKLOAD_STALL_FORCE_COMPLETE",
        "",
        optional(_stall_timeout),
        "Time without progress after which a job is ended as failed: 120s (legacy), "
        "or -1 for never (v1).",
        fatal=True,
    )
    runs_dir: Path | None = setting(
        "SIM_RUNS_DIR",
        "",
        optional(Path),
        "Holds each run's files. Unset: none under legacy; under v1, `_runs` in `SIM_HWEMU_ROOT` "
        "in emulate mode, else in `SIM_DEBUG_PERSIST_DIR`.",
    )
    run_id: str | None = setting(
        "SIM_RUN_ID",
        "",
        optional(check_run_id),
        "Names the run of `SIM_WORKLOAD_TRACE_PATH`. Unset: `run-<UTC time>`.",
        fatal=True,
    )
    file_interval: Seconds = setting(
        "SIM_OTLP_FILE_INTERVAL", "10s", interval, "Time between a run's snapshots.", fatal=True
    )

    def is_v1(self, *, emulating: bool) -> bool:
        """Return whether the model is `v1`, which is the default in emulate mode."""
        return self.model == "v1" if self.model else emulating

    def rate_limit(self, *, v1: bool) -> RateLimit:
        """Return the limit on a run's writes to the API server."""
        return RateLimit(self.qps or (100 if v1 else 30), self.burst or (200 if v1 else 50))

    def options(self, *, v1: bool, cluster: str) -> RunOptions:
        """Return a run's options under a model. `cluster` names the emulated one, if any."""
        usual_nodes = (CLUSTER_LABEL, cluster) if v1 and cluster else labels.FAKE_NODE_LABEL
        fake_nodes = {"key": labels.FAKE_NODE, "value": "fake", "effect": "NoSchedule"}
        stall_timeout = self.force_complete or (math.inf if v1 else _LEGACY_STALL_TIMEOUT_S)
        return RunOptions(
            owner=self.owner or ("job" if v1 else "pod"),
            intent=self.intent or ("annotation" if v1 else "both"),
            completion=self.completion,
            namespace=self.namespace,
            image=self.image,
            node_selector=self.node_selector or dict([usual_nodes]),
            tolerations=(dict(fake_nodes),) if self.tolerations is None else self.tolerations,
            job_ttl_seconds=self.job_ttl,
            max_creates_per_tick=self.max_creates or (UNLIMITED if v1 else 20),
            max_deletes_per_tick=self.max_deletes or (UNLIMITED if v1 else 10),
            stall_report_seconds=self.stall_report,
            force_complete_seconds=stall_timeout if stall_timeout < math.inf else None,
            base_speed_per_core=self.base_speed,
            speedup=self.speedup,
        )
