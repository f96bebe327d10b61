"""Allocates DRA devices to pods within one simulation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from joulie.api.resource_claims import DeviceClaimInfo, DeviceId, DeviceInfo, DeviceNeed
from joulie.control.scheduling.claims import DeviceOffer


class DeviceAllocator:
    """The devices that are still free on each node.

    Requests are served in turn, without backtracking. The counters that partitions of one card
    share, and constraints between requests, are not read.
    """

    def __init__(self, offer: DeviceOffer, claims: Mapping[str, DeviceClaimInfo]) -> None:
        self.tests_made = 0
        self._classes = offer.classes
        self._taken = {device for claim in claims.values() for device in claim.allocated}
        self._by_node: defaultdict[str, list[DeviceInfo]] = defaultdict(list)
        for each in offer.slices.values():
            self._by_node[each.node] += each.devices

    def has_slices(self, node: str) -> bool:
        """Whether the node has published any device."""
        return bool(self._by_node.get(node))

    def knows_classes(self, needs: Iterable[Sequence[DeviceNeed]]) -> bool:
        """Whether each request names a class that exists."""
        return all(any(need.device_class in self._classes for need in own) for own in needs)

    def allocate(self, needs: Iterable[Sequence[DeviceNeed]], node: str) -> bool:
        """Take the devices for one pod on the node, or none if it lacks any of them."""
        offered = [*self._by_node.get(node, ()), *self._by_node.get("", ())]
        chosen: set[DeviceId] = set()
        for alternatives in needs:
            options = (self._choose(need, offered, chosen) for need in alternatives)
            if not (devices := next(filter(None, options), None)):
                return False
            chosen.update(devices)
        self._taken |= chosen
        return True

    def _choose(
        self, need: DeviceNeed, offered: Sequence[DeviceInfo], chosen: set[DeviceId]
    ) -> list[DeviceId]:
        """Empty if the need cannot be met."""
        if (of_class := self._classes.get(need.device_class)) is None:
            return []
        tests, free = (*of_class, *need.tests), []
        self.tests_made += len(offered) * (1 + len(tests))
        for device in offered:
            properties = dict(zip(device.keys, device.values, strict=True))
            if not all(test.matches(properties) for test in tests):
                continue
            barred = device.tainted and not need.tolerates_taints
            if not (barred or device.id in self._taken or device.id in chosen):
                free.append(device.id)
                if len(free) == need.devices:
                    return free
            elif not need.devices:  # it asks for all
                return []
        return [] if need.devices else free
