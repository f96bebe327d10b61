"""One pass: from the caches and the latest readings to a plan for each node. It does no I/O."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from joulie.api.hosts import sleep_of
from joulie.api.times import parse_time
from joulie.api.twin import (
    NodeTwin,
    PowerMeasurement,
    SleepPhase,
    SleepStatus,
    TwinSpec,
    TwinStatus,
)
from joulie.config.catalog import catalog_or_builtin
from joulie.control import topology
from joulie.control.columns import Floats, NodeClass
from joulie.control.conditions import AGENT_ASLEEP, Finding, agent_reporting
from joulie.control.families import Families
from joulie.control.intent import Intent, Situation, decide
from joulie.control.partition import (
    POLICY_NAMES,
    Partition,
    PerformancePods,
    Reason,
    Snapshot,
    partition,
)
from joulie.control.status import Figures, planned_status
from joulie.control.topology import Facility
from joulie.control.twin import Readings, predict
from joulie.controller.adaptive.strategy import Strategy
from joulie.controller.cluster import ClusterCache, last_gpu_result
from joulie.controller.members import Member, Verdict
from joulie.controller.settings import Settings


class NodeReading(NamedTuple):
    source: str
    watts: float = math.nan
    trend_w_per_min: float = math.nan


@dataclass(frozen=True)
class PowerRound:
    """One measurement of the fleet."""

    taken_at: float
    nodes: Mapping[str, NodeReading]
    otherwise: NodeReading  # for a node that has joined since


class Target(NamedTuple):
    """What one node's twin should say."""

    intent: Intent
    spec: TwinSpec
    status: TwinStatus  # without measurements and conditions


@dataclass(frozen=True)
class Plan:
    """Never changed once made, so metrics may read it from another thread."""

    targets: Mapping[str, Target] = field(default_factory=dict)
    figures: Mapping[str, Figures] = field(default_factory=dict)  # empty until first measured
    sleep_phases: Mapping[str, SleepPhase] = field(default_factory=dict)  # of those not awake
    # The record that each step was decided on, and the one to store in its place.
    sleep_moves: Mapping[str, tuple[SleepStatus, SleepStatus]] = field(default_factory=dict)
    recheck_at: float = math.inf

    def is_dark(self, node: str) -> bool:
        """Whether its agent and its exporters are expected to be silent."""
        return self.sleep_phases.get(node, "closing") != "closing"


class Planner:
    def __init__(self, cluster: ClusterCache, settings: Settings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._catalog = catalog_or_builtin(settings.catalog_path)
        self._members: dict[str, Member] = {}
        self._decided: dict[Situation, tuple[Intent, TwinStatus]] = {}
        census = cluster.pods.census
        self._strategy = Strategy(cluster, census, settings, self._catalog) if census else None

    def plan(self, power: PowerRound | None, facility: Facility | None, now: float) -> Plan:
        cluster = self._cluster
        eligible = sorted(name for name in cluster.nodes.items if not cluster.exclusion(name))
        self._members = {name: self._member(name) for name in eligible}
        phases = {
            name: phase
            for name in cluster.sleepers
            if (phase := sleep_of(cluster.nodes.items[name], cluster.twin_of(name)).phase)
            != "awake"
        }
        plan = Plan(sleep_phases=phases)
        if not eligible:
            return plan
        if self._strategy:
            verdicts, moves, recheck_at = self._strategy.decide(
                self._members, self._package_watts(power), self._air_c(facility), now
            )
            plan = replace(plan, sleep_moves=moves, recheck_at=recheck_at)
        else:
            split = self._partition(now)
            classes, reasons = split.classes.tolist(), split.reasons.tolist()
            verdicts = list(map(Verdict, map(NodeClass, classes), map(Reason, reasons)))
        plan = replace(plan, targets=self._targets(verdicts, plan, now))
        if power is None or facility is None:
            return plan
        figures = self._figures(list(plan.targets.values()), power, facility)
        return replace(plan, figures=dict(zip(eligible, figures, strict=True)))

    def _member(self, name: str) -> Member:
        node, published = self._cluster.nodes.items[name], self._cluster.hardware_of(name)
        hardware = published.status if published else None
        known = self._members.get(name)
        if known and known.node is node and known.hardware is hardware:
            return known
        return Member.of(node, hardware, self._catalog, self._settings.gpu_product_labels)

    def _package_watts(self, power: PowerRound | None) -> Floats:
        """What a node without GPUs reads, unless the whole host is metered."""
        if power is None or self._settings.node_power.scope == "host":
            return np.full(len(self._members), np.nan)
        return np.array([power.nodes.get(name, power.otherwise).watts for name in self._members])

    def _air_c(self, facility: Facility | None) -> Floats:
        places = [member.place for member in self._members.values()]
        return topology.ambient_c(places, facility or Facility())

    def _partition(self, now: float) -> Partition:
        settings, census, members = self._settings, self._cluster.pods, self._members
        pods = None
        if census.informer.current:
            on_node = np.array([census.performance.get(name, 0) for name in members])
            pods = PerformancePods(on_node, census.performance.total())
        profiles = (m.node.metadata.labels.get(settings.profile_label) for m in members.values())
        snapshot = Snapshot(
            Families([member.facts.family for member in members.values()]),
            np.array([profile == "performance" for profile in profiles]),
            pods,
        )
        return partition(snapshot, settings.partition, now, settings.interval)

    def _targets(self, verdicts: Sequence[Verdict], plan: Plan, now: float) -> dict[str, Target]:
        cluster, settings = self._cluster, self._settings
        policy = POLICY_NAMES[settings.partition.policy]
        earlier, self._decided = self._decided, {}
        targets = {}
        for (name, member), verdict in zip(self._members.items(), verdicts, strict=True):
            twin = cluster.twin_of(name)
            agent = AGENT_ASLEEP if plan.is_dark(name) else _agent(member, twin, now)
            situation = Situation(
                member.facts,
                member.governors,
                verdict.node_class,
                verdict.reason,
                agent if cluster.hardware.current else None,
                last_gpu_result(twin),
                name in cluster.pods.multi_gpu,
                verdict.limit,
                verdict.sleep_allowed,
            )
            if (decision := self._decided.get(situation)) is None:
                if (decision := earlier.get(situation)) is None:
                    intent = decide(situation, policy, settings.caps, settings.governors)
                    decision = intent, planned_status(intent)
                self._decided[situation] = decision
            intent, status = decision
            if verdict.status:
                status = structs.replace(status, adaptive=verdict.status)
            targets[name] = Target(intent, intent.spec(name), status)
        return targets

    def _figures(
        self, targets: Sequence[Target], power: PowerRound, facility: Facility
    ) -> list[Figures]:
        places = [member.place for member in self._members.values()]
        readings = [power.nodes.get(name, power.otherwise) for name in self._members]
        rated = [target.status.power_measurement or PowerMeasurement() for target in targets]
        budget_w = np.array([figures.node_capped_power_w for figures in rated], dtype=float)
        # Against unknown ratings a reading predicts nothing; `predict` would call the node idle.
        power_w = np.where(np.isnan(budget_w), np.nan, [reading.watts for reading in readings])
        air_c = topology.ambient_c(places, facility)
        predicted = predict(
            Readings(
                power_w=power_w,
                budget_w=budget_w,
                tdp_w=np.array([figures.node_tdp_w for figures in rated], dtype=float),
                ambient_c=air_c,
                feed_w=topology.feed_w(places, budget_w, facility),
            ),
            self._settings.twin,
        )
        columns = [
            predicted.headroom,
            predicted.cooling_stress,
            predicted.psu_stress,
            predicted.pue,
        ]
        if self._strategy:
            columns.append(air_c)  # the extender prefers cool zones
        return [
            Figures(source, power.taken_at, watts, trend, *scores)
            for (source, watts, trend), scores in zip(
                readings, np.column_stack(columns).tolist(), strict=True
            )
        ]


def _agent(member: Member, twin: NodeTwin | None, now: float) -> Finding:
    """An agent's silence counts from the moment that its node woke."""
    heard_at = member.heard_at
    if heard_at and twin and twin.status.sleep and twin.status.sleep.cycles:
        heard_at = max(heard_at, parse_time(twin.status.sleep.since) or 0.0)
    return agent_reporting(member.facts, heard_at, now)
