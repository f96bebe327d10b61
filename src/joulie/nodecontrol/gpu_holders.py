"""Gives each GPU the limit of the strictest pod that holds it."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from joulie.api.labels import digest
from joulie.api.twin import GpuIntent, GpuPodLimit
from joulie.api.units import WattRange

Card = TypeVar("Card")


def limits_by_card(
    intent: GpuIntent, holders: Mapping[Card, Collection[str]]
) -> dict[Card, GpuPodLimit]:
    """The limit of each card that only the twin's `standardPods` hold.

    `holders` has the `namespace/name` of the pods on each card. A card that is free, or has any
    other holder, is left out of the answer, and so gets the settings of the node as a whole.
    """
    listed, limits = {each.pod: each for each in intent.standard_pods}, {}
    for card, pods in holders.items():
        own = [listed[key] for key in map(digest, pods) if key in listed]
        if own and len(own) == len(pods):
            caps = [each.cap_watts_per_gpu for each in own]
            clocks = [each.compute_clock_ceiling_pct_of_max for each in own]
            limits[card] = GpuPodLimit("", _loosest(caps), _loosest(clocks))
    return limits


def card_cap(limit: GpuPodLimit, accepted: WattRange) -> int:
    """The whole watts nearest to a pod's cap that a card accepts; its maximum without a cap."""
    watts = min(limit.cap_watts_per_gpu or accepted.most, accepted.most)
    return max(1, math.ceil(accepted.least), math.floor(watts))


def has_pod_caps(intent: GpuIntent) -> bool:
    """Whether any of the twin's `standardPods` has a cap."""
    return any(pod.cap_watts_per_gpu for pod in intent.standard_pods)


def _loosest(limits: list[float | None]) -> float | None:
    return max(filter(None, limits)) if all(limits) else None
