"""The pods to make room for: those that wait, and stand-ins for those about to come.

The stand-ins copy the rules and sizes of the pods that run, so spare room is kept in whichever
hardware families those can use, and in pieces large enough to be of use.
"""

import math
from dataclasses import dataclass

import numpy as np

from joulie.control.adaptive.snapshot import Pods
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.power_model import CORES, GPUS

# These bound the time of a pass. The oldest waiting pods and the largest groups come first.
_MOST_PENDING_REQUESTS = 128
_MOST_GROUPS = 64
# Random arrivals move a count of n pods by about its root, and a burst shows in the recent ones.
_SPARE_PER_ROOT = 0.5
_SPARE_PER_RECENT = 0.5
_LARGE_QUANTILE = 0.9


@dataclass(frozen=True)
class Wants:
    """Batches of equal pods, in the order in which they get room. Pending ones come first."""

    needs: Floats  # resources by batches
    performance: Flags
    rules: Ints
    counts: list[int]
    pending_since: list[float]  # of each pending batch


def wants(pods: Pods, spare: float) -> Wants:
    waiting = pods.pending.nonzero()[0]
    waiting = waiting[pods.pending_since[waiting].argsort(kind="stable")][:_MOST_PENDING_REQUESTS]
    examples, needs, counts = _stand_ins(pods, spare)
    entries = np.concatenate([waiting, examples])
    return Wants(
        needs=np.concatenate([pods.needs[:, waiting], needs], axis=1),
        performance=pods.performance[entries],
        rules=pods.rules[entries],
        counts=pods.pending[waiting].tolist() + counts,
        pending_since=pods.pending_since[waiting].tolist(),
    )


def _stand_ins(pods: Pods, spare: float) -> tuple[Ints, Floats, list[int]]:
    """For each group of pods with the same rules, class and kind: a large one and typical ones."""
    present = pods.running + pods.pending
    entries = present.nonzero()[0]
    if not spare or not len(entries):
        return entries[:0], pods.needs[:, :0], []
    needs = pods.needs[:, entries]
    keys = (2 * pods.rules[entries] + pods.performance[entries]) * 2 + (needs[GPUS] > 0)
    order = np.lexsort((needs[CORES], needs[GPUS], keys))
    entries, keys = entries[order], keys[order]
    starts = np.concatenate([[True], keys[1:] != keys[:-1]]).nonzero()[0]

    counts = present[entries]
    sizes = np.add.reduceat(counts, starts)
    recent = np.add.reduceat(pods.recent[entries], starts)
    mean = np.add.reduceat(pods.needs[:, entries] * counts, starts, axis=1) / sizes
    running_total = counts.cumsum()
    large = entries[running_total.searchsorted(sizes.cumsum() - (1 - _LARGE_QUANTILE) * sizes)]
    further = spare * (_SPARE_PER_ROOT * np.sqrt(sizes) + _SPARE_PER_RECENT * recent) - 1

    groups = (-sizes).argsort(kind="stable")[:_MOST_GROUPS]
    large = large[groups]
    return (
        np.concatenate([large, large]),
        np.concatenate([pods.needs[:, large], mean[:, groups]], axis=1),
        [1] * len(large) + [max(0, math.floor(count)) for count in further[groups].tolist()],
    )
