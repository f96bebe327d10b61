"""Finds what stands between a cluster and a saving, from the objects that Joulie publishes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from joulie.api import labels
from joulie.api.consolidation import node_objection
from joulie.api.core import Condition, Model, Node, find_condition
from joulie.api.hardware import CpuInfo, GpuInfo, HardwareStatus
from joulie.api.pods import is_active
from joulie.api.workload_policies import WorkloadReason
from joulie.plugin.obstacles import OBSTACLES, Result
from joulie.plugin.rows import NodeRow
from joulie.plugin.snapshot import ClusterSnapshot

_ADAPTIVE = "adaptive-v1"
_NO_CONDITION = Condition("", "Unknown")


class Finding(Model, frozen=True, kw_only=True):
    """One obstacle, and the nodes that have it. Without nodes, the whole cluster has it."""

    reason: str
    """One word that names the obstacle."""
    result: Result
    """How serious it is."""
    message: str
    """The obstacle in a sentence."""
    remedy: str
    """What can be done about it."""
    nodes: tuple[str, ...] = ()
    """The nodes that have it."""


class ClusterCheck(Model, frozen=True, kw_only=True):
    """One question about the cluster, with the worst result among its findings."""

    name: str
    """The check's name."""
    result: Result
    """Its result."""
    message: str = ""
    """What it has found, if it has no findings."""
    findings: tuple[Finding, ...] = ()
    """The obstacles that it has found."""


def run_checks(snapshot: ClusterSnapshot) -> list[ClusterCheck]:
    """Ask each question, in the order in which an operator would mend the answers."""
    if snapshot.release or not snapshot.twins:
        return [
            _check("controller", "", {"Released" if snapshot.release else "NoManagedNodes": []})
        ]
    cluster = _Cluster(snapshot)
    rows, hardware = snapshot.node_rows, cluster.hardware
    awake = [row for row in rows if not row.dormant]
    served = [row for row in awake if row.agent_reporting and row.name in hardware]
    with_gpus = [row for row in served if row.gpus]
    no_agent = "No awake node has an agent whose NodeHardware can be read."
    return [
        cluster.planned(),
        _of_nodes(
            "agents",
            awake,
            cluster.silent,
            "That of every awake node has reported within 15 minutes.",
            "No node is awake.",
        ),
        _of_nodes("readings", served, cluster.unread, "Their power is measured.", no_agent),
        _of_nodes("hardware", served, cluster.unknown, "All of it is in the catalogue.", no_agent),
        _of_nodes("policy", rows, cluster.unenforced, "The adaptive policy is enforced."),
        _of_nodes("limits", served, cluster.unlimited, "The agents can set them.", no_agent),
        _of_nodes(
            "clocks",
            with_gpus,
            cluster.without_clocks,
            "Nothing keeps the GPUs from getting clock ceilings.",
            "No awake node's agent reports a GPU." if served else no_agent,
        ),
        _of_nodes("sleep", rows, cluster.sleepless, "Every node that can has a working BMC."),
        cluster.movable(awake),
    ]


def _of_nodes(
    name: str,
    rows: list[NodeRow],
    reasons_of: Callable[[NodeRow], Iterable[str]],
    passed: str,
    skipped: str = "",
) -> ClusterCheck:
    if not rows:
        return ClusterCheck(name=name, result="skipped", message=skipped)
    nodes = defaultdict(list)
    for row in rows:
        for reason in reasons_of(row):
            nodes[reason].append(row.name)
    return _check(name, passed, nodes)


def _check(name: str, passed: str, nodes_by_reason: dict[str, list[str]]) -> ClusterCheck:
    findings = [
        Finding(reason=reason, nodes=tuple(nodes), **OBSTACLES[reason]._asdict())
        for reason, nodes in nodes_by_reason.items()
    ]
    findings.sort(key=lambda each: (each.result != "failed", bool(each.nodes), -len(each.nodes)))
    if not findings:
        return ClusterCheck(name=name, result="ok", message=passed)
    return ClusterCheck(name=name, result=findings[0].result, findings=tuple(findings))


def _is_left_out(node: Node) -> bool:
    """Whether a Node without a twin is a worker that nobody has set aside."""
    tags = node.metadata.labels
    aside = (
        node.spec.unschedulable or labels.RESERVED in tags or tags.get(labels.MANAGED) == "false"
    )
    return not (aside or labels.is_control_plane(tags))


def _can_limit(part: CpuInfo | GpuInfo) -> bool:
    """An observing agent says what it could do."""
    return bool(part.control_available or part.could_control)


class _Cluster:
    """Gives the reasons, by their names in `OBSTACLES`, that hold for a node."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self.hardware: dict[str, HardwareStatus] = {
            name: found.status for name, found in snapshot.hardware.items()
        }

    def planned(self) -> ClusterCheck:
        """Whether the controller keeps a plan for every worker."""
        snapshot = self._snapshot
        others = sorted(snapshot.nodes.keys() - snapshot.twins.keys())
        nodes = {
            "StatusStale": [row.name for row in snapshot.node_rows if row.stale],
            "NotManaged": [name for name in others if _is_left_out(snapshot.nodes[name])],
        }
        passed = "It has written the status of every node within five minutes."
        return _check("controller", passed, {why: names for why, names in nodes.items() if names})

    def silent(self, row: NodeRow) -> Iterator[str]:
        found = self.hardware.get(row.name)
        if not row.agent_reporting or (found and found.stopped):
            yield "NoAgent"

    def unread(self, row: NodeRow) -> Iterator[str]:
        if row.measured_power_w is not None:
            return
        found = self.hardware[row.name]
        has_meter = found.cpu.telemetry_available or found.gpu.telemetry_available
        if not row.power_source.startswith("prometheus"):
            yield "NoPowerOverHTTP" if row.power_source.startswith("http") else "NoPowerSource"
        elif not has_meter:
            yield "NoMeter"
        else:
            reads_others = self._snapshot.summary.measured_power_w is not None
            yield "NotInPrometheus" if reads_others else "NothingInPrometheus"

    def unknown(self, row: NodeRow) -> Iterator[str]:
        found = self.hardware[row.name]
        if not found.cpu.model:
            yield "UnknownCPU"
        if found.gpu.raw_model and not found.gpu.model:
            yield "UnknownGPU"

    def unenforced(self, row: NodeRow) -> Iterator[str]:
        policy = self._snapshot.twins[row.name].spec.policy
        if not (policy and policy.name == _ADAPTIVE):
            yield "FixedCaps"
        if row.observe_only:
            yield "ObserveOnly"
        elif row.outside_pilot:
            yield "OutsidePilot"

    def unlimited(self, row: NodeRow) -> Iterator[str]:
        found, status = self.hardware[row.name], self._snapshot.twins[row.name].status
        if row.gpus and not _can_limit(found.gpu):
            yield "NoGPUControl"
        elif not row.gpus and not _can_limit(found.cpu):
            yield "NoCPUControl"
        elif row.cap_problem.endswith(("Blocked", "Failed")):
            yield "CapFailed"
        spared = status.adaptive.unlimited_services if status.adaptive else ()
        if any(each.reason == WorkloadReason.UsageUnknown.name for each in spared):
            yield "ServiceUsageUnknown"

    def without_clocks(self, row: NodeRow) -> Iterator[str]:
        governor = self.hardware[row.name].gpu.governor
        reason = self._condition(row, "GPUGovernorPreset").reason
        if not (governor and any(each.preset == "efficient" for each in governor.presets)):
            yield "NoClockCeiling"
        elif reason == "GovernorControlOff":
            yield reason
        elif reason == "ClockCeilingUnavailable" and not row.observe_only:
            yield "ClockCeilingDeclined"

    def sleepless(self, row: NodeRow) -> Iterator[str]:
        """The other reasons of `SleepAllowed`, such as being on the control plane, are no fault."""
        allowed, node = self._condition(row, "SleepAllowed"), self._snapshot.nodes.get(row.name)
        if allowed is _NO_CONDITION:
            opted_in = node and labels.opts_in_to_sleep(node.metadata.labels)
            yield "SleepOff" if opted_in else "NotOptedIn"
        elif allowed.reason in OBSTACLES:
            yield allowed.reason

    def movable(self, rows: list[NodeRow]) -> ClusterCheck:
        """Whether consolidation could empty the nodes that have pods."""
        snapshot = self._snapshot
        if not snapshot.pods_known:
            return ClusterCheck(
                name="movable pods", result="skipped", message="Pods cannot be listed."
            )
        nodes: dict[str, list[str]] = defaultdict(list)
        occupied = pinned = 0
        for row in rows:
            pods = filter(is_active, snapshot.detailed_pods_on(row.name))
            reasons = [snapshot.protections.reason(p) for p in pods if not p.is_daemon_or_static]
            occupied, pinned = occupied + bool(reasons), pinned + any(reasons)
            for reason in sorted({reason.name for reason in reasons if reason}):
                nodes[reason].append(row.name)
            if reasons and not any(reasons) and not self._may_be_emptied(row):
                nodes["ConsolidationOff"].append(row.name)
        if occupied and pinned == occupied:
            nodes["NothingMovable"] = []
        passed = "No pod keeps its node from being emptied."
        return _check("movable pods", passed, nodes)

    def _may_be_emptied(self, row: NodeRow) -> bool:
        node = self._snapshot.nodes.get(row.name)
        is_on = self._snapshot.consolidation_reported and row.consolidation_reason != "DryRun"
        return is_on and not (node and node_objection(node))

    def _condition(self, row: NodeRow, kind: str) -> Condition:
        conditions = self._snapshot.twins[row.name].status.conditions
        return find_condition(conditions, kind) or _NO_CONDITION
