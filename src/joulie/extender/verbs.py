"""The extender's verbs, filter, prioritize and preempt, answered from the cache without waiting."""

from itertools import compress

import numpy as np
from msgspec.structs import replace

from joulie.control.columns import NodeClass
from joulie.control.pods import PodInfo
from joulie.control.policy import Scores
from joulie.control.scheduler_plugin import SchedulerPlugin
from joulie.extender.assumed_pods import WIDEST_TIE, AssumedPods
from joulie.extender.cache import ExtenderCache
from joulie.extender.settings import Settings
from joulie.extender.wire import ExtenderArgs

# kube-scheduler counts nodes by reason in the pod's event, so a reason names no node.
_ECO = "node(s) run Joulie's eco profile"
_DRAINING = "node(s) are draining to Joulie's eco profile"
_POLICY = "node(s) are refused by Joulie's policy"
_TOO_TIGHT = "node(s) are under the PowerBudget {}, which is too tight"


class Verbs:
    """Puts kube-scheduler's calls to the scheduler plugin, and assumes each pod that it scores.

    The pod of a call must have been through `ClusterState.admit`.
    """

    def __init__(self, cache: ExtenderCache, settings: Settings) -> None:
        self._state = state = cache.state
        self.plugin = SchedulerPlugin(state, settings.policy.scorer(state, settings.scoring))
        self.assumed = AssumedPods(self.plugin.scorer)
        cache.on_pod = self.assumed.pod_changed

    def filter(self, args: ExtenderArgs, now: float) -> dict[str, str]:
        """The nodes that may not take the pod, each with the reason."""
        self._begin(args.pod, now)
        refusals = self._refusals(args)
        if len(args.names) - len(refusals) == 1:  # kube-scheduler then asks for no scores
            self._assume(args.pod, [name for name in args.names if name not in refusals], now)
        return refusals

    def prioritize(self, args: ExtenderArgs, now: float) -> Scores:
        """The score of each node."""
        self._begin(args.pod, now)
        rows = self._state.table.rows_of(args.names)
        scores = self.plugin.score(args.pod, rows, now, args.names)
        priorities = scores.priorities
        favourites = (priorities == priorities.max(initial=0)).nonzero()[0]
        if 0 < len(favourites) <= WIDEST_TIE:
            self._assume(args.pod, [args.names[i] for i in favourites.tolist()], now)
        return scores

    def preempt(self, args: ExtenderArgs, now: float) -> list[bool]:
        """Whether pods may be preempted for this one on each node."""
        rows = self._state.table.rows_of(args.names)
        allowed: list[bool] = self.plugin.may_preempt(args.pod, args.names, rows, now).tolist()
        return allowed

    def _refusals(self, args: ExtenderArgs) -> dict[str, str]:
        if self._state.released:
            return {}
        pod, names, table = args.pod, args.names, self._state.table
        rows = table.rows_of(names)
        refused = ~self.plugin.filter(pod, names, rows)
        may_get_eco = self.plugin.scorer.promotes_on_demand and (pod.replica_of or pod.nominated)
        if args.whole and pod.demand.performance and not may_get_eco:
            # The scheduler's copy of a node may be newer than ours.
            refused |= np.array(args.whole.labelled_eco, dtype=bool)
        usual = _ECO if pod.demand.performance else _POLICY
        reasons = dict.fromkeys(compress(names, refused.tolist()), usual)
        if pod.demand.performance:
            known = rows[refused & (rows >= 0)]
            for row in known[table.twins.node_class[known] == NodeClass.DRAINING].tolist():
                reasons[table.names[row]] = _DRAINING
        held_back = self.plugin.held_back(pod)
        return reasons | {n: _TOO_TIGHT.format(held_back[n]) for n in held_back.keys() & reasons}

    def _begin(self, pod: PodInfo, now: float) -> None:
        self.assumed.expire(now)
        self.assumed.forget(pod.key)  # a pod that is tried again must not avoid itself

    def _assume(self, pod: PodInfo, names: list[str], now: float) -> None:
        # Its demand has the GPUs of its claims by now, and the state would add them again.
        self.assumed.assume(replace(pod, device_claims=()), names, now)
