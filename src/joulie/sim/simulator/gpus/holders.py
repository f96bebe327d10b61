"""Who holds each device: from claims as the scheduler wrote them, else as a device plugin would."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from joulie.sim.simulator.gpus.plan import Equipment
from joulie.sim.simulator.gpus.users import Grant, User


@dataclass(frozen=True, slots=True)
class Holder:
    namespace: str
    pod: str
    container: str  # empty where none names the claim
    labels: Mapping[str, str]


Holders: TypeAlias = dict[str, Holder]  # by device
# One device that a container asks for as an extended resource: pod, uid, container, resource, n.
_Seat: TypeAlias = tuple[str, str, str, str, int]


class Attribution:
    """Remembers the devices that it picked, so that a pod keeps its own when others leave."""

    def __init__(self) -> None:
        self._picked: dict[str, dict[_Seat, str]] = {}

    def holders(
        self, equipment: Mapping[str, Equipment], users: Iterable[User], grants: Iterable[Grant]
    ) -> dict[str, Holders]:
        """By node."""
        by_name = {(user.namespace, user.name): user for user in users}
        held: dict[str, Holders] = {node: {} for node in equipment}
        for grant in grants:
            user = by_name.get((grant.namespace, grant.pod))
            for result in grant.results:
                if result.pool in held:
                    container = user.container_for(grant.claim, result.request) if user else ""
                    holder = Holder(
                        grant.namespace, grant.pod, container, user.labels if user else {}
                    )
                    held[result.pool][result.device] = holder
        asking = defaultdict(list)
        for user in by_name.values():
            found = equipment.get(user.node)
            if user.requests and found and found.layout.spec.advertise.extended_resource:
                asking[user.node].append(user)
        self._picked = {
            node: _pick(equipment[node], on_node, held[node], self._picked.get(node, {}))
            for node, on_node in asking.items()
        }
        return held


def _pick(
    equipment: Equipment, users: list[User], held: Holders, earlier: Mapping[_Seat, str]
) -> dict[_Seat, str]:
    """Adds to `held`. A pod for which no device is left goes without."""
    # Cards that take new pods come first; the others are for pods that were there before a fault.
    cards = sorted(equipment.cards, key=lambda card: card < equipment.unavailable)
    resources = {
        part.device_name(card): part.resource for card in cards for part in equipment.layout.parts
    }
    picked: dict[_Seat, str] = {}
    for seat, holder in sorted(_seats(users, len(resources)), key=lambda s: s[0] not in earlier):
        resource = seat[3]
        for device in (earlier.get(seat, ""), *resources):
            if resources.get(device) == resource and device not in held:
                held[device], picked[seat] = holder, device
                break
    return picked


def _seats(users: list[User], most: int) -> Iterator[tuple[_Seat, Holder]]:
    for user in sorted(users, key=lambda user: (user.created, user.namespace, user.name)):
        for container, resource, count in user.requests:
            holder = Holder(user.namespace, user.name, container, user.labels)
            for number in range(min(count, most)):
                yield (
                    (f"{user.namespace}/{user.name}", user.uid, container, resource, number),
                    holder,
                )
