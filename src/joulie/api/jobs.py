"""A batch Job: the one definition of held, suspendable and suspended by Joulie, and its patches."""

import re
from typing import Any, TypeAlias

from msgspec import field
from msgspec.structs import replace

from joulie.api.core import Model, Object, PodCondition
from joulie.api.labels import (
    EXEMPT_FROM,
    EXPECTED_DURATION,
    START_WITHIN,
    STARTED_AT,
    SUSPENDABLE,
    SUSPENDED_FOR,
)
from joulie.api.pod_details import DetailedPod, OwnedMeta
from joulie.api.text import quoted
from joulie.api.times import format_time, parse_time
from joulie.api.units import DAY, HOUR, Seconds

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_GATES = "kueue.x-k8s.io/admission-gated-by"
GATE = "joulie.io/deferral"
"""Job annotation: This is not a key, but the value to put in `kueue.x-k8s.io/admission-gated-by` to
let Joulie hold a Job that Kueue manages.
"""
LONGEST_WAIT: Seconds = 168 * HOUR

JobPatch: TypeAlias = dict[str, Any]

_JOB_CONTROLLER = "kubernetes.io/job-controller"
_MARKS = (SUSPENDED_FOR, EXEMPT_FROM)
_LONGEST_VALUE = 253  # of our annotations, as for the name of a DemandResponse
_FIRST_SYNC: Seconds = 5.0  # within which the Job controller notes that a new Job is suspended
_UNITS = {
    word: seconds
    for words, seconds in (
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
    )
    for word in words.split()
}
_TERM = re.compile(rf"([0-9]{{1,7}}(?:\.[0-9]{{1,6}})?) ?({'|'.join(_UNITS)})(?![a-z]) ?")
_TERMS = re.compile(rf"0|(?:{_TERM.pattern}){{1,4}}")


def parse_job_duration(text: str) -> Seconds:
    """Parse what a Job's author writes, like `12h`, `1d` or `90 min`, or raise `ValueError`."""
    words = text.strip().lower()
    if _TERMS.fullmatch(words):
        seconds = sum((float(number) * _UNITS[unit] for number, unit in _TERM.findall(words)), 0.0)
        if seconds <= LONGEST_WAIT:
            return seconds
    raise ValueError(f"{quoted(text)} is not a duration of at most 168h; write it like 12h or 90m")


class BatchJobSpec(Model, frozen=True):
    """How many pods a Job runs, of what, and whether it is suspended."""

    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    managed_by: str = ""
    template: DetailedPod = field(default_factory=DetailedPod)


class BatchJobStatus(Model, frozen=True):
    """What tells whether a Job has run, and whether it is over."""

    start_time: str | None = None
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[PodCondition, ...] = ()


class BatchJob(Object, frozen=True):
    """A Job. Each of its merge patches fails if the Job has changed since it was read."""

    metadata: OwnedMeta = field(default_factory=OwnedMeta)
    spec: BatchJobSpec = field(default_factory=BatchJobSpec)
    status: BatchJobStatus = field(default_factory=BatchJobStatus)

    @property
    def created_at(self) -> float:
        """When it was created."""
        return parse_time(self.metadata.creation_timestamp) or 0.0

    @property
    def is_finished(self) -> bool:
        """Whether it has ended, is about to, or is being deleted."""
        ends = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
        ended = any(c.type in ends and c.status == "True" for c in self.status.conditions)
        return ended or bool(self.metadata.deletion_timestamp)

    @property
    def pods(self) -> int:
        """How many of its pods would run at once from now on."""
        spec = self.spec
        if spec.completions is None:
            return spec.parallelism
        return max(0, min(spec.parallelism, spec.completions - self.status.succeeded))

    @property
    def is_gated(self) -> bool:
        """Whether Kueue waits for Joulie's word before it admits the Job."""
        return GATE in self._gates

    @property
    def suspend_owner(self) -> str:
        """Who else sets its `spec.suspend`, which Joulie then never touches; empty if nobody."""
        meta = self.metadata
        if KUEUE_QUEUE in meta.labels or KUEUE_GATES in meta.annotations:
            return "Kueue"
        if any(owner.kind == "JobSet" for owner in meta.owner_references):
            return "its JobSet"
        return "" if self.spec.managed_by in ("", _JOB_CONTROLLER) else "its spec.managedBy"

    @property
    def started_at(self) -> float | None:
        """When Joulie let it go. A time before its creation was copied from another Job."""
        moment = parse_time(self.metadata.annotations.get(STARTED_AT))
        return moment if moment is not None and moment >= self.created_at else None

    @property
    def has_run(self) -> bool:
        """Whether it was ever not suspended, as far as the object shows."""
        status = self.status
        if status.start_time or status.active or status.succeeded or status.failed:
            return True
        # Newer versions of Kubernetes clear the start time of a Job that is suspended.
        since = (c.last_transition_time for c in status.conditions if c.type == "Suspended")
        late = any((parse_time(each) or 0.0) > self.created_at + _FIRST_SYNC for each in since)
        return late and self.metadata.generation > 1

    @property
    def is_held(self) -> bool:
        """Whether it waits for Joulie to give it its first start."""
        notes = self.metadata.annotations
        asked = START_WITHIN in notes and not self.suspend_owner
        is_new = self.started_at is None and not (self.has_run or self.suspended_for)
        return self.spec.suspend and not self.is_finished and (self.is_gated or (asked and is_new))

    @property
    def deadline(self) -> float | None:
        """The latest start of a held Job. It may not wait if its `start-within` cannot be read."""
        return self.created_at + (self._duration(START_WITHIN) or 0.0) if self.is_held else None

    @property
    def expected_duration(self) -> Seconds | None:
        """How long its author expects it to run, if that is stated and can be read."""
        return self._duration(EXPECTED_DURATION) or None

    @property
    def is_suspendable(self) -> bool:
        """Whether a DemandResponse may suspend it."""
        notes = self.metadata.annotations
        asked = notes.get(SUSPENDABLE, "").strip().lower() == "true"
        was_resumed = EXEMPT_FROM in notes or (SUSPENDED_FOR in notes and not self.spec.suspend)
        return asked and not (was_resumed or self.suspend_owner or self.is_finished)

    @property
    def suspended_for(self) -> str:
        """The DemandResponse for which Joulie has suspended it; empty if it is not so suspended."""
        is_ours = self.spec.suspend and not (self.suspend_owner or self.is_finished)
        return self.metadata.annotations.get(SUSPENDED_FOR, "") if is_ours else ""

    @property
    def is_marked(self) -> bool:
        """Whether it has any of the annotations that only Joulie writes."""
        return any(key in self.metadata.annotations for key in (STARTED_AT, *_MARKS))

    def trimmed(self) -> "BatchJob":
        """A copy for a cache, without its template and without what others have noted on it."""
        meta = self.metadata
        ours = (START_WITHIN, EXPECTED_DURATION, STARTED_AT, SUSPENDABLE, *_MARKS)
        notes = {k: meta.annotations[k][:_LONGEST_VALUE] for k in ours if k in meta.annotations}
        if KUEUE_GATES in meta.annotations:
            notes[KUEUE_GATES] = meta.annotations[KUEUE_GATES]
        tags = {key: value for key, value in meta.labels.items() if key == KUEUE_QUEUE}
        return BatchJob(
            replace(meta, annotations=notes, labels=tags),
            replace(self.spec, template=DetailedPod()),
            self.status,
        )

    def release_patch(self, now: float) -> JobPatch | None:
        """Start it, resume it or take our marks off it; `None` if a release owes it nothing."""
        if self.is_held:
            return self.start_patch(now)
        if self.suspended_for:
            return self.resume_patch()
        marks = [key for key in _MARKS if key in self.metadata.annotations and not self.is_finished]
        return self.annotations_patch(dict.fromkeys(marks)) if marks else None

    def start_patch(self, now: float) -> JobPatch:
        """Let a held Job go. Under Kueue that only takes our name off its gates."""
        notes: dict[str, str | None] = {STARTED_AT: format_time(max(now, self.created_at))}
        if not self.is_gated:
            return self.annotations_patch(notes) | {"spec": {"suspend": False}}
        others = ",".join(name for name in self._gates if name != GATE)
        return self.annotations_patch(notes | {KUEUE_GATES: others or None})

    def suspend_patch(self, response: str) -> JobPatch:
        """Suspend it for the DemandResponse of that name."""
        return self.annotations_patch({SUSPENDED_FOR: response}) | {"spec": {"suspend": True}}

    def resume_patch(self) -> JobPatch:
        """Undo `suspend_patch`."""
        return self.annotations_patch({SUSPENDED_FOR: None}) | {"spec": {"suspend": False}}

    def annotations_patch(self, notes: dict[str, str | None]) -> JobPatch:
        """Set these annotations, and remove those that are `None`."""
        meta = self.metadata
        guards = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        return {"metadata": guards | {"annotations": notes}}

    @property
    def _gates(self) -> list[str]:
        names = self.metadata.annotations.get(KUEUE_GATES, "").split(",")
        return [name.strip() for name in names if name.strip()]

    def _duration(self, key: str) -> Seconds | None:
        try:
            return parse_job_duration(self.metadata.annotations.get(key, ""))
        except ValueError:
            return None
