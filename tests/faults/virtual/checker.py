"""Joulie's promises, judged on the truth alone after every step that has changed it.

A promise that takes time has a grace. That starts anew once the faults of the parties that it
depends on are over, but never later than `LONGEST_EXTENSION_S` after it first began.
"""

import json
import math
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass

from joulie.api import labels
from joulie.api.energy import JOULES_PER_KWH
from joulie.api.jobs import parse_job_duration
from joulie.api.times import parse_time
from joulie.sim.world.sleep import PowerState
from tests.faults.virtual.cluster import SCHEDULER
from tests.faults.virtual.servers import (
    BOOT_S,
    BUDGETS,
    MACHINES,
    RATE_WINDOW_S,
    SHUTDOWN_S,
    STEADY,
)
from tests.faults.virtual.services import SLEEP_TIMEOUT_S
from tests.faults.virtual.store import value_at
from tests.faults.virtual.world import CONTROLLER

GRACE_S = 10
POD_GRACE_S = SHUTDOWN_S + BOOT_S + 30
RETRY_S = 20  # after a fault, for a back-off to run out or an agent's next pass to come
LONGEST_EXTENSION_S = 100
LONGEST_POD_EXTENSION_S = 300  # a wait for a boot may meet two bursts of faults
_ACCOUNTS_TRAIL_S = 50  # a measurement and a write
STAKES = (
    *("tightenings", "shutdowns", "wakes", "evictions", "performance pods held back"),
    *("pods that waited", "held Jobs started", "Jobs suspended", "writes of accounts"),
)
_EVERYONE = CONTROLLER, SCHEDULER, *(machine.name for machine in MACHINES)


@dataclass
class Deadline:
    since: float
    grace: float
    parties: tuple
    longest_extension: float = LONGEST_EXTENSION_S

    def has_passed(self, world):
        calm_at = max(world.disturbed_until[party] for party in self.parties) + RETRY_S
        begins = min(max(self.since, calm_at), self.since + self.longest_extension)
        return world.now > begins + self.grace


class Findings:
    """What the checker has seen in one episode, or in several together."""

    def __init__(self):
        self.broken = {}  # by promise and subject, the first breach
        self.stakes = Counter()
        self.seconds = Counter()  # summed over the budgets
        self.highest = defaultdict(float)

    def add(self, other):
        self.stakes += other.stakes
        self.seconds += other.seconds
        for what, figure in other.highest.items():
            self.saw(what, figure)

    def saw(self, what, figure):
        self.highest[what] = max(self.highest[what], figure)


class Checker:
    def __init__(self, world, cluster):
        self.findings = Findings()
        self._world, self._cluster, self._store = world, cluster, cluster.store
        self._checked = -1, 0.0  # the truth's count of changes, and when
        self._limits, self._earlier_limits = {}, defaultdict(list)
        self._excused_nodes, self._sleep_phases = {}, {}
        self._over = Counter()  # the budgets in each state, since the last check
        self._held_back, self._waiting = {}, {}
        self._job_deadlines, self._suspended_jobs = {}, set()
        self._evicted_at, self._accounts = {}, {}
        self._fleet_watts, self._is_released = set(), False
        for kind, listener in (
            ("PowerBudget", self._budget_changed),
            ("Node", self._node_changed),
            ("Job", self._job_changed),
            ("EnergyAccount", self._account_changed),
            ("ConfigMap", self._released),
        ):
            self._store.listeners[kind].append(listener)
        cluster.on_disruption.append(self._disrupting)
        for server in cluster.servers.values():
            server.on_power.insert(0, self._power_changed)

    def check(self):
        world = self._world
        changes, checked_at = self._checked
        if changes == world.changes and world.now < checked_at + 1:
            return
        self._checked = world.changes, world.now
        for state, count in self._over.items():
            self.findings.seconds[state] += count * (world.now - checked_at)
        self._fleet_watts.add(sum(s.node.power.wall for s in self._cluster.servers.values()))
        self._check_budgets()
        self._check_pods()
        for key, deadline in self._job_deadlines.items():
            if world.now > deadline:
                self.fail("held Job", key, "is still held at its deadline")

    def fail(self, promise, subject, what):
        if (promise, subject) not in self.findings.broken:
            text = f"{promise}: {subject} {what}"
            self.findings.broken[promise, subject] = f"at {self._world.now:.3f} s, {text}"
            self._world.note(f"BROKEN {text}")

    def crashed(self, party, exception):
        self.fail("no crash", party, "raised\n" + "".join(traceback.format_exception(exception)))

    def _released(self, _):
        """A release lifts every ceiling."""
        self._is_released = True

    def _budget_changed(self, revision):
        name, limit = revision.key, revision.value["spec"]["limitWatts"]
        budget = next(each for each in BUDGETS if each.name == name)
        if limit < (earlier := self._limits.get(name, math.inf)):
            deadline = Deadline(self._world.now, GRACE_S, (CONTROLLER, *budget.nodes))
            self._earlier_limits[name].append((earlier, deadline))
            servers = (self._cluster.servers[node] for node in budget.nodes)
            worst = sum(server.worst_watts(budget.host_watts) for server in servers)
            self.findings.stakes["tightenings"] += worst > limit and earlier < math.inf
        self._limits[name] = limit

    def _check_budgets(self):
        """An excused node counts at its floor, and a lowered limit leaves the earlier in force."""
        world, findings, self._over = self._world, self.findings, Counter()
        excused = {n: d for n, d in self._excused_nodes.items() if not d.has_passed(world)}
        self._excused_nodes = excused
        for budget in () if self._is_released else BUDGETS:
            if (limit := self._limits.get(budget.name)) is None:
                continue
            earlier = self._earlier_limits[budget.name]
            earlier[:] = [each for each in earlier if not each[1].has_passed(world)]
            allowed = max([limit, *(watts for watts, _ in earlier)])
            worst = wall = judged = 0.0
            for server in map(self._cluster.servers.get, budget.nodes):
                most, draw = server.worst_watts(budget.host_watts), server.node.power.wall
                worst, wall, own = worst + most, wall + draw, max(most, draw)
                floor = budget.host_watts + server.floor_watts
                judged += min(own, floor) if server.name in excused else own
            is_broken = judged > allowed + 1e-3
            if is_broken:
                self.fail("power budget", budget.name, f"may draw {judged:.0f} W of {allowed} W")
            self._over["in all"] += 1
            self._over["with an excuse at hand"] += bool(earlier or excused.keys() & budget.nodes)
            for what, watts in (("hardware limits", worst), ("wall power", wall)):
                findings.saw(f"{what}, % of a limit", 100 * watts / limit)
                self._over[f"{what} over, {'not ' * is_broken}excused"] += watts > limit + 1e-3

    def _excuse(self, name, seconds, *others):
        self._excused_nodes[name] = Deadline(self._world.now, seconds + GRACE_S, (name, *others))

    def _power_changed(self, server):
        name, stakes = server.name, self.findings.stakes
        # Waking needs the controller. After a mere reboot the agent has its ceiling in the journal.
        others = (CONTROLLER, *self._neighbours(name)) if self._sleep_phases.get(name) else ()
        if server.state is PowerState.STOPPING:
            stakes["shutdowns"] += 1
            for pod in self._cluster.pods_on(server):
                self.fail("shutdown", name, f"is shut down under {pod.key}")
        elif server.state is PowerState.BOOTING:
            stakes["wakes"] += server.state_at(self._world.now - 1e-4) is PowerState.OFF
            self._excuse(name, 2 * BOOT_S, *others)
        elif server.state is PowerState.OFF:
            self._excused_nodes.pop(name, None)
        else:
            excuse = self._excused_nodes.get(name)
            self._excuse(name, 0, *others, *(excuse.parties if excuse else ()))

    def _neighbours(self, name):
        return [node for budget in BUDGETS if name in budget.nodes for node in budget.nodes]

    def _node_changed(self, revision):
        name, node = revision.key, revision.value
        for taint in self._cluster.foreign_taints[name]:
            if taint not in node["spec"].get("taints", ()):
                self.fail("others' taints", name, f"has lost {taint['key']}")
        record = value_at(node, ("metadata", "annotations", labels.SLEEP_RECORD))
        phase = record and json.loads(record)["sleep"]["phase"]
        before, self._sleep_phases[name] = self._sleep_phases.get(name), phase
        # A node that is told to stop gives up its watts, and gets them back if it stays on.
        if phase == "stopping" != before:
            self._excuse(name, SLEEP_TIMEOUT_S + RETRY_S, CONTROLLER)
        elif before == "stopping" != phase and self._cluster.servers[name].state is PowerState.ON:
            self._excuse(name, 0, CONTROLLER, *self._neighbours(name))

    def _check_pods(self):
        world, findings, held_back, waiting = self._world, self.findings, {}, {}
        for key, pod in self._cluster.pods.items():
            if pod.task and pod.owner.work.performance and self._is_limited(pod):
                parties = CONTROLLER, pod.server.name
                held_back[key] = self._held_back.get(key) or Deadline(world.now, GRACE_S, parties)
            elif not pod.task and (pod.chosen or self._cluster.has_room_for(pod)):
                fresh = Deadline(world.now, POD_GRACE_S, _EVERYONE, LONGEST_POD_EXTENSION_S)
                waiting[key] = self._waiting.get(key) or fresh
        findings.stakes["performance pods held back"] += len(held_back.keys() - self._held_back)
        ended = (self._waiting[key] for key in self._waiting.keys() - waiting)
        findings.stakes["pods that waited"] += sum(world.now > e.since + BOOT_S for e in ended)
        self._held_back, self._waiting = held_back, waiting
        for promise, verb, deadlines in (
            ("performance pod", "held back", held_back),
            ("stranded pod", "waiting though a node has room", waiting),
        ):
            for key, deadline in deadlines.items():
                findings.saw(f"seconds of a pod {verb}", seconds := world.now - deadline.since)
                if deadline.has_passed(world):
                    self.fail(promise, key, f"has been {verb} for {seconds:.0f} s")

    def _is_limited(self, pod):
        """Whether the pod has a limit that its node's ceiling does not call for."""
        node, cards = pod.server.node, pod.task.gpus
        hardware = self._store.objects["NodeHardware"].get(pod.server.name)
        ceiling = value_at(hardware, ("spec", "ceiling")) or {}
        if node.cpu_caps[0] < min(
            node.socket.tdp_watts, ceiling.get("cpuWattsPerSocket", math.inf)
        ):
            return True
        unspent = ceiling.get("gpuWatts", math.inf) - sum(node.gpu_caps) > len(node.gpu_caps)
        is_capped = any(node.gpu_caps[card] < node.gpu.max_cap_watts for card in cards)
        return (is_capped and unspent) or any(node.gpu_clock_limits[card] < 1 for card in cards)

    def _disrupting(self, pod):
        workload, now = pod.owner, self._world.now
        self.findings.stakes["evictions"] += 1
        unavailable = workload.wanted - workload.ready + pod.ready
        if pod.ready and unavailable > (workload.max_unavailable or math.inf):
            self.fail("disruption budget", workload.name, f"is left {unavailable} pods short")
        # With or without a budget, the replacement of one pod is awaited before the next goes.
        if earlier := self._evicted_at.get(workload):
            new = [each for each in workload.pods if each.created_at >= earlier]
            if unavailable > 1 and not any(each.was_ready for each in new):
                self.fail("disruption budget", workload.name, "loses two pods at once")
        self._evicted_at[workload] = now

    def _job_changed(self, revision):
        key, job, now = revision.key, revision.value, self._world.now
        notes, suspended = job["metadata"]["annotations"], job["spec"]["suspend"]
        if revision.deleted:
            self.fail("held Job", key, "is deleted")
        elif suspended and job["metadata"]["generation"] == 1:
            self._job_deadlines.setdefault(
                key, now + parse_job_duration(notes[labels.START_WITHIN])
            )
        elif suspended and key not in self._suspended_jobs:
            self._suspended_jobs.add(key)
            self.findings.stakes["Jobs suspended"] += 1
            if labels.SUSPENDABLE not in notes:
                self.fail("held Job", key, "is suspended without its consent")
        elif not suspended:
            self._suspended_jobs.discard(key)
            self.findings.stakes["held Jobs started"] += bool(self._job_deadlines.pop(key, None))

    def _account_changed(self, revision):
        """The accounts of a grouping cover each second once, and add up to what the meters saw."""
        spec = revision.value["spec"]
        self.findings.stakes["writes of accounts"] += 1
        before = self._accounts.get(revision.key)
        self._accounts[revision.key] = spec
        if before and (spec["since"] != before["since"] or spec["through"] < before["through"]):
            self.fail("energy", revision.key, "no longer covers what it did")
        days = [each for each in self._accounts.values() if each["by"] == spec["by"]]
        since, through = self._span(days)
        node_s = 3600 * sum(each["coverage"]["nodeHours"] for each in days)
        seconds = through - since - any(each.get("suspended", False) for each in days)
        if abs(node_s / len(MACHINES) - seconds) > 0.01:
            self.fail(
                "energy", spec["by"], f"has {node_s / len(MACHINES):.1f} s of {seconds:.0f} s"
            )
        if spec["by"] == "node":
            self._check_steady_node(days, seconds)
        parts = [*spec.get("rows", ()), *([spec.get("idle", {})] if spec["by"] != "node" else ())]
        if abs(sum(part.get("kWh", 0) for part in parts) - _kwh(spec)) > 1e-4:
            self.fail("energy", revision.key, "has rows that do not add up to its total")

    def _span(self, days):
        times = [parse_time(day[end]) for day in days for end in ("since", "through")]
        return min(times) - self._world.epoch, max(times) - self._world.epoch

    def _check_steady_node(self, days, seconds):
        """Its power never changes and its history is whole, so its energy must be exact."""
        watts = self._cluster.servers[STEADY.name].node.power.wall
        rows = (row for day in days for row in day.get("rows", ()) if row["name"] == STEADY.name)
        counted_s = sum(row["kWh"] for row in rows) * JOULES_PER_KWH / watts
        if abs(counted_s - seconds) > 0.1:
            self.fail("energy", STEADY.name, f"is charged for {counted_s:.1f} s of {seconds:.0f} s")

    def check_energy(self, begun_by, skew):
        """Compare the whole fleet's accounts with its meters, once the faults are over.

        A reading trails by up to its window, and a wrong clock moves it further. For that long,
        the accounts may have the fleet's highest power in the place of its lowest, or the reverse.
        """
        swing_w = max(self._fleet_watts) - min(self._fleet_watts)
        doubt_kwh = (RATE_WINDOW_S + skew) * swing_w / JOULES_PER_KWH + 1e-5
        for by in ("namespace", "workload", "node"):
            if not (days := [each for each in self._accounts.values() if each["by"] == by]):
                self.fail("energy", by, "has no account")
                continue
            since, through = self._span(days)
            if since > begun_by or through < self._world.now - _ACCOUNTS_TRAIL_S - skew:
                self.fail("energy", by, f"covers only the time from {since} to {through} s")
            servers = self._cluster.servers.values()
            joules = (each.joules_at(through) - each.joules_at(since) for each in servers)
            true_kwh, total_kwh = sum(joules) / JOULES_PER_KWH, sum(map(_kwh, days))
            gap_kwh = sum(day["coverage"].get("gapKWh", 0) for day in days)
            error = abs(total_kwh / true_kwh - 1)
            self.findings.saw("error of the accounts' total, gaps included, %", 100 * error)
            if not total_kwh - doubt_kwh <= true_kwh <= total_kwh + gap_kwh + doubt_kwh:
                self.fail("energy", by, f"has {total_kwh:.3f} kWh of {true_kwh:.3f} kWh")

    def unsettled(self):
        """What is not yet as it should be without faults, or after a release."""
        found = [f"{key} does not run" for key, pod in self._cluster.pods.items() if not pod.task]
        found += [
            f"{key} is suspended" for key in sorted({*self._job_deadlines, *self._suspended_jobs})
        ]
        for name, server in self._cluster.servers.items():
            faults = self._left_over(server) if self._is_released else self._out_of_step(server)
            found += [f"{name} {each}" for each in faults]
        return found

    def _own_taints(self, server):
        taints = self._cluster.taints(server.name)
        return [taint for taint in taints if taint["key"].startswith("joulie.io/")]

    def _out_of_step(self, server):
        hard = [t["key"] for t in self._own_taints(server) if t["effect"] == "NoSchedule"]
        if hard != ([] if server.state is PowerState.ON else [labels.SLEEP_TAINT]):
            yield f"is {server.state.value} with the taints {hard}"
        if server.name not in self._store.objects["NodeTwin"]:
            yield "has no twin"
        if server.state is not PowerState.ON:
            if self._sleep_phases[server.name] != "asleep":
                yield f"is {server.state.value} in the phase {self._sleep_phases[server.name]}"
            return
        hardware = self._store.objects["NodeHardware"].get(server.name)
        given = value_at(hardware, ("spec", "ceiling", "id"))
        if not given or value_at(hardware, ("status", "cpu", "ceiling", "id")) != given:
            yield "has not confirmed a ceiling"

    def _left_over(self, server):
        node, stored = server.node, self._store.get("Node", server.name)["metadata"]
        if server.state is not PowerState.ON:
            yield f"is {server.state.value}"
        if server.limit_watts < server.rated_watts or min(node.gpu_clock_limits, default=1) < 1:
            yield "is limited"
        yield from (f"has the taint {taint['key']}" for taint in self._own_taints(server))
        yield from (f"has the annotation {key}" for key in sorted(stored.get("annotations", ())))
        if labels.POWER_PROFILE in stored["labels"]:
            yield "has a profile"


def _kwh(spec):
    return spec.get("total", {}).get("kWh", 0)
