"""The consumers that share one limit, and how far each such group may be slowed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from joulie.api.demand_response import SheddingLever
from joulie.api.labels import digest
from joulie.api.units import Percent, Watts
from joulie.control.caps import gpu_cap_holds
from joulie.control.columns import NodeClass
from joulie.control.conditions import AGENT_CURRENT
from joulie.control.intent import Limit
from joulie.control.node_plan import NodePlan
from joulie.control.nodes import NodeInfo
from joulie.control.pods import PodInfo, is_in_gang, workload_key
from joulie.control.presets import takes_clock_ceiling
from joulie.control.settings import PlanSettings
from joulie.control.shedding.consumers import Consumer, Effect
from joulie.control.shedding.limits import deeper, node_limit, pod_limit
from joulie.control.shedding.node_filter import NodeFilter
from joulie.control.slowdown.bounds import ServiceBound
from joulie.control.state import ClusterState

FULL_SPEED: Percent = 100.0
_STEP: Percent = 5.0
_LEAST_SAVING: Watts = 0.5
_BY_HARM: tuple[SheddingLever, ...] = (
    "LimitStandardJobs",
    "LimitStandardServices",
    "LimitPerformancePods",
)


class AllowedSlowdown(NamedTuple):
    """What a DemandResponse allows each class of work, as fractions."""

    standard: float
    performance: float


class GroupMember(NamedTuple):
    """A consumer in a group, with the limit that the policy has planned for it."""

    consumer: Consumer
    node: str
    usual: Limit
    wall_factor: float
    pods: Sequence[PodInfo]  # that run on it
    is_whole_node: bool = True  # its limit is set for the node, and not for its pod
    sets_clocks: bool = False

    @property
    def size(self) -> float:
        """Its cards, or the cores that its pods request."""
        return self.consumer.cards or sum(pod.demand.cores for pod in self.pods)

    @property
    def worth(self) -> Watts:
        """What such work usually draws, by which GPUs and cores are weighed against each other."""
        model = self.consumer.model
        return self.size * (model.gpu_w if self.consumer.pod else model.core_w)

    def limit_at(self, speed_pct: Percent) -> Limit:
        """Its limit when its group is held to that speed."""
        if speed_pct == FULL_SPEED:
            return self.usual
        return deeper(self.usual, self.consumer.limit_for(speed_pct, sets_clocks=self.sets_clocks))

    def effect_at(self, speed_pct: Percent) -> Effect:
        """What that limit does to it."""
        return self.consumer.under(self.limit_at(speed_pct))

    def shares(self) -> list[tuple[PodInfo, float]]:
        """Its pods, each with its part of the whole."""
        size, has_cards = self.size or 1.0, self.consumer.pod is not None
        return [(pod, 1.0 if has_cards else pod.demand.cores / size) for pod in self.pods]


class GroupOutcome(NamedTuple):
    """A group's watts above idle at the wall, and its members' worth times their speed."""

    watts: Watts
    throughput: float


@dataclass(slots=True, eq=False)
class LimitGroup:
    """Consumers that are slowed together: a pod's GPUs, a gang's, or all of a node's CPUs or GPUs.

    Its limit is stated as the speed that the most sensitive work keeps under it.
    """

    key: str
    lever: SheddingLever = _BY_HARM[0]
    least_pct: Percent = 0.0
    members: list[GroupMember] = field(default_factory=list)
    speed_pct: Percent = FULL_SPEED
    _outcomes: dict[Percent, GroupOutcome] = field(default_factory=dict)

    def at(self, speed_pct: Percent) -> GroupOutcome:
        """The prediction for that speed."""
        if speed_pct not in self._outcomes:
            watts = throughput = 0.0
            for member in self.members:
                effect = member.effect_at(speed_pct)
                watts += member.wall_factor * effect.watts
                throughput += member.worth * effect.speed
            self._outcomes[speed_pct] = GroupOutcome(watts, throughput)
        return self._outcomes[speed_pct]

    def step_down(self) -> Percent | None:
        """The next lower speed that saves any watts."""
        speed_pct, watts = self.speed_pct, self.at(self.speed_pct).watts
        while speed_pct > self.least_pct:
            speed_pct = max(self.least_pct, (math.ceil(speed_pct / _STEP) - 1) * _STEP)
            if self.at(speed_pct).watts < watts - _LEAST_SAVING:
                return speed_pct
        return None

    def step_up(self) -> Percent | None:
        """The next higher speed. Where the policy's own limit is as low, that is full speed."""
        if self.speed_pct == FULL_SPEED:
            return None
        speed_pct = (self.speed_pct // _STEP + 1) * _STEP
        is_usual = self.at(speed_pct).watts > self.at(FULL_SPEED).watts - _LEAST_SAVING
        return FULL_SPEED if is_usual else speed_pct

    def cost(self, speed_pct: Percent) -> float:
        """The throughput for each watt that lies between its speed and that one."""
        now, then = self.at(self.speed_pct), self.at(speed_pct)
        return abs(now.throughput - then.throughput) / max(
            _LEAST_SAVING, abs(now.watts - then.watts)
        )

    def speed_in_force(self) -> Percent:
        """The lowest speed whose limits the twins already hold, as after a restart."""
        speeds = (max(self.least_pct, step * _STEP) for step in range(1, int(FULL_SPEED / _STEP)))
        for speed_pct in speeds:
            limits = [(each, each.limit_at(speed_pct)) for each in self.members]
            if all(deeper(m.consumer.limit, limit) == m.consumer.limit for m, limit in limits):
                return speed_pct if any(limit != m.usual for m, limit in limits) else FULL_SPEED
        return FULL_SPEED


class GroupFinder:
    """Sorts the fleet's consumers into groups, by the pods' classes and what the agents can do."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        self._state, self._settings = state, settings
        # An agent's refusal ends with the limit, so it would otherwise be asked again and again.
        self._refusing_clocks: set[str] = set()
        self._refusing_caps: set[str] = set()

    def find(
        self,
        nodes: Mapping[str, NodeFilter],
        usual: Mapping[str, NodePlan],
        allowed: AllowedSlowdown,
        bound_of: Callable[[PodInfo], ServiceBound],
    ) -> dict[str, LimitGroup]:
        """Every consumer's group, at full speed. One that may not be slowed stays there."""
        groups: dict[str, LimitGroup] = {}
        in_step = as_strict_as_their_gangs(self._state.pods.by_key.values())
        for name, node in nodes.items():
            if not (self._state.pods.on(name).occupied or node.gpus):
                continue
            for key, member, pods in self._members(self._state.nodes[name], node, usual[name]):
                deciding = [in_step.get(pod.key, pod) for pod in pods]
                group = groups.get(key) or groups.setdefault(key, LimitGroup(key))
                group.members.append(member)
                slowdown = min((self._slowdown(p, allowed, bound_of) for p in deciding), default=0)
                group.least_pct = max(group.least_pct, math.ceil(FULL_SPEED / (1 + slowdown)))
                for pod in deciding:
                    lever = _BY_HARM[2 if pod.demand.performance else pod.serves]
                    group.lever = max(group.lever, lever, key=_BY_HARM.index)
        return groups

    def _members(
        self, info: NodeInfo, node: NodeFilter, planned: NodePlan
    ) -> Iterator[tuple[str, GroupMember, Sequence[PodInfo]]]:
        """Each consumer with its group's key, and the pods that decide how far it is slowed.

        Without any such pods, it is not slowed at all.
        """
        name, (facts, _, model, *_), intent = info.name, info.traits, planned.intent
        pods = self._state.pods.on(name).pods
        whole, factor = node_limit(facts, intent.cpu, intent.gpu), node.wall_factor
        enforces = intent.inputs.agent is AGENT_CURRENT
        enforces &= not (facts.observed_only or facts.outside_pilot)
        enforces &= self._state.pods_known  # else any name may by now be a performance pod's
        is_eco = intent.node_class is NodeClass.ECO  # no other is sure to get no performance pod

        # The CPUs of a GPU node stay fast, to keep its GPUs fed.
        caps_cpus = enforces and is_eco and model.cpu_range and not model.gpus
        running = [pod for pod in pods.values() if pod.running and not pod.daemon_or_static]
        cpus = GroupMember(node.cpus, name, Limit(cpu_cap_w=whole.cpu_cap_w), factor, running)
        yield f"{name}:cpus", cpus, list(pods.values()) if caps_cpus else ()

        # A ceiling takes the place of the planned preset, and would raise the clocks of `low`.
        preset = intent.gpu and intent.gpu.governor and intent.gpu.governor.preset
        sets_clocks = self._sets_clocks(info) and preset != "low"
        enforces &= sets_clocks or self._sets_caps(info)
        as_whole = not (model.gpu_holders_known and self._settings.adaptive.per_gpu)
        holders = [pod for pod in pods.values() if pod.demand.gpus] if as_whole and is_eco else []
        own = {each.pod: each for each in planned.gpu_pods}
        for key, gpus in node.gpus.items():
            pod, limit = pods[key], pod_limit(whole, own.get(digest(key)) if own else None)
            member = GroupMember(gpus, name, limit, factor, [pod], as_whole, sets_clocks)
            if as_whole:
                yield f"{name}:gpus", member, holders if enforces else ()
            else:
                # Under a power budget, a pod that the twin lists is among the first to give way.
                may_list = enforces and not (pod.demand.performance and _has_gpu_ceiling(info))
                yield workload_key(pod) if is_in_gang(pod) else key, member, [pod] * may_list

    def _sets_clocks(self, info: NodeInfo) -> bool:
        if info.agent.refuses_clock_ceiling:
            self._refusing_clocks.add(info.name)
        able = takes_clock_ceiling(info.traits.governors, self._settings.governors)
        return able and info.name not in self._refusing_clocks

    def _sets_caps(self, info: NodeInfo) -> bool:
        holds = gpu_cap_holds(info.traits.facts, info.agent.gpu_cap_result)
        if not holds and info.name in self._state.shedding:
            self._refusing_caps.add(info.name)
        return holds and bool(info.traits.model.gpu_range) and info.name not in self._refusing_caps

    def _slowdown(
        self, pod: PodInfo, allowed: AllowedSlowdown, bound_of: Callable[[PodInfo], ServiceBound]
    ) -> float:
        limit = allowed.performance if pod.demand.performance else allowed.standard
        limit = min(limit, pod.demand.max_slowdown)
        if not pod.serves:
            return limit
        policy = self._state.workload_policies.by_key.get(pod.policy)
        if policy and policy.spec.signal and policy.spec.signal.objective:
            return 0.0
        return bound_of(pod).allowed(limit) if pod.demand.gpus else 0.0


def _has_gpu_ceiling(info: NodeInfo) -> bool:
    ceiling = info.hardware and info.hardware.spec.ceiling
    return bool(ceiling and ceiling.gpu_watts)


def as_strict_as_their_gangs(pods: Iterable[PodInfo]) -> dict[str, PodInfo]:
    """The members of gangs, each with the class and the limit of the strictest among them."""
    gangs, strict = defaultdict[str, list[PodInfo]](list), {}
    for pod in filter(is_in_gang, pods):
        gangs[workload_key(pod)].append(pod)
    for members in gangs.values():
        is_fast = any(pod.demand.performance for pod in members)
        slowdown = min(pod.demand.max_slowdown for pod in members)
        for pod in members:
            demand = replace(pod.demand, performance=is_fast, max_slowdown=slowdown)
            strict[pod.key] = replace(pod, demand=demand)
    return strict
