"""Allocates DRA devices to pods within one simulation."""

from collections.abc import Iterable, Sequence, Set
from itertools import product
from typing import NamedTuple

from joulie.api.device_selectors import UNREAD
from joulie.api.resource_claims import DeviceId, DeviceNeed
from joulie.control.scheduling.claims import Claims
from joulie.control.scheduling.effort import Effort


class _Choice(NamedTuple):
    """So many devices, out of those that are free and would do."""

    wanted: int
    among: list[DeviceId]


class DeviceAllocator:
    """The devices that are still free on each node. Its work is spent from `effort`.

    The counters that partitions of one card share, and constraints between requests, are not read.
    """

    def __init__(self, claims: Claims, starting: Set[str], effort: Effort) -> None:
        self._effort = effort
        self._classes = claims.offer.classes if claims.offer else {}
        self.taken = {each for claim in claims.device_claims.values() for each in claim.allocated}
        self._by_node = claims.devices_by_node(starting)

    def has_slices(self, node: str) -> bool:
        """Whether the node has published any device."""
        return node in self._by_node

    def knows_classes(self, needs: Iterable[Sequence[DeviceNeed]]) -> bool:
        """Whether each request names a class that exists."""
        return all(any(need.device_class in self._classes for need in own) for own in needs)

    def allocate(self, needs: Iterable[Sequence[DeviceNeed]], node: str) -> bool:
        """Take the devices for one pod on the node, or none if it lacks any of them."""
        choices = []
        for alternatives in needs:
            choices.append([each for need in alternatives if (each := self._choice(need, node))])
            if not choices[-1]:
                return False
        for chosen in product(*choices):
            wanted, among = sum(c.wanted for c in chosen), sum(len(c.among) for c in chosen)
            self._effort.spend(2 + wanted * (1 + among / 8))
            if devices := _share_out(chosen):
                self.taken.update(devices)
                return True
        return False

    def _choice(self, need: DeviceNeed, node: str) -> _Choice | None:
        """`None` if the need cannot be met even alone."""
        self._effort.spend(2)
        if (of_class := self._classes.get(need.device_class)) is None:
            return None
        tests, local = (*of_class, *need.tests), self._by_node.get(node, [])
        offered = [*local, *self._by_node.get("", ())]
        # To want all is to want at least one, unless it is known just which devices are meant.
        wants_all = not need.devices and UNREAD not in tests
        free, wanted = [], need.devices
        self._effort.spend(len(offered) / 4)
        for place, device in enumerate(offered):
            is_free = device.id not in self.taken and (need.tolerates_taints or not device.tainted)
            is_meant = wants_all and place < len(local)
            if is_free or is_meant:
                self._effort.spend(2 + len(tests) / 2)
                properties = dict(zip(device.keys, device.values, strict=True))
                if all(test.matches(properties) for test in tests):
                    free += [device.id] * is_free
                    wanted += is_meant
        return _Choice(wanted or 1, free) if len(free) >= (wanted or 1) else None


def _share_out(choices: Sequence[_Choice]) -> list[DeviceId]:
    """Devices for all the choices with none given twice; empty if there is no way."""
    holders: dict[DeviceId, int] = {}

    def give_one(taker: int, asked: set[int]) -> bool:
        """Give it a free device, or one whose holder can be given another."""
        asked.add(taker)
        for device in sorted(choices[taker].among, key=holders.__contains__):
            holder = holders.get(device)
            if holder is None or (holder not in asked and give_one(holder, asked)):
                holders[device] = taker
                return True
        return False

    takers = (taker for taker, choice in enumerate(choices) for _ in range(choice.wanted))
    return list(holders) if all(give_one(taker, set()) for taker in takers) else []
