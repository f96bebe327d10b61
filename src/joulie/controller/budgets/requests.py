"""What the pods on each node request."""

from collections import defaultdict
from typing import NamedTuple

from joulie.api.core import Pod
from joulie.api.pod_details import UNFINISHED_PODS
from joulie.api.pods import Demand, demand_of
from joulie.control.budgets.ratings import NodeLoad
from joulie.kube.client import KubeClient, Scope
from joulie.kube.informer import Informer
from joulie.kube.resources import PODS

_RUNNING = Scope(fields=f"spec.nodeName!=,{UNFINISHED_PODS}")


class _Bound(NamedTuple):
    node: str
    demand: Demand


class Requests:
    def __init__(self, client: KubeClient, profile_label: str) -> None:
        self.loads: dict[str, NodeLoad] = {}
        self.informer: Informer[Pod, _Bound] = Informer(
            client,
            PODS,
            lambda pod: _Bound(pod.spec.node_name, demand_of(pod, profile_label)),
            _RUNNING,
            self._recount,
        )
        self._on_node: dict[str, dict[str, Demand]] = defaultdict(dict)

    def _recount(self, key: str, old: _Bound | None, new: _Bound | None) -> None:
        if old:
            del self._on_node[old.node][key]
        if new:
            self._on_node[new.node][key] = new.demand
        for node in {bound.node for bound in (old, new) if bound}:
            if pods := self._on_node[node]:
                self.loads[node] = NodeLoad.of(pods.values())
            else:
                del self._on_node[node], self.loads[node]
