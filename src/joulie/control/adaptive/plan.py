"""One pass of the controller under the adaptive policy.

Besides the regular passes, run one when a pod turns out to be unschedulable, when `hurries` says
so of a binding, when a node that is not awake changes, and at `recheck_at`.
"""

import numpy as np

from joulie.api.pods import Demand
from joulie.control.adaptive import pool, sleep
from joulie.control.adaptive.caps import choose_limits
from joulie.control.adaptive.claims import Claims, claim
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Nodes, Pods
from joulie.control.adaptive.state import Phase, State
from joulie.control.columns import NodeClass


def plan(
    nodes: Nodes,
    pods: Pods | None,
    state: State,
    settings: AdaptiveSettings,
    static_share: float,
    now: float,
) -> State:
    """`static_share` is `STATIC_HP_FRAC`.

    `pods` is `None` while they cannot be read. Then no node is limited, and none starts to sleep.
    """
    everyone = np.ones(len(nodes.up), dtype=bool)
    if pods is None:
        claims = Claims.none(len(everyone))
        claims.spare[:] = state.sleep.phases <= int(Phase.CLOSING)
        members = state.pool.classes != int(NodeClass.ECO)
        members &= state.pool.classes != int(NodeClass.DRAINING)
        split = pool.fixed_pool(members, everyone)
    elif settings.pool:
        claims = claim(nodes, pods, state, everyone, settings, now)
        split = pool.follow_demand(nodes, claims, state, settings, now)
    else:
        members = pool.fixed_members(nodes, state, static_share)
        claims = claim(nodes, pods, state, members, settings, now)
        split = pool.fixed_pool(members, nodes.usage.pods[1].any(axis=0))

    limited = (split.classes == int(NodeClass.ECO)) & ~claims.contended & settings.caps
    allowed = np.minimum(nodes.strictest, settings.max_slowdown) * limited
    return State(
        split,
        choose_limits(nodes, allowed, state.limits, now),
        sleep.step(nodes, claims, state.sleep, settings.sleep, now),
    )


def hurries(state: State, row: int, pod: Demand) -> bool:
    """Whether binding this pod to that node calls for a looser limit at once."""
    limits = state.limits
    tolerated = 0.0 if pod.performance else pod.max_slowdown
    return bool(limits.slowdown[row] > tolerated or not np.isnan(limits.cpu_cap_w[row]))


def recheck_at(state: State, settings: AdaptiveSettings) -> float:
    """When the first closing node is due its recheck; infinite if there is none."""
    closing = state.sleep.phases == int(Phase.CLOSING)
    return float(state.sleep.phase_since[closing].min(initial=np.inf)) + settings.sleep.recheck
