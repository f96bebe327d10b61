"""The promises that must hold at every moment. No check believes a status that Joulie writes."""

from collections import defaultdict

from joulie.api import labels
from tests.faults import fleet, truth
from tests.faults.deadlines import API, BOUND_IN_DEADLINES, Allowance, Deadline, path_to
from tests.faults.energy import EnergyWatch
from tests.faults.jobs import JobWatch
from tests.faults.people import marks_of
from tests.faults.pods import DisruptionWatch, WaitWatch
from tests.faults.power import BudgetWatch, Resets


class Checker:
    """Shows each moment to every check, and makes the checks of single nodes itself."""

    def __init__(self, as_found, findings):
        self.as_found, self.findings = as_found, findings
        # A GPU fault may cost a node its clock lock, which the agent is slow to issue again.
        self.may_lack_lock = set()
        self._resets = Resets(as_found, findings)
        self.budgets = {name: BudgetWatch(name, self._resets, findings) for name in fleet.BUDGETS}
        self.energy = EnergyWatch(findings)
        tenants = WaitWatch(findings), DisruptionWatch(findings), JobWatch(findings)
        self._watches = self._resets, *self.budgets.values(), *tenants, self.energy
        self._slowed, self._unmanaged = {}, {}  # deadlines by node
        self._allowances = defaultdict(lambda: Allowance(BOUND_IN_DEADLINES * findings.deadline))
        self._down_since = {}

    @property
    def excused(self):
        """The budgets and the nodes that have a deadline open."""
        budgets = (name for name, watch in self.budgets.items() if watch.is_excused)
        return {*budgets, *self._resets.open, *self._slowed}

    def look(self, moment):
        for watch in self._watches:
            watch.look(moment)
        for node in self.as_found:
            twin = moment.objects.twins.get(node)
            if moment.hindrances & {f"reset-{node}", f"tool-{node}"}:
                self.may_lack_lock.add(node)
            elif twin and not truth.plans_clock_lock(twin) and not moment.hindrances:
                self.may_lack_lock.discard(node)
            self._check_taints(node, moment)
            self._check_performance(node, moment)
        self.check_foreign_marks(moment.objects)
        for machine in moment.machines.values():
            self._check_sleep(machine, moment)

    def _check_sleep(self, machine, moment):
        node = machine.name
        if machine.power_state == "On":
            self._down_since.pop(node, None)
            return
        self.findings.counts["shutdowns"] += node not in self._down_since
        # Nothing changes a pod's phase while its node is down.
        since = self._down_since.setdefault(node, moment.now)
        if moment.objects.asked_at > since and machine.power_state != "PoweringOn":
            for name, pod in truth.pods_on(node, moment.objects).items():
                if pod["status"]["phase"] == "Running":
                    self.findings.broken("sleep", node, f"it was shut down under {name}")

    def _check_performance(self, node, moment):
        allowance = self._allowances[node]
        if deadline := self._slowed.get(node):
            paused, age = moment.hindrances & (path_to(node) | {"controller"}), deadline.age
            deadline.advance(moment.now, paused=paused)
            allowance.spend(moment.now, deadline.age - age)
        if (machine := moment.machines.get(node)) is None:
            return
        pods = truth.pods_on(node, moment.objects)
        standard = {name for name, pod in pods.items() if not truth.is_performance(pod)}
        spared = {card for name in standard for card in moment.cards.get(name, ())}
        ceiling = moment.objects.ceilings.get(node, {})
        if len(standard) == len(pods) or machine.power_state != "On":
            self._slowed.pop(node, None)
        elif truth.held_back(machine, self.as_found[node], ceiling, spared):
            deadline = self._slowed.setdefault(node, Deadline(moment.now, self.findings.deadline))
            if deadline.ran_out:
                self.findings.broken("performance", node, f"still held back after {deadline}")
            elif allowance.is_spent(moment.now):
                self.findings.broken("performance", node, "held back again and again")
        elif deadline:
            self.findings.delays["limit lifted for a performance pod"].append(deadline.age)
            del self._slowed[node]

    def _check_taints(self, name, moment):
        """A node that Joulie no longer manages is steered no more. A budget may still close it."""
        node = moment.objects.nodes.get(name)
        keys = (*fleet.STANDBY_TAINTS, labels.CONSOLIDATION_TAINT)
        left = node and not truth.is_managed(node) and [k for k in keys if truth.has_taint(node, k)]
        if not left:
            if deadline := self._unmanaged.pop(name, None):
                self.findings.delays["taints off an unmanaged node"].append(deadline.age)
            return
        deadline = self._unmanaged.setdefault(name, Deadline(moment.now, self.findings.deadline))
        deadline.advance(moment.now, paused=moment.hindrances & (API | {"controller"}))
        if deadline.ran_out:
            self.findings.broken("taints", name, f"is not managed, yet has {left} after {deadline}")

    def check_foreign_marks(self, objects):
        for name, node in objects.nodes.items():
            if lost := objects.foreign.get(node["metadata"]["uid"], set()) - marks_of(node):
                self.findings.broken("foreign marks", name, f"lost {sorted(lost)}")
