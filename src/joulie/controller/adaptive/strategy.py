"""One pass of the adaptive policy, from the caches. It does no I/O."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from joulie.api.catalog import Catalog
from joulie.api.hosts import has_sleep_taint, sleep_of
from joulie.api.pods import Demand
from joulie.api.twin import NodeTwin, SleepStatus
from joulie.api.units import Seconds
from joulie.control.adaptive.plan import hurries, plan, recheck_at
from joulie.control.adaptive.snapshot import Nodes, Pods, Usage
from joulie.control.adaptive.state import Phase, Reason, State
from joulie.control.adaptive_limits import Limit
from joulie.control.caps import gpu_cap_holds
from joulie.control.columns import Flags, Floats, NodeClass
from joulie.control.conditions import AGENT_CURRENT, Finding, agent_reporting
from joulie.control.loads import Amounts, Inventory, allocatable, build_of, table
from joulie.control.matching import NodeMatcher, Traits
from joulie.control.power_model import Build
from joulie.control.sleep import entering, is_down, is_up
from joulie.control.status import LONGEST_MEASURING_INTERVAL
from joulie.controller.adaptive import memory
from joulie.controller.adaptive.census import Census
from joulie.controller.cluster import ClusterCache, last_gpu_result
from joulie.controller.members import Member, Verdict
from joulie.controller.settings import Settings
from joulie.controller.sleep.checks import forbidding, own_node, sleep_allowed

# A node whose agent would not set a clock ceiling gets a power cap, until the next try.
_CLOCKS_AGAIN: Seconds = 6 * 3600.0
_REFUSALS = ("disabled", "blocked", "unsupported", "refused", "contended")


class Decision(NamedTuple):
    verdicts: list[Verdict]
    sleep_moves: dict[str, tuple[SleepStatus, SleepStatus]]
    recheck_at: float


class _Sheet(NamedTuple):
    """What follows from a member alone."""

    member: Member
    room: Amounts
    build: Build
    traits: Traits


class Strategy:
    def __init__(self, cluster: ClusterCache, census: Census, settings: Settings, catalog: Catalog):
        self._cluster = cluster
        self._census = census
        self._settings = settings
        self._own_node = own_node(settings)
        self._inventory = Inventory(catalog)
        self._hosting = NodeMatcher([], settings.profile_label)
        self._sheets: dict[str, _Sheet] = {}
        self._no_clocks_until: dict[str, float] = {}
        self._rows: dict[str, int] = {}
        self._state = State.initial(0)
        census.hurries = self._hurries

    def decide(
        self, members: Mapping[str, Member], cpu_w: Floats, air_c: Floats, now: float
    ) -> Decision:
        cluster, settings, names = self._cluster, self._settings, list(members)
        twins = [cluster.twin_of(name) for name in names]
        self._describe(members, twins, now)
        hosts = [member.node for member in members.values()]
        records = list(map(sleep_of, hosts, twins))
        if names != list(self._rows):
            rows = [self._rows.get(name, -1) for name in names]
            self._state = memory.carried_over(self._state, rows, twins)
            self._rows = {name: row for row, name in enumerate(names)}
        last = self._state
        memory.take_records(last, records)

        allowed = [
            sleep_allowed(host, cluster, self._own_node) if settings.sleeps else None
            for host in hosts
        ]
        may_sleep, out_of_reach = self._prospects(allowed, last)
        nodes = self._nodes(records, may_sleep, self._settled(cpu_w, now), air_c)
        pods = self._pods(out_of_reach, now)
        state = plan(nodes, pods, last, settings.adaptive, settings.partition.static_share, now)

        moves = {
            names[row]: (records[row], _moved(records[row], state, row, now))
            for row in (state.sleep.phases != last.sleep.phases).nonzero()[0].tolist()
        }
        # Until its taint is stored, a node must not lose the time that it has been idle.
        closing = (last.sleep.phases == Phase.AWAKE) & (state.sleep.phases == Phase.CLOSING)
        state.sleep.idle_since[closing] = last.sleep.idle_since[closing]
        self._state = state
        verdicts = self._verdicts(twins, allowed, may_sleep, now)
        return Decision(verdicts, moves, recheck_at(state, settings.adaptive))

    def _hurries(self, node: str, pod: Demand) -> bool:
        row = self._rows.get(node)
        return row is not None and (
            node in self._cluster.sleepers or hurries(self._state, row, pod)
        )

    def _describe(
        self, members: Mapping[str, Member], twins: Sequence[NodeTwin | None], now: float
    ) -> None:
        refusing = {n: t for n, t in self._no_clocks_until.items() if t > now and n in members}
        sheets, label = {}, self._settings.profile_label
        for (name, member), twin in zip(members.items(), twins, strict=True):
            if member.facts.gpu_count and twin and _refuses_clocks(twin):
                refusing.setdefault(name, now + _CLOCKS_AGAIN)
            clocks = name not in refusing and self._offers_clocks(member)
            sheet = self._sheets.get(name)
            if sheet is None or sheet.member is not member or sheet.build.gpu_clocks != clocks:
                room = allocatable(member.node, member.facts)
                build = build_of(member.facts, room, gpu_clocks=clocks)
                sheet = _Sheet(member, room, build, Traits.of(member.node, label))
            sheets[name] = sheet
        self._sheets, self._no_clocks_until = sheets, refusing

    def _offers_clocks(self, member: Member) -> bool:
        governor = member.hardware.gpu.governor if member.hardware else None
        return (
            self._settings.governors.control in ("gpu", "all")
            and "efficient" in member.governors.gpu_presets
            and governor is not None
            and governor.writable is not False
        )

    def _prospects(self, allowed: Sequence[Finding | None], last: State) -> tuple[Flags, Flags]:
        """The nodes that may sleep, and those that are down and cannot be woken just now."""
        cluster = self._cluster
        may_sleep = np.array([finding is not None and finding.holds for finding in allowed])
        out_of_reach = np.zeros_like(may_sleep)
        names = list(self._rows)
        for row in (last.sleep.phases > Phase.CLOSING).nonzero()[0].tolist():
            name = names[row]
            # Trouble with a BMC or a watch is no reason to wake a node.
            forbidden = forbidding(cluster.nodes.items[name], cluster, self._own_node)
            may_sleep[row] = self._settings.sleeps and (name in cluster.unpowered or not forbidden)
            out_of_reach[row] = name in cluster.unpowered or name in cluster.bmc_faults
        return may_sleep, out_of_reach

    def _settled(self, cpu_w: Floats, now: float) -> Floats:
        """Unknown while a rate's window still reaches back to before a node's last change."""
        settings = self._settings
        if settings.node_power.source != "prometheus":
            return cpu_w
        age = min(settings.interval, LONGEST_MEASURING_INTERVAL)
        bound_at = [self._census.loads[name].bound_at for name in self._sheets]
        changed_at = np.fmax(bound_at, self._state.limits.cpu_cap_at)
        return np.where(now < changed_at + settings.prometheus.window_seconds + age, np.nan, cpu_w)

    def _nodes(
        self, records: Sequence[SleepStatus], may_sleep: Flags, cpu_w: Floats, air_c: Floats
    ) -> Nodes:
        sheets = self._sheets.values()
        hosts = [sheet.member.node for sheet in sheets]
        loads = [self._census.loads[name] for name in self._sheets]
        hardware = self._inventory.hardware([sheet.build for sheet in sheets])
        room = table([sheet.room for sheet in sheets]) - table([load.overhead for load in loads])
        hardware.capacity[:] = np.maximum(0.0, room)
        return Nodes(
            usage=Usage(
                hardware=hardware,
                used=table([load.used for load in loads]),
                pods=table([load.pods for load in loads]).reshape(2, 2, -1),
                may_sleep=may_sleep,
                air_c=air_c,
            ),
            performance_used=table([load.performance_used for load in loads]),
            strictest=np.array([min(load.limits, default=math.inf) for load in loads]),
            bound_at=np.array([load.bound_at for load in loads]),
            cpu_w=np.where(hardware.has_gpus, np.nan, cpu_w),
            up=np.array(list(map(is_up, records, hosts))),
            off=np.array(list(map(is_down, records, hosts))),
            tainted=np.array([bool(host.spec.taints) and has_sleep_taint(host) for host in hosts]),
        )

    def _pods(self, out_of_reach: Flags, now: float) -> Pods | None:
        if not self._cluster.pods.informer.current:
            return None
        traits = [sheet.traits for sheet in self._sheets.values()]
        if traits != self._hosting.nodes:
            self._hosting = NodeMatcher(traits, self._settings.profile_label)
        pods = self._census.pods(self._hosting, now)
        pods.hosts[:, out_of_reach] = False
        return pods

    def _verdicts(
        self,
        twins: Sequence[NodeTwin | None],
        allowed: Sequence[Finding | None],
        may_sleep: Flags,
        now: float,
    ) -> list[Verdict]:
        state, census = self._state, self._cluster.pods
        classes, reasons = state.pool.classes.copy(), state.pool.reasons.copy()
        # The policy counts no DaemonSet pod, and none at all while pods cannot be read.
        held = np.array([name in census.performance for name in self._rows])
        draining = (classes == NodeClass.ECO) & (held | (not census.informer.current))
        classes[draining], reasons[draining] = NodeClass.DRAINING, Reason.DrainingPerformancePods
        limits = memory.limits(state)
        members = [sheet.member for sheet in self._sheets.values()]
        in_force = np.array(
            [_is_enforced(*each, now) for each in zip(limits, members, twins, strict=True)]
        )
        statuses = memory.statuses(state, may_sleep, in_force)
        kinds, whys = map(NodeClass, classes.tolist()), map(Reason, reasons.tolist())
        return list(map(Verdict, kinds, whys, limits, allowed, statuses))


def _moved(record: SleepStatus, state: State, row: int, now: float) -> SleepStatus:
    sleep = state.sleep
    return replace(
        entering(memory.PHASES[sleep.phases[row]], record, now),
        cycles=int(sleep.cycles[row]),
        cycles_since=memory.stamp(sleep.cycles_since[row]),
    )


def _refuses_clocks(twin: NodeTwin) -> bool:
    asked = twin.spec.gpu.governor if twin.spec.gpu else None
    report = twin.status.control_status.gpu_governor if twin.status.control_status else None
    return bool(asked and asked.preset == "efficient" and report and report.result in _REFUSALS)


def _is_enforced(limit: Limit, member: Member, twin: NodeTwin | None, now: float) -> bool:
    if not any(limit) or agent_reporting(member.facts, member.heard_at, now) != AGENT_CURRENT:
        return False
    return not limit.gpu_cap_w or gpu_cap_holds(member.facts, last_gpu_result(twin))
