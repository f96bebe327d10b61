"""Adds and removes the taint of the guard's own node, or in a dry run pretends to."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from joulie.api.core import Node, Taint
from joulie.guard import marks
from joulie.guard.config import GuardConfig
from joulie.guard.quota import TaintQuota
from joulie.kube.client import KubeClient, Scope
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.informer import Informer
from joulie.kube.resources import NODES
from joulie.nodecontrol.overload import TaintAction

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaintResult:
    """The node's taint before and after a pass."""

    was_tainted: bool
    tainted: bool
    held_back: bool = False  # the taint was wanted, but the quota had no room
    outdated: tuple[Taint, ...] = ()  # removed: ours under an earlier key or effect


class Tainter:
    """Writes the taint of the guard's own node, within the quota.

    `watch` must be running. It calls `on_change` when the node's taints or annotations change.
    """

    def __init__(
        self,
        client: KubeClient,
        config: GuardConfig,
        quota: TaintQuota | None,
        on_change: Callable[[], None],
    ) -> None:
        self.watch: Informer[Node, tuple[object, ...]] = Informer(
            client, NODES, marks.summary, Scope.named(config.node_name), lambda *_: on_change()
        )
        self._client = client
        self._config = config
        self._quota = quota
        self._node: Node | None = None  # as last read or written, which the watch may trail
        self._dry_run_tainted = False
        self._refusal = ""

    async def converge(self, action: TaintAction, why: str) -> TaintResult:
        """Carry out the action, again after each conflict. `why` is the taint's annotation."""
        if self._config.dry_run:
            was_tainted, self._dry_run_tainted = (
                self._dry_run_tainted,
                action.wants_taint(self._dry_run_tainted),
            )
            return TaintResult(was_tainted, self._dry_run_tainted)
        return await marks.retry_on_conflict(lambda: self._attempt(action, why))

    async def _attempt(self, action: TaintAction, why: str) -> TaintResult:
        client, name, taint = self._client, self._config.node_name, self._config.taint
        # Forgotten until the attempt ends well, so that whatever goes wrong leads to a fresh read.
        node, self._node = self._node, None
        if node is None or marks.summary(node) != self.watch.items.get(name):
            node = await client.get(NODES, name)
        was_tainted = marks.has_taint(node, taint)
        outdated = [t for t in marks.owned_taints(node, taint) if not marks.same_taint(t, taint)]
        wanted = action.wants_taint(was_tainted)
        granted = wanted and await self._has_room()
        if granted and not was_tainted:
            node = await marks.ensure_record(client, node, taint)
            if self._quota:
                await self._quota.renew()
        if granted:
            self._node = await marks.mark(client, node, taint, why)
        else:
            self._node = await marks.unmark(client, node, taint)
        return TaintResult(was_tainted, granted, wanted and not granted, tuple(outdated))

    async def _has_room(self) -> bool:
        if self._quota is None:
            return True
        try:
            has_room = await self._quota.hold()
        except (Forbidden, NotFound) as exc:
            if self._quota.held:
                raise
            if str(exc) != self._refusal:
                log.warning(
                    "maxTaintedNodes cannot be kept, so this node stays untainted; "
                    "check POD_NAMESPACE and the role's rights: %s",
                    exc,
                )
            self._refusal = str(exc)
            return False
        self._refusal = ""
        return has_room
