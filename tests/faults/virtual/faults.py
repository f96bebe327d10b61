"""Draws the faults. Most wait for an occasion until their burst ends, and count if one comes."""

import itertools

from joulie.api import labels
from joulie.sim.world.sleep import PowerState
from tests.faults.virtual.channels import CUT_OFF, EVENT_FAULTS, WRITE_FAULTS
from tests.faults.virtual.cluster import SCHEDULER, SLOW_BINDING, Workload, work
from tests.faults.virtual.servers import (
    BMC_FAULTS,
    BOOT_S,
    HANGS_BUT_ACTS,
    NO_READINGS,
    STALE,
    STEADY,
)
from tests.faults.virtual.services import DISK_FULL, SLEEP_RECHECK_S
from tests.faults.virtual.world import CONTROLLER, NO_EXCUSE, Fault

LONGEST_FAULT_S = 20
KILLED, TERMINATED, SKEWED = "killed", "terminated", "clock skewed"
REBOOT, TWIN_DELETED, LATE_POD = "reboot", "twin deleted", "pod is bound to a closing node"
WEIGHTS = {
    **dict.fromkeys(EVENT_FAULTS, 9),
    **dict.fromkeys(WRITE_FAULTS, 6),
    **dict.fromkeys(BMC_FAULTS, 3),
    **dict.fromkeys((HANGS_BUT_ACTS, STALE), 10),  # these seldom find an occasion
    DISK_FULL: 5,
    CUT_OFF: 3,
    KILLED: 3,
    TERMINATED: 2,
    SKEWED: 3,
    REBOOT: 1,
    SLOW_BINDING: 1,
    LATE_POD: 2,
    NO_READINGS: 1,
    TWIN_DELETED: 1,
}

_OF_AN_AGENT = "Node", "NodeTwin", "NodeHardware"
_OF_THE_CONTROLLER = (
    *(*_OF_AN_AGENT, "Node", "Pod", "Pod", "Job"),
    *("PowerBudget", "DemandResponse", "EnergyAccount"),
)
_MOST_SKEW_S = {CONTROLLER: 30}  # much more would use up the margin before a Job's deadline
_MOST_SKEW_OF_A_NODE_S = 1200


class Injector:
    """Each episode has a mix of its own, since some faults keep others from ever mattering."""

    def __init__(self, world, cluster, processes):
        self._world, self._cluster, self._processes = world, cluster, processes
        self._chance, self._nodes = world.chance, list(cluster.servers)
        self._weights = [weight * self._chance.choice((0, 1, 1, 3)) for weight in WEIGHTS.values()]
        self.largest_skew = 0.0  # of the controller's clock
        self._burst_ends, self._closed, self._numbers = 0.0, set(), itertools.count()
        cluster.store.listeners["Node"].append(self._node_changed)

    def burst(self, seconds, draws):
        """One node gets more than its share, so that its faults meet."""
        self._burst_ends = self._world.now + seconds
        names = list(self._cluster.servers)
        self._nodes = names + [self._chance.choice(names)] * 4
        for name in self._chance.choices(list(WEIGHTS), self._weights, k=draws):
            self._world.after(0, seconds, self._inject, name)

    def _inject(self, name):
        choice = self._chance.choice
        if name in EVENT_FAULTS + WRITE_FAULTS:
            party, more = self._party(0.55), ("PodDisruptionBudget",) * (name in EVENT_FAULTS)
            kinds = (*_OF_THE_CONTROLLER, *more) if party == CONTROLLER else _OF_AN_AGENT
            self._arm(name, party, choice(kinds))
        elif name in BMC_FAULTS:  # mostly of the nodes that are about to be switched
            self._arm(name, choice(self._nodes + sorted(self._closed) * 6))
        elif name == DISK_FULL:
            self._arm(name, choice(self._nodes))
        elif name in (SLOW_BINDING, LATE_POD):
            # An operator sets SLEEP_RECHECK to more than a binding can take.
            self._arm(name, SCHEDULER, longest_delay=SLEEP_RECHECK_S - 1)
        elif name == NO_READINGS:
            self._arm(name, CONTROLLER)
        elif name in (REBOOT, TWIN_DELETED):
            (self._reboot if name == REBOOT else self._delete_twin)(choice(self._nodes))
        elif (process := self._processes[self._party(0.25)]).is_running:
            until = self._world.now + self._chance.uniform(1, LONGEST_FAULT_S)
            act = {CUT_OFF: self._cut_off, SKEWED: self._skew}.get(name, self._restart)
            act(process, Fault(name, process.party, until))

    def _party(self, controller_share):
        is_controller = self._chance.random() < controller_share
        return CONTROLLER if is_controller else self._chance.choice(self._nodes)

    def _arm(self, name, party, kind="", longest_delay=LONGEST_FAULT_S):
        """Short faults are the more common."""
        delay, lasts = (
            self._chance.triangular(0.2, s, 0.2) for s in (longest_delay, LONGEST_FAULT_S)
        )
        self._world.arm(Fault(name, party, self._burst_ends, kind, delay, lasts))

    def _cut_off(self, process, fault):
        self._world.arm(fault)
        self._world.strike(fault)
        process.channel.cut()

    def _restart(self, process, fault):
        server = self._cluster.servers.get(process.party)
        if server is None or server.state is PowerState.ON:
            self._world.strike(fault)
            (process.kill if fault.name == KILLED else process.terminate)()
            process.start_after(fault.until - self._world.now)

    def _skew(self, process, fault):
        """A clock jumps, and may jump back. A node's clock excuses nothing."""
        most = _MOST_SKEW_S.get(process.party, _MOST_SKEW_OF_A_NODE_S)
        process.skew = fault.seconds = self._chance.uniform(-most, most)
        self._world.strike(fault, self._world.now if process.party == CONTROLLER else NO_EXCUSE)
        if process.party == CONTROLLER:
            self.largest_skew = max(self.largest_skew, abs(process.skew))
        if self._chance.random() < 0.5:
            self._world.loop.call_at(fault.until, setattr, process, "skew", 0.0)

    def _delete_twin(self, name):
        if name in self._cluster.store.objects["NodeTwin"]:
            self._world.strike(Fault(TWIN_DELETED, name, self._world.now))
            self._cluster.store.delete("NodeTwin", name)

    def _reboot(self, name):
        server = self._cluster.servers[name]
        if server.state is PowerState.ON and server.machine is not STEADY:
            seconds = self._chance.uniform(BOOT_S / 2, 2 * BOOT_S)
            self._world.strike(Fault(REBOOT, name, self._world.now + seconds))
            server.boot(seconds)

    def _node_changed(self, revision):
        """The scheduler may have chosen a node just before it was tainted."""
        name, world = revision.key, self._world
        if not any(taint["key"] == labels.SLEEP_TAINT for taint in self._cluster.taints(name)):
            self._closed.discard(name)
        elif name not in self._closed:
            self._closed.add(name)
            if fault := world.armed(SCHEDULER, (LATE_POD,)):
                job = Workload(f"late{next(self._numbers)}", work("late", 4), 1, seconds=10)
                if self._cluster.bind_late(job, name, fault.seconds):
                    world.strike(fault, world.now + fault.seconds)
