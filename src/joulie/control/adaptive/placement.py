"""Placement by marginal energy: what a unit of a pod's work would cost on each node.

The extender ranks nodes by this cost, and the controller uses the same cost to choose which
nodes to promote and to wake, so the two pull the same way.
"""

from dataclasses import dataclass

import numpy as np

from joulie.api.pods import Demand
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Usage
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.power_model import CORES, CPU_WORK, GPU_WORK, GPUS

# kube-scheduler adds ten times the weight for each point. The favourite leads by five points, so
# by 500, and the default plugins spread by at most 350: 150 for resources and 200 for topology.
RECOMMENDED_WEIGHT = 10
FAVOURITE, RUNNER_UP, NEUTRAL = 10, 5, 2

LAST_RESORT = 1e6  # a factor on the cost
_LEAST_CORES = 0.1
# How much of a node's unfilled part is charged to a pod. Later pods will share the rest.
_EMPTINESS_CHARGED = 0.3
_COOLING_PER_DEGREE = 0.01
# Of the predicted slowdown, which is the worst pod's, the mean pod suffers about this much.
_USUAL_SHARE_OF_SLOWDOWN = 0.8
# The price of a pod's time is this where its class is `_PACE_MARGIN` inside its limit, and
# grows by a factor of e with each `_PACE_STEP`.
_TIME_PRICE_W = 100.0
_PACE_MARGIN = 0.01
_PACE_STEP = 0.015


@dataclass(frozen=True)
class View:
    """The extender's view: the pods that it sees bound or expects, and two figures of each twin."""

    usage: Usage
    slowdown: Floats  # `Limits.slowdown`
    saving: Floats  # `Limits.saving`


def priorities(
    view: View, rows: Ints, known: Flags, pod: Demand, settings: AdaptiveSettings
) -> Ints:
    """From 0 to 10 for each of `rows`. `known` says which of them have a fresh twin.

    There is one favourite, so the extender can count the pod there until its binding shows.
    """
    scores = np.full(len(rows), NEUTRAL)
    if not settings.placement:
        return scores
    needs = np.array([[pod.cores], [pod.memory_gib], [pod.gpus]])
    tolerated = np.array([0.0 if pod.performance else pod.max_slowdown])
    cost = costs(view, needs, np.array([pod.performance]), tolerated, settings)[0]
    places = known.nonzero()[0]
    places = places[np.lexsort((rows[places], cost[rows[places]]))]
    scores[places] = np.maximum(0, RUNNER_UP + 1 - np.arange(len(places)))
    scores[places[:1]] = FAVOURITE
    return scores


def costs(
    view: View, needs: Floats, performance: Flags, tolerated: Floats, settings: AdaptiveSettings
) -> Floats:
    """Pods by nodes, in watts at the speed of mean hardware. `needs` is resources by pods."""
    usage, hardware = view.usage, view.usage.hardware
    needs = np.maximum(needs, [[_LEAST_CORES], [0.0], [0.0]])[:, :, None]
    shares = needs * hardware.per_unit[:, None]
    taken = usage.used * hardware.per_unit
    share = shares.max(axis=0)
    fill = np.minimum(1.0, (shares + taken[:, None]).max(axis=0) + 1e-9)

    # Idle power is a cost only where an empty node would be switched off.
    standing_w = hardware.waking_w + usage.may_sleep * hardware.idle_w
    watts = needs[CORES] * hardware.core_w + needs[GPUS] * hardware.gpu_w
    watts += standing_w * share * (1 - _EMPTINESS_CHARGED + _EMPTINESS_CHARGED / fill)

    # A stricter pod lifts the node's limit, and its neighbours lose their saving.
    busy_w = usage.used[CORES] * hardware.core_w + usage.used[GPUS] * hardware.gpu_w
    kept = np.minimum(1.0, tolerated[:, None] / np.maximum(view.slowdown, 1e-9))
    watts += view.saving * (busy_w * (1 - kept) - watts * kept)

    wants_gpus = needs[GPUS, :, 0] > 0
    price_w = time_prices(view, settings)[performance.astype(int), None]
    cost: Floats = (watts * _cooling(usage.air_c) + price_w) / hardware.speed[wants_gpus * 1]
    cost[~wants_gpus[:, None] & hardware.has_gpus] *= LAST_RESORT
    return cost


def time_prices(view: View, settings: AdaptiveSettings) -> Floats:
    """The watts that a standard and a performance pod's time are worth just now.

    Efficient hardware can be slow hardware. The price rises as the running pods of a class near
    their limit against mean hardware, which sends the next ones, small ones first, to fast nodes.
    """
    pods, hardware = view.usage.pods, view.usage.hardware
    limited = hardware.has_gpus == np.array([[CPU_WORK], [GPU_WORK]], dtype=bool)
    speed = hardware.speed / (1 + _USUAL_SHARE_OF_SLOWDOWN * view.slowdown * limited)
    # One more pod at the mean speed, so that a class without pods has no growth.
    growth = (pods.sum(axis=(1, 2)) + 1) / ((pods * speed).sum(axis=(1, 2)) + 1) - 1
    excess = growth - [settings.max_slowdown, 0.0] + _PACE_MARGIN
    prices: Floats = _TIME_PRICE_W * np.exp(np.minimum(excess / _PACE_STEP, 4.0))
    return prices


def _cooling(air_c: Floats) -> Floats | float:
    """A node whose zone is unknown counts as the warmest."""
    warmest = np.fmax.reduce(air_c)
    if np.isnan(warmest):
        return 1.0
    factor: Floats = np.exp(_COOLING_PER_DEGREE * (np.fmin(air_c, warmest) - warmest))
    return factor
