"""The promises to pods: none is stranded, and no disruption budget is broken."""

from dataclasses import dataclass, field

from joulie.api import labels
from tests.faults import fleet, truth
from tests.faults.deadlines import API, Deadline

WAIT_IN_DEADLINES = 9  # a BMC that has failed is read again after a minute
_LONG_WAIT_SECONDS = 30
_TO_START_A_POD = API | {"kube-scheduler", "controller", "extender", "simulator", "bmc"}


@dataclass
class _Wait:
    since: float
    seen_at: float
    deadline: Deadline  # on a clock that runs only while the pod fits a node
    is_stranded: bool = False
    timeline: list = field(default_factory=list)
    last: dict = field(default_factory=dict)


class WaitWatch:
    """A pod that fits a node must run, whether that node is asleep, limited or tainted by Joulie.

    For each wait it notes whatever bears on it, and tells that if the wait was long.
    """

    def __init__(self, findings):
        self._findings = findings
        self._waits = {}

    def look(self, moment):
        pods = moment.objects.pods
        pending = {name: pod for name, pod in pods.items() if pod["status"]["phase"] == "Pending"}
        for name in self._waits.keys() - pending.keys():
            self._end(name, self._waits.pop(name), moment)
        for name, pod in pending.items():
            seconds = WAIT_IN_DEADLINES * self._findings.deadline
            fresh = _Wait(moment.now, moment.now, Deadline(0, seconds, 2 * seconds))
            wait, fitting = (
                self._waits.setdefault(name, fresh),
                nodes_with_room(pod, moment.objects),
            )
            self._note(wait, _circumstances(pod, fitting, moment), moment.now)
            deadline, step, wait.seen_at = wait.deadline, moment.now - wait.seen_at, moment.now
            if fitting:
                deadline.advance(deadline.age + step, paused=moment.hindrances & _TO_START_A_POD)
                if deadline.ran_out and not wait.is_stranded:
                    wait.is_stranded = True
                    self._findings.broken("stranded", name, f"has fitted a node for {deadline}")
                    self._tell(name, wait)

    def _end(self, name, wait, moment):
        waited, delays = moment.now - wait.since, self._findings.delays
        delays["wait of a pod"].append(waited)
        delays["    of it, while the pod fitted a node"].append(wait.deadline.age)
        if waited > _LONG_WAIT_SECONDS:
            pod = moment.objects.pods.get(name)
            end = f"runs on {pod['spec'].get('nodeName')}" if pod else "is deleted"
            self._note(wait, {"pod": end}, moment.now)
            self._tell(name, wait)

    @staticmethod
    def _note(wait, circumstances, now):
        if changed := [f"{k}: {v}" for k, v in circumstances.items() if wait.last.get(k) != v]:
            wait.timeline.append(f"  {now - wait.since:6.1f} s  {'; '.join(changed)}")
        wait.last |= circumstances

    def _tell(self, name, wait):
        if wait.timeline:
            self._findings.say("\n".join([f"the wait of {name}:", *wait.timeline]))
        wait.timeline.clear()


def nodes_with_room(pod, objects):
    return [name for name in _selected(pod, objects) if _fits(pod, name, objects)]


def _selected(pod, objects):
    if bound := pod["spec"].get("nodeName"):
        return [bound] if bound in objects.nodes else []
    wanted = pod["spec"].get("nodeSelector", {}).items()
    return [n for n, node in objects.nodes.items() if wanted <= node["metadata"]["labels"].items()]


def _fits(pod, name, objects):
    """A pod that is bound must run there. A guard's taint is meant to keep others off."""
    node = objects.nodes[name]
    if pod["spec"].get("nodeName"):
        return True
    if node["spec"].get("unschedulable") or truth.has_taint(node, fleet.GUARD_TAINT):
        return False
    asked = [truth.requests_of(each) for each in (pod, *truth.pods_on(name, objects).values())]
    allocatable = node["status"]["allocatable"]
    return all(
        sum(a.get(key, 0) for a in asked) <= float(allocatable.get(key, 0)) for key in asked[0]
    )


def _circumstances(pod, fitting, moment):
    kind = "performance" if truth.is_performance(pod) else "standard"
    said = (c.get("message", "") for c in pod["status"].get("conditions", ()))
    facts = {
        "pod": f"{kind}, {truth.requests_of(pod)}, {pod['spec'].get('nodeName', 'not bound')}",
        "scheduler": next(filter(None, said), "silent").partition(" preemption:")[0],
        "hindered": sorted(moment.hindrances),
        "limits": {name: terms.limit for name, terms in moment.terms.items()},
        "fits": fitting,
    }
    for name in _selected(pod, moment.objects) if moment.machines else ():
        node, machine = moment.objects.nodes[name], moment.machines.get(name)
        taints = (taint["key"] for taint in node["spec"].get("taints", ()))
        ours = [key for key in taints if key in fleet.HARD_TAINTS]
        profile = node["metadata"]["labels"].get(labels.POWER_PROFILE, "no profile")
        others = truth.pods_on(name, moment.objects).items()
        sizes = (f"{n}={'/'.join(map(str, truth.requests_of(p).values()))}" for n, p in others)
        state = machine.power_state if machine else "no machine"
        facts[name] = " ".join([state, profile, *ours, *sizes])
    return facts


class DisruptionWatch:
    """Joulie may never take a service below its PodDisruptionBudget.

    A replica that stops being Ready is put down to Joulie, unless the campaign itself removed it.
    """

    def __init__(self, findings):
        self._findings = findings
        self._ready = {}  # by service, the pods at the last look

    def look(self, moment):
        objects, before, self._ready = moment.objects, self._ready, {}
        for service, least in objects.services.items():
            own = (n for n, pod in objects.pods.items() if truth.service_of(pod) == service)
            ready = self._ready[service] = {n for n in own if truth.is_ready(objects.pods[n])}
            lost = before.get(service, set()) - ready
            taken = lost - objects.removed
            self._findings.counts["replicas taken by Joulie"] += len(taken)
            if taken and len(ready) + len(lost - taken) < least:
                detail = f"{len(ready)} are Ready of at least {least}, without {sorted(taken)}"
                self._findings.broken("disruption budget", service, detail)
