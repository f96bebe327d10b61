"""Made-up histories of a cluster, shown to the checker one second at a time."""

from collections import deque
from statistics import fmean
from types import SimpleNamespace as Thing

from joulie.api import labels
from joulie.api.energy import JOULES_PER_KWH
from joulie.api.times import format_time
from tests.faults import fleet
from tests.faults.checker import Checker
from tests.faults.findings import Findings
from tests.faults.people import Terms, pod_template
from tests.faults.truth import Moment, Objects

START = 1_800_000_000
WEB, GPU = "web-0", "gpu-0"


def machine(name, socket=165, cards=700, wall=300, state="On", locked=()):
    """A machine of the fleet with these limits. By default they are as they were found."""

    def card(index, watts):
        governor = Thing(preset="efficient" if index in locked else "auto")
        return Thing(lost=False, limit=Thing(enforced_w=watts), governor=governor)

    limits = cards if isinstance(cards, list) else [cards] * 4 * (name in fleet.GPU_NODES)
    return Thing(
        name=name,
        power_state=state,
        host=Thing(power_w=wall, energy_j=0.0),
        sockets=[Thing(limit=Thing(enforced_w=socket))] * 2,
        gpus=[card(*each) for each in enumerate(limits)],
    )


def node(name, *taints, managed=True, cordoned=False):
    rack = "gpu" if name in fleet.GPU_NODES else "cpu"
    own = {labels.MANAGED: str(managed).lower(), labels.RACK: rack, fleet.SITE: "lab"}
    tainted = [{"key": key, "effect": "NoSchedule"} for key in taints]
    return {
        "metadata": {"name": name, "uid": name, "labels": own, "annotations": {}},
        "spec": {"taints": tainted, "unschedulable": cordoned},
        "status": {"allocatable": {"cpu": "96"}},
    }


def pod(on=None, *, service=None, ready=True, **details):
    made = pod_template(**details, **({"nodeName": on} if on else {}))
    made["metadata"]["labels"] = {"app": service}
    conditions = [{"type": "Ready", "status": str(ready)}] if on else []
    return made | {"status": {"phase": "Running" if on else "Pending", "conditions": conditions}}


def job(annotations, *, suspend, ended=None):
    metadata = {"annotations": annotations, "creationTimestamp": format_time(START)}
    conditions = [{"type": ended, "status": "True"}]
    return {
        "metadata": metadata,
        "spec": {"suspend": suspend},
        "status": {"conditions": conditions},
    }


class History:
    """The fleet is idle and Joulie is faultless, but for what `lasts` is told."""

    def __init__(self):
        self.now, self.broken, self.said = START, set(), []
        self.findings = Findings(lambda promise, *_: self.broken.add(promise), self.said.append, 10)
        self.checker = Checker({name: machine(name) for name in fleet.NODES}, self.findings)
        self._joules = dict.fromkeys(fleet.NODES, 0.0)
        self._books = {"through": START, "joules": 0.0, "seconds": 0.0, "gap": 0.0}
        self._stored, self._watts = dict(self._books), deque(maxlen=fleet.RATE_WINDOW)

    def lasts(self, seconds, *machines, down=(), terms=(), cards=(), ahead=0, books=(), **objects):
        """Gives the promises that have been broken so far.

        `terms` has the limit and the members of budgets, and `books` is for `_account`.
        """
        terms = {name: Terms(limit, frozenset(own)) for name, (limit, own) in dict(terms).items()}
        nodes = {name: node(name) for name in fleet.NODES}
        nodes |= {each["metadata"]["name"]: each for each in objects.pop("nodes", ())}
        usual = {kind: {} for kind in ("pods", "twins", "ceilings", "jobs", "foreign", "services")}
        usual |= {"owed_jobs": frozenset(), "removed": frozenset(), "windows": (), "nodes": nodes}
        fleet_now = {name: machine(name) for name in fleet.NODES} | {m.name: m for m in machines}
        for _ in range(seconds):
            self.now += 1
            for name, each in fleet_now.items():
                self._joules[name] = each.host.energy_j = self._joules[name] + each.host.power_w
            accounts = self._account(sum(m.host.power_w for m in fleet_now.values()), **dict(books))
            seen = Objects(self.now, **usual | {"accounts": accounts} | objects)
            self.moment = Moment(
                self.now, fleet_now, dict(cards), seen, terms, frozenset(down), ahead
            )
            self.checker.look(self.moment)
        return self.broken

    def _account(self, watts, joules=1.0, seconds=1.0, gap=0, stored=True):
        """Books these shares of a second's joules and node-seconds, with so many nodes as a gap."""
        books = self._books
        self._watts.append(watts)
        books["through"] = self.now
        books["joules"] += joules * fmean(self._watts)
        books["seconds"] += seconds * len(fleet.NODES)
        books["gap"] += gap
        if stored and self.now % 5 == 0:
            self._stored = dict(books)
        stored = self._stored
        spec = {
            "since": format_time(START),
            "through": format_time(stored["through"]),
            "total": {"kWh": stored["joules"] / JOULES_PER_KWH},
            "coverage": {
                "nodeHours": stored["seconds"] / 3600,
                "gapNodeHours": stored["gap"] / 3600,
            },
        }
        return {by: {"spec": spec | {"by": by}} for by in ("namespace", "workload", "node")}
