"""Why a pod has no node yet: a boot, a power budget, or whatever the scheduler says."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from joulie.api.core import Node
from joulie.api.gpus import gpu_offer
from joulie.api.pod_details import DetailedPod
from joulie.api.quantities import parse_quantity
from joulie.api.taints import OVER_BUDGET, taints_while_awake
from joulie.api.times import parse_time
from joulie.api.twin import sleep_phase
from joulie.kube.events import EVENTS
from joulie.plugin import cells
from joulie.plugin.rows import DORMANT_PHASES, WaitingRow

if TYPE_CHECKING:
    from joulie.plugin.snapshot import ClusterSnapshot

# The extender's refusals, which kube-scheduler cites in the pod's condition.
_REFUSED_BY_BUDGET = re.compile(r"under the PowerBudget ([-.a-z0-9]+), which is too tight")
_REFUSED_AS_ECO = "Joulie's eco profile"
_BUDGET_REMEDY = "Have the budget's limit raised; `kubectl joulie budgets` shows what is missing."


class PendingPods:
    """Explains the pods of a snapshot that have no node."""

    def __init__(self, snapshot: "ClusterSnapshot") -> None:
        self._snapshot = snapshot
        events = sorted(snapshot.objects.of(EVENTS), key=lambda event: event.metadata.name)
        self._boots = {event.involved_object.uid: event for event in events}  # the latest of each
        self._tainted = [n for n in snapshot.nodes.values() if OVER_BUDGET in n.spec.taints]
        self._unpowered = [
            snapshot.nodes[name] for name in snapshot.kept_asleep if name in snapshot.nodes
        ]
        self._by_budget: dict[bytes, str] = {}

    def why(self, pod: DetailedPod) -> WaitingRow:
        """What the pod waits for."""
        tried = next((c for c in pod.status.conditions if c.type == "PodScheduled"), None)
        said = tried.message if tried else ""
        if boot := self._boot(pod, said):
            return boot
        if not (tried and pod.was_tried):
            gated = "It has a scheduling gate." if pod.spec.scheduling_gates else ""
            return WaitingRow("NotTried", gated or "No scheduler has tried it yet.", said)
        if named := _REFUSED_BY_BUDGET.search(said):
            message = f"The PowerBudget {named[1]} is too tight, and closes its nodes to new pods."
            return WaitingRow("PowerBudget", message, said, _BUDGET_REMEDY)
        if message := self._budget_in_the_way(pod):
            return WaitingRow("PowerBudget", message, said, _BUDGET_REMEDY)
        if _REFUSED_AS_ECO in said:
            message = "It is a performance pod, and the nodes with room for it are eco or draining."
            remedy = "If that lasts, raise STATIC_HP_FRAC or use a policy that follows demand."
            return WaitingRow("PerformanceNode", message, said, remedy)
        return WaitingRow("Unschedulable", "The scheduler has found no node for it.", said)

    def _boot(self, pod: DetailedPod, said: str) -> WaitingRow | None:
        snapshot = self._snapshot
        if (event := self._boots.get(pod.metadata.uid)) is None:
            return None
        node = event.related.name
        if snapshot.twins_known and sleep_phase(snapshot.twins.get(node)) not in DORMANT_PHASES:
            return None
        age = cells.age(snapshot.now - (parse_time(event.metadata.creation_timestamp) or 0))
        return WaitingRow("NodeBoot", f"{event.message} That was said {age} ago.", said, node=node)

    def _budget_in_the_way(self, pod: DetailedPod) -> str:
        spec = pod.spec
        alike = msgspec.json.encode(
            (spec.node_selector, spec.affinity, spec.tolerations, self._snapshot.demand(pod))
        )
        if alike not in self._by_budget:
            tolerant = any(each.covers(OVER_BUDGET) for each in spec.tolerations)
            message = ""
            if node := self._first_suited(pod, () if tolerant else self._tainted):
                message = f"A power budget is too tight, and has closed nodes such as {node}."
            elif node := self._first_suited(pod, self._unpowered):
                message = f"A power budget has no watts to wake nodes such as {node}."
            self._by_budget[alike] = message
        return self._by_budget[alike]

    def _first_suited(self, pod: DetailedPod, nodes: Iterable[Node]) -> str:
        """A node that is large enough for the pod, and whose labels and own taints allow it."""
        spec, demand = pod.spec, self._snapshot.demand(pod)
        for node in nodes:
            tags, terms = node.metadata.labels, spec.node_terms
            allowed = (all(e.requirement.matches(tags) for e in t.match_expressions) for t in terms)
            if (
                spec.node_selector.items() <= tags.items()
                and (not terms or any(allowed))
                and all(
                    any(each.covers(taint) for each in spec.tolerations)
                    for taint in taints_while_awake(node)
                )
                and demand.cores <= parse_quantity(node.status.allocatable.get("cpu", 0))
                and demand.gpus <= gpu_offer(node, 0).gpus
            ):
                return node.metadata.name
        return ""
