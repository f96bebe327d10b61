"""How one run is carried out, and what a request may change about that."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, field

from joulie.api.errors import InputError
from joulie.api.selectors import is_label_key, is_label_value
from joulie.api.text import quoted
from joulie.api.units import Seconds
from joulie.config.settings import duration, interval
from joulie.sim.world.inputs.documents import Strict
from joulie.sim.world.inputs.pods import Tolerations

Owner: TypeAlias = Literal["job", "pod"]
ClassMarking: TypeAlias = Literal["annotation", "affinity", "both", "none"]
Completion: TypeAlias = Literal["kwok", "delete"]

NAMESPACE_PATTERN = r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?\Z"
UNLIMITED = -1
_LONGEST_ID_BYTES = 128


class RunOptions(msgspec.Struct, rename="camel", frozen=True):
    """How a run submits and ends its jobs. They are stored in `run.json`."""

    owner: Owner
    intent: ClassMarking
    completion: Completion
    namespace: str  # empty: each job's own
    image: str
    node_selector: dict[str, str]
    tolerations: Tolerations
    job_ttl_seconds: Seconds
    max_creates_per_tick: int
    max_deletes_per_tick: int
    stall_report_seconds: Seconds
    force_complete_seconds: Seconds | None
    base_speed_per_core: float
    speedup: float
    min_duration_seconds: Seconds = 0.0


class RunOverrides(Strict, frozen=True):
    """The options that a request may change. `None` keeps the simulator's own setting."""

    owner: Owner | None = None
    """Replaces `SIM_WORKLOAD_OWNER`."""
    intent: ClassMarking | None = None
    """Replaces `SIM_WORKLOAD_INTENT`."""
    completion: Completion | None = None
    """Replaces `SIM_WORKLOAD_COMPLETION`."""
    namespace: Annotated[str, Meta(pattern=NAMESPACE_PATTERN)] | None = None
    """Replaces `SIM_WORKLOAD_NAMESPACE`."""
    node_selector: dict[str, str] | None = None
    """Replaces `SIM_WORKLOAD_NODE_SELECTOR`. An empty mapping clears it."""
    tolerations: Tolerations | None = None
    """Replaces `SIM_WORKLOAD_TOLERATIONS`. An empty list clears it."""
    job_ttl: str | None = field(default=None, name="jobTTL")
    """Replaces `SIM_WORKLOAD_JOB_TTL`."""
    max_creates_per_tick: int | None = None
    """Replaces `SIM_WORKLOAD_MAX_CREATES_PER_TICK`."""
    stall_report: str | None = None
    """Replaces `SIM_WORKLOAD_STALL_REPORT`."""
    min_duration: str | None = None
    """Keeps the meters running for at least this long."""
    base_speed_per_core: Annotated[float, Meta(ge=1e-6, le=1e9)] | None = None
    """Replaces `SIM_BASE_SPEED_PER_CORE`."""

    def changes(self, where: str) -> dict[str, Any]:
        """Return the values to replace, by field of `RunOptions`. Errors begin with `where`."""
        changes = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        for name, key, parse, target in (
            ("job_ttl", "jobTTL", duration, "job_ttl_seconds"),
            ("stall_report", "stallReport", interval, "stall_report_seconds"),
            ("min_duration", "minDuration", duration, "min_duration_seconds"),
            ("max_creates_per_tick", "maxCreatesPerTick", check_cap, "max_creates_per_tick"),
            ("node_selector", "nodeSelector", check_labels, "node_selector"),
        ):
            if name in changes:
                try:
                    changes[target] = parse(changes.pop(name))
                except ValueError as exc:
                    raise InputError(f"{where}{key}: {exc}") from exc
        return changes


def check_cap(count: int) -> int:
    """Return a limit on writes in a round if it is valid, or raise `ValueError`."""
    if count < 1 and count != UNLIMITED:
        raise ValueError(f"{count} must be above 0, or {UNLIMITED} for no limit")
    return count


def check_labels(labels: dict[str, str]) -> dict[str, str]:
    """Return the labels if Kubernetes would accept them, or raise `ValueError`."""
    for key, value in labels.items():
        if not (is_label_key(key) and is_label_value(value)):
            raise ValueError(f"{quoted(f'{key}={value}')} is not a label; write it like pool=a")
    return labels


def check_run_id(text: str) -> str:
    """Return the id if it can name a run's directory, or raise `ValueError`."""
    usable = text.isprintable() and 0 < len(text.encode()) <= _LONGEST_ID_BYTES
    if not usable or "/" in text or text.startswith("."):
        raise ValueError(
            f"{quoted(text)} cannot name a run; use up to {_LONGEST_ID_BYTES} bytes, "
            "without a slash or a leading dot"
        )
    return text
