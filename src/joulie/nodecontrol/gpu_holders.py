"""Gives each GPU the limit of the strictest pod that holds it."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from joulie.api.labels import digest
from joulie.api.twin import GpuIntent, GpuPodLimit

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


def _loosest(limits: list[float | None]) -> float | None:
    return max(filter(None, limits)) if all(limits) else None
