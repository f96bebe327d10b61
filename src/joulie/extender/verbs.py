"""The extender's two verbs, filter and prioritize, answered from the cache without waiting."""

from itertools import compress

import numpy as np

from joulie.control.columns import NodeClass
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
    """Puts kube-scheduler's calls to the scheduler plugin, and assumes each pod that it scores."""

    def __init__(self, cache: ExtenderCache, settings: Settings) -> None:
        self._state = state = cache.state
        self.plugin = SchedulerPlugin(state, settings.policy.scorer(state, settings.scoring))
        self.assumed = AssumedPods(self.plugin.scorer)
        cache.on_pod = self.assumed.pod_changed

    def filter(self, args: ExtenderArgs) -> dict[str, str]:
        """The nodes that may not take the pod, each with the reason."""
        if self._state.released:
            return {}
        pod, names, table = args.pod, args.names, self._state.table
        rows = table.rows_of(names)
        refused = ~self.plugin.filter(pod, names, rows)
        if args.whole and pod.demand.performance:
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

    def prioritize(self, args: ExtenderArgs, now: float) -> Scores:
        """The score of each node."""
        self.assumed.expire(now)
        self.assumed.forget(args.pod.key)  # a pod that is tried again must not avoid itself
        scores = self.plugin.score(args.pod, self._state.table.rows_of(args.names), now)
        priorities = scores.priorities
        favourites = (priorities == priorities.max(initial=0)).nonzero()[0]
        if 0 < len(favourites) <= WIDEST_TIE:
            self.assumed.assume(args.pod, [args.names[i] for i in favourites.tolist()], now)
        return scores
