"""AssumedPods new pods back from the nodes of a power budget that is too tight."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import field

from joulie.api.budgets import PowerBudget
from joulie.api.core import Model, Node
from joulie.api.pod_details import Owner, has_daemon_set
from joulie.api.selectors import Selector
from joulie.extender.wire import ExtenderArgs
from joulie.kube.client import KubeClient
from joulie.kube.informer import Informer
from joulie.kube.resources import POWER_BUDGETS

_SYSTEM_PRIORITY = 2_000_000_000


class _Metadata(Model, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()


class _Spec(Model, frozen=True):
    priority: int = 0


class _Pod(Model, frozen=True):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)


class TightBudgets:
    def __init__(self, client: KubeClient, nodes: Mapping[str, Node]) -> None:
        self.informer: Informer[PowerBudget, Selector] = Informer(
            client, POWER_BUDGETS, _selector_if_tight, on_change=self._budget_changed
        )
        self._nodes = nodes
        self._reasons: dict[str, str] = {}  # by node

    def refusals(self, question: ExtenderArgs) -> dict[str, str]:
        reasons = self._reasons
        if not reasons or _keeps_the_cluster_going(question.raw_pod):
            return {}
        return {name: reasons[name] for name in question.names if name in reasons}

    def refresh(self, name: str) -> None:
        self._reasons.pop(name, None)
        if node := self._nodes.get(name):
            for budget, selector in self.informer.items.items():
                if selector.matches(node.metadata.labels):
                    self._reasons[name] = _reason(budget)
                    return

    def _budget_changed(self, budget: str, old: Selector | None, new: Selector | None) -> None:
        reason = _reason(budget)
        for name in [name for name, given in self._reasons.items() if given == reason]:
            self.refresh(name)
        if new:
            covered = (name for name, n in self._nodes.items() if new.matches(n.metadata.labels))
            self._reasons |= dict.fromkeys(covered, reason)


def _selector_if_tight(budget: PowerBudget) -> Selector | None:
    return budget.spec.node_selector.compiled() if budget.too_tight else None


def _reason(budget: str) -> str:
    return f"node(s) are under the PowerBudget {budget}, which is too tight"


def _keeps_the_cluster_going(raw: bytes | msgspec.Raw) -> bool:
    """Without its agent or the controller, a budget could never recover."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pod = msgspec.json.decode(raw, type=_Pod)
        return (
            pod.spec.priority >= _SYSTEM_PRIORITY
            or has_daemon_set(pod.metadata.owner_references)
            or pod.metadata.labels.get("app.kubernetes.io/part-of") == "joulie"
        )
    return False
