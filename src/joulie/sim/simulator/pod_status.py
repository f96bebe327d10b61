"""The status that a kubelet reports for a pod: its phase, its conditions and its containers."""

from typing import Any, NamedTuple

from msgspec import field, to_builtins

from joulie.api.core import (
    Container,
    ContainerStatus,
    Model,
    ObjectMeta,
    Pod,
    PodCondition,
    PodSpec,
    PodStatus,
)
from joulie.api.pod_details import OwnerReference
from joulie.api.pods import ENDED_PHASES
from joulie.api.times import format_time
from joulie.api.units import Seconds

_GATED = "ReadinessGatesNotReady"
_BAD_ANNOTATION = "BadAnnotation"
_NODE_DOWN = "NodeNotReady"
# The reason of a waiting container, by that of the pod's `Ready` condition.
_WAITING = {_BAD_ANNOTATION: "CreateContainerConfigError", _NODE_DOWN: _NODE_DOWN}
_COMPLETED = {"exitCode": 0, "reason": "Completed"}
_KILLED = {"exitCode": 143, "reason": "Error"}  # by SIGTERM
_LOST = {"exitCode": 255, "reason": "Unknown"}


class _Probe(Model, frozen=True):
    """A probe, which succeeds when it is first tried."""

    initial_delay_seconds: int = 0


class _Container(Container, frozen=True):
    """A container with the probes that hold back its readiness."""

    name: str = ""
    image: str = ""
    startup_probe: _Probe = _Probe()
    readiness_probe: _Probe = _Probe()

    @property
    def probe_delay_s(self) -> Seconds:
        """The time until both probes have been tried. Each counts from the container's start."""
        return max(
            self.startup_probe.initial_delay_seconds, self.readiness_probe.initial_delay_seconds
        )


class _ReadinessGate(Model, frozen=True):
    """A condition that someone else must make true before the pod is ready."""

    condition_type: str = ""


class _Spec(PodSpec, frozen=True):
    """A pod's spec with what decides its readiness."""

    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] = ()
    readiness_gates: tuple[_ReadinessGate, ...] = ()
    restart_policy: str = ""


class _ContainerStatus(ContainerStatus, frozen=True):
    """What was last reported of a container."""

    ready: bool = False
    restart_count: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    last_state: dict[str, Any] = field(default_factory=dict)


class _Condition(PodCondition, frozen=True):
    """A whole condition, as those of others are written back."""

    message: str = ""
    last_probe_time: str | None = None
    observed_generation: int = 0


class _Status(PodStatus, frozen=True):
    """What was last reported of a pod."""

    start_time: str | None = None
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _Meta(ObjectMeta, frozen=True):
    """A pod's metadata with its owners."""

    owner_references: tuple[OwnerReference, ...] = ()


class KubeletPod(Pod, frozen=True):
    """A Pod with all that its kubelet reads."""

    metadata: _Meta = field(default_factory=_Meta)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def is_service(self) -> bool:
        """Whether a controller keeps it running, as those of Deployments and StatefulSets do."""
        owners = self.metadata.owner_references
        return self.spec.restart_policy == "Always" and any(each.controller for each in owners)

    @property
    def lasting_containers(self) -> list[_Container]:
        """Its sidecars and its ordinary containers, which run for as long as it does."""
        sidecars = [each for each in self.spec.init_containers if each.restart_policy == "Always"]
        return [*sidecars, *(self.spec.containers or ())]

    def condition(self, kind: str) -> _Condition:
        """Return its condition of this type, which is empty if it has none."""
        return next((each for each in self.status.conditions if each.type == kind), _Condition())


class PodState(NamedTuple):
    """A pod's status in brief. The status is written only when this changes."""

    phase: str
    reason: str = ""  # why it is not ready; empty if it is
    message: str = ""
    ready_containers: frozenset[str] = frozenset()


SUCCEEDED = PodState("Succeeded", "PodCompleted")
KILLED = PodState("Failed", "PodFailed")
NODE_DOWN = PodState("Running", _NODE_DOWN, "the node is not up")


def reported_state(pod: KubeletPod) -> PodState:
    """Return the state that a pod's status shows."""
    status, ready = pod.status, pod.condition("Ready")
    lasting = {each.name for each in pod.lasting_containers}
    containers = (*status.init_container_statuses, *status.container_statuses)
    return PodState(
        status.phase,
        "" if ready.status == "True" else ready.reason or "Unknown",
        ready.message,
        frozenset(each.name for each in containers if each.ready and each.name in lasting),
    )


def running_state(
    pod: KubeletPod, reported: PodState, running_s: Seconds, startup_s: Seconds
) -> PodState:
    """Return the state of a pod whose containers have run for so long.

    A ready container stays ready, so that a restart of the simulator disturbs no service.
    """
    containers = pod.lasting_containers
    ready = reported.ready_containers.union(
        each.name for each in containers if running_s >= max(startup_s, each.probe_delay_s)
    )
    if starting := [each.name for each in containers if each.name not in ready]:
        message = f"containers that are still starting: {', '.join(starting)}"
        return PodState("Running", "ContainersNotReady", message, ready)
    gates = (gate.condition_type for gate in pod.spec.readiness_gates)
    if closed := [gate for gate in gates if pod.condition(gate).status != "True"]:
        message = f"readiness gates that are not True: {', '.join(closed)}"
        return PodState("Running", _GATED, message, ready)
    return PodState("Running", ready_containers=ready)


def refused_state(pod: KubeletPod, problem: str) -> PodState:
    """Return the state of a pod with a bad annotation.

    A service's pod waits, since its controller would replace a failed one without end.
    """
    return PodState(pod.status.phase if pod.is_service else "Failed", _BAD_ANNOTATION, problem)


def status_for(
    pod: KubeletPod, state: PodState, started_s: Seconds, now: Seconds
) -> dict[str, Any]:
    """Return the merge patch of a pod's status that puts it in this state."""
    started, moment = format_time(started_s), format_time(now)
    lasting = {each.name for each in pod.lasting_containers}
    before = {
        each.name: each
        for each in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    }

    def container_status(container: _Container) -> dict[str, Any]:
        name, old = container.name, before.get(container.name, _ContainerStatus())
        if name in lasting:
            own = _lasting_status(old, state, started, moment)
            own["ready"] = name in state.ready_containers
        else:  # an init container takes no time
            ended = {"terminated": _COMPLETED | {"startedAt": started, "finishedAt": started}}
            own = {"state": old.state if "terminated" in old.state else ended, "ready": True}
        return {"name": name, "image": container.image, "started": "running" in own["state"]} | own

    status = {
        "phase": state.phase,
        "startTime": pod.status.start_time or started,
        "conditions": _conditions(pod, state, moment),
        "initContainerStatuses": [container_status(each) for each in pod.spec.init_containers],
        "containerStatuses": [container_status(each) for each in pod.spec.containers or ()],
    }
    if (state.phase, state.reason) == ("Failed", _BAD_ANNOTATION):
        status |= {"reason": state.reason, "message": state.message}
    return status


def _lasting_status(
    old: _ContainerStatus, state: PodState, started: str, now: str
) -> dict[str, Any]:
    running, last, restarts = old.state.get("running"), old.last_state, old.restart_count
    times = {"startedAt": (running or {}).get("startedAt", started), "finishedAt": now}
    new: dict[str, Any]
    if state.reason in _WAITING:
        new = {"waiting": {"reason": _WAITING[state.reason], "message": state.message}}
        last = {"terminated": _LOST | times} if running else last
    elif state.phase in ENDED_PHASES:
        new = {"terminated": (_COMPLETED if state == SUCCEEDED else _KILLED) | times}
    else:
        new = {"running": {"startedAt": times["startedAt"]}}
        restarts += bool(last and not running)
    return {"state": new, "lastState": last, "restartCount": restarts}


def _conditions(pod: KubeletPod, state: PodState, now: str) -> list[dict[str, Any]]:
    true = {"status": "True"}
    false = {"status": "False", "reason": state.reason, "message": state.message}
    stopped = state.phase in ENDED_PHASES or state.reason == _NODE_DOWN
    own = {
        "PodReadyToStartContainers": {"status": str(not stopped)},
        "Initialized": true,
        "Ready": false if state.reason else true,
        "ContainersReady": true if state.reason in ("", _GATED) else false,
        "PodScheduled": true,
    }
    conditions = [to_builtins(each) for each in pod.status.conditions if each.type not in own]
    for kind, new in own.items():
        old = pod.condition(kind)
        since = old.last_transition_time if old.status == new["status"] else None
        conditions.append({"type": kind, "lastTransitionTime": since or now} | new)
    return conditions
