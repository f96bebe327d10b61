"""The promise of the power budgets, judged by the emulated hardware.

Every reading is taken as it is, against the limit that is asked for at that moment. Watts above the
limit are excused only as far as open excuses explain them, and are reported either way.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.faults import fleet, truth
from tests.faults.deadlines import (
    BOUND_IN_DEADLINES,
    PROMISED_SECONDS,
    Allowance,
    Deadline,
)

WORST_CASE, WALL = MEASURES = "worst case", "wall power"
LOWERED, JOINED, RESET, BOOT = (
    "a lowered limit",
    "a new member",
    "a GPU reset",
    "a boot or shutdown",
)
SINGLE, UNEXCUSED = "a single reading", "no excuse"


@dataclass
class _Reset:
    deadline: Deadline
    cause: str = RESET
    seen_at: float = -math.inf  # when the hardware was last being reset
    gpu_watts: float = math.inf  # the lowest sum of limits since just before
    ceilings: list = field(default_factory=list)  # that the node has had since


class Resets:
    """The nodes whose hardware has gone back to its default limits, until the ceiling is back."""

    def __init__(self, machines, findings):
        self.open = {}
        self._machines, self._findings = dict(machines), findings

    def look(self, moment):
        for node, before in self._machines.items():
            machine = self._machines[node] = moment.machines.get(node, before)
            if machine.power_state == "Off":
                self.open.pop(node, None)
                continue
            is_switching = machine.power_state != "On"
            if is_switching or f"reset-{node}" in moment.hindrances:
                fresh = _Reset(Deadline(moment.now, self._findings.deadline))
                reset = self.open.setdefault(node, fresh)
                reset.seen_at, reset.ceilings = moment.now, []
                reset.cause = BOOT if is_switching else reset.cause
            if reset := self.open.get(node):
                reset.gpu_watts = min(reset.gpu_watts, sum(truth.gpu_limits(before)))
                paused = is_switching or moment.is_unable_to_cap(node)
                reset.deadline.advance(moment.now, paused=paused)
                self._judge(reset, machine, moment)

    def explained(self, machine):
        """The cause, and the watts of the node's limits that it explains."""
        reset, gpus = self.open.get(machine.name), sum(truth.gpu_limits(machine))
        if reset is None or reset.deadline.ran_out:
            return RESET, 0.0
        if reset.cause == RESET:
            return RESET, max(0.0, gpus - reset.gpu_watts)
        floor = fleet.LEAST_SOCKET_WATTS * len(machine.sockets)
        floor += fleet.LEAST_GPU_WATTS * sum(not gpu.lost for gpu in machine.gpus)
        return BOOT, max(0.0, sum(truth.socket_limits(machine)) + gpus - floor)

    def _judge(self, reset, machine, moment):
        node, deadline = machine.name, reset.deadline
        ceiling = moment.objects.ceilings.get(node, {})
        if moment.machines and moment.objects.asked_at > reset.seen_at:
            if ceiling not in reset.ceilings:
                reset.ceilings.append(ceiling)
            # The ceiling may have been lowered again while the agent was setting it.
            accepted = reset.ceilings if deadline.ran_out else [ceiling]
            if not all(truth.above_ceiling(machine, each) for each in accepted):
                self._findings.delays[f"ceiling back after {reset.cause}"].append(deadline.age)
                del self.open[node]
                return
        if deadline.ran_out and truth.above_ceiling(machine, ceiling):
            self._findings.broken("ceiling after a reset", node, f"not back after {deadline}")


class BudgetWatch:
    """Follows one budget. `peak` and `seconds_over` are by measure, the latter then by cause."""

    def __init__(self, name, resets, findings):
        self.peak = dict.fromkeys(MEASURES, 0.0)  # as a share of the limit
        self.seconds_over = {measure: Counter() for measure in MEASURES}
        self._name, self._resets, self._findings = name, resets, findings
        self._asked = None
        self._old_limits = []  # each with the deadline that began when it was lowered
        self._joined = {}
        self._allowance = Allowance(BOUND_IN_DEADLINES * findings.deadline)
        self._read_at, self._causes = None, {}  # of the last reading, where it was over
        self._unexplained_at = dict.fromkeys(MEASURES, -math.inf)

    @property
    def is_excused(self):
        return bool(self._old_limits or self._joined)

    def look(self, moment):
        if (asked := moment.terms.get(self._name)) is None:
            return
        self._follow(asked, moment)
        if moment.machines:
            self._read(asked, moment)

    def _follow(self, asked, moment):
        before, self._asked = self._asked, asked
        now, seconds = moment.now, self._findings.deadline
        paused = "controller" in moment.hindrances or moment.is_unable_to_cap(*asked.members)
        for deadline in (*self._joined.values(), *(each for _, each in self._old_limits)):
            deadline.advance(now, paused=paused)
        if before and asked.limit < before.limit:
            self._old_limits.append((before.limit, Deadline(now, seconds)))
        for node in asked.members - (before.members if before else set()):
            self._joined.setdefault(node, Deadline(now, seconds))
        self._end_excuses(lambda deadline: deadline.ran_out)

    def _end_excuses(self, is_over):
        self._old_limits = [each for each in self._old_limits if not is_over(each[1])]
        self._joined = {node: each for node, each in self._joined.items() if not is_over(each)}

    def _read(self, asked, moment):
        last, seconds = self._causes, moment.now - (self._read_at or moment.now)
        if set(last.values()) - {UNEXCUSED}:
            self._allowance.spend(moment.now, seconds)
        self._read_at, self._causes = moment.now, {}
        self._findings.counts["budget checks"] += 1
        for measure in MEASURES:
            watts, explained = self._watts(measure, asked, moment)
            self.peak[measure] = max(self.peak[measure], watts / asked.limit)
            if watts > asked.limit:
                self._causes[measure] = self._cause(measure, watts, explained, last, moment)
            if cause := last.get(measure):
                goes_on = cause == SINGLE and self._causes.get(measure) == UNEXCUSED
                self.seconds_over[measure][UNEXCUSED if goes_on else cause] += seconds
        if not self._causes:
            # A run with longer deadlines need not wait for them once the limit is met.
            self._end_excuses(lambda deadline: deadline.used > PROMISED_SECONDS)

    def _cause(self, measure, watts, explained, last, moment):
        limit, is_spent = self._asked.limit, self._allowance.is_spent(moment.now)
        if watts - explained.total() <= limit and not is_spent:
            return explained.most_common(1)[0][0]
        # A tick reads the files one by one, so it may see a rise and miss the fall before it.
        unexplained_at, self._unexplained_at[measure] = self._unexplained_at[measure], moment.now
        is_alone = last.get(measure) not in (SINGLE, UNEXCUSED) and not is_spent
        if is_alone and moment.now - unexplained_at > PROMISED_SECONDS:
            return SINGLE
        machines = [moment.machines[node] for node in sorted(self._asked.members)]
        limits = {m.name: truth.socket_limits(m) + truth.gpu_limits(m) for m in machines}
        why = "its allowance is spent" if is_spent else f"explained: {dict(+explained)}"
        detail = f"{measure} {watts:.0f} W, limit {limit} W; {why}; {limits}"
        self._findings.broken("budget", self._name, detail)
        return UNEXCUSED

    def _watts(self, measure, asked, moment):
        """The members' watts by that measure, and how many of them each cause explains."""
        highest = max((limit for limit, _ in self._old_limits), default=0)
        total, explained = 0.0, Counter({LOWERED: max(0, highest - asked.limit)})
        for node in asked.members:
            machine = moment.machines[node]
            most = drawn = machine.host.power_w
            if machine.power_state != "Off":
                most = fleet.BUDGETS[self._name].host_watts
                most += sum(truth.socket_limits(machine)) + sum(truth.gpu_limits(machine))
            total += (own := most if measure == WORST_CASE else drawn)
            if node in self._joined:
                explained[JOINED] += own
            else:
                cause, watts = self._resets.explained(machine)
                explained[cause] += min(watts, max(0.0, own - (most - watts)))
        return total, explained
