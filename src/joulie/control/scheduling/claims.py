"""The cluster's volumes and DRA devices, and what a pod's claims on them ask of a node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from joulie.api.core import MatchExpression
from joulie.api.device_selectors import DeviceTest
from joulie.api.pod_details import DetailedTerm
from joulie.api.pods import Demand
from joulie.api.resource_claims import (
    MOST_REQUESTS,
    DeviceClaimInfo,
    DeviceInfo,
    DeviceNeed,
    SliceInfo,
)
from joulie.api.volumes import NodeTerms, StorageClassInfo, VolumeClaimInfo, VolumeInfo
from joulie.control.pods import PodInfo


class Storage(NamedTuple):
    """The PersistentVolumeClaims by `namespace/name`, and the volumes and classes by name."""

    claims: Mapping[str, VolumeClaimInfo]
    volumes: Mapping[str, VolumeInfo]
    classes: Mapping[str, StorageClassInfo]


class DeviceOffer(NamedTuple):
    """The ResourceSlices and the DeviceClasses, by name."""

    slices: Mapping[str, SliceInfo]
    classes: Mapping[str, tuple[DeviceTest, ...]]


class ClaimNeeds(NamedTuple):
    """What a pod's claims ask of a node."""

    nodes: frozenset[NodeTerms] = frozenset()  # it must meet each of these
    devices: tuple[tuple[DeviceNeed, ...], ...] = ()  # and have one alternative of each of these


NO_NEEDS = ClaimNeeds()


class _VolumeFinder:
    """Says where each claim can have its volume, for as long as the storage does not change."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._of_claims: dict[str, frozenset[NodeTerms] | None] = {}
        self._of_classes: dict[str, frozenset[NodeTerms] | None] = {}

    def of_claim(self, key: str) -> frozenset[NodeTerms] | None:
        """A node must meet each of the answer's terms. `None`: no volume can be had."""
        if key not in self._of_claims:
            claim = self._storage.claims.get(key)
            self._of_claims[key] = self._find(key, claim) if claim else None
        return self._of_claims[key]

    def _find(self, key: str, claim: VolumeClaimInfo) -> frozenset[NodeTerms] | None:
        if claim.volume:
            volume = self._storage.volumes.get(claim.volume)
            return _each(volume.affinity, volume.zones) if volume else None
        kind = self._storage.classes.get(name := claim.storage_class)
        if kind is None or not kind.waits_for_pod:  # the pod waits for its volume, on any node
            return None
        if claim.selected_node:
            by_name = MatchExpression("metadata.name", "In", (claim.selected_node,))
            selected = (DetailedTerm(match_fields=(by_name,)),)
            return _each(selected, kind.topologies) if kind.provisions else None
        provisioned = [kind.topologies] if kind.provisions else []
        if reserved := self._unbound.get((name, key)):
            return _either([*reserved, *provisioned])
        if name not in self._of_classes:
            self._of_classes[name] = _either([*self._unbound.get((name, ""), ()), *provisioned])
        return self._of_classes[name]

    @cached_property
    def _unbound(self) -> Mapping[tuple[str, str], list[NodeTerms]]:
        """The affinities of volumes, by their class and the claim that they are kept for."""
        found = defaultdict(list)
        for volume in self._storage.volumes.values():
            claim = self._storage.claims.get(volume.reserved_for)
            if volume.available or (claim and not claim.volume):
                found[volume.storage_class, volume.reserved_for].append(volume.affinity)
        return found


class Claims:
    """What a driver knows of volumes and devices. Claims that it cannot read ask for nothing."""

    def __init__(self) -> None:
        self.storage: Storage | None = None
        self.offer: DeviceOffer | None = None
        self.device_claims: dict[str, DeviceClaimInfo] = {}
        self.version = 0  # rises with every change
        self._volumes: _VolumeFinder | None = None
        self._devices: dict[str, list[DeviceInfo]] = {}  # as `devices_by_node` last gave them

    def changed(self) -> None:
        """Note that `storage` or `offer`, or something in them, has changed."""
        self.version += 1
        self._volumes = None

    def set_device_claim(self, key: str, claim: DeviceClaimInfo | None) -> None:
        """Take in a ResourceClaim, or its deletion."""
        self.version += 1
        if claim is None:
            self.device_claims.pop(key, None)
        else:
            self.device_claims[key] = claim

    def devices_by_node(self, starting: Set[str]) -> Mapping[str, list[DeviceInfo]]:
        """What each node offers. Devices that are not local to one are under the empty name.

        A kubelet removes its node's slices as it starts, so `starting` nodes keep what they had.
        """
        found: dict[str, list[DeviceInfo]] = {}
        for each in self.offer.slices.values() if self.offer else ():
            if each.devices:
                found.setdefault(each.node, []).extend(each.devices)
        self._devices = {
            node: self._devices[node] for node in starting & self._devices.keys()
        } | found
        return self._devices

    def with_gpus(self, pod: PodInfo, demand: Demand) -> Demand:
        """The demand with the GPUs that the pod's ResourceClaims ask for or hold."""
        for name in dict.fromkeys(pod.device_claims):
            if (claim := self.device_claims.get(f"{pod.namespace}/{name}")) and claim.gpus:
                gpus, units = demand.gpus + claim.gpus, demand.gpu_units + claim.gpu_units
                demand = replace(demand, gpus=gpus, gpu_units=units)
        return demand

    def needs_of(self, pod: PodInfo, *, anew: bool = False) -> ClaimNeeds | None:
        """What its claims ask for; `None` if no node would do, as when one is missing.

        `anew` asks for the pod that would replace it, for which unread claims are missing too.
        """
        if anew and (
            (pod.volume_claims and not self.storage) or (pod.device_claims and not self.offer)
        ):
            return None
        nodes: set[NodeTerms] = set()
        devices: list[tuple[DeviceNeed, ...]] = []
        if self.storage and pod.volume_claims:
            volumes = self._volumes = self._volumes or _VolumeFinder(self.storage)
            for name in pod.volume_claims:
                if (terms := volumes.of_claim(f"{pod.namespace}/{name}")) is None:
                    return None
                nodes |= terms
        for name in dict.fromkeys(pod.device_claims) if self.offer else ():
            if (claim := self.device_claims.get(f"{pod.namespace}/{name}")) is None:
                return None
            if anew and claim.needs_anew is not None:
                devices += claim.needs_anew
                continue
            if claim.nodes:
                nodes.add(claim.nodes)
            devices += claim.needs
        return ClaimNeeds(frozenset(nodes), tuple(devices[:MOST_REQUESTS]))


def _each(*affinities: NodeTerms) -> frozenset[NodeTerms]:
    return frozenset(filter(None, affinities))


def _either(affinities: list[NodeTerms]) -> frozenset[NodeTerms] | None:
    if not affinities:
        return None
    return _each(_merged(term for each in affinities for term in each) if all(affinities) else ())


def _merged(terms: Iterable[DetailedTerm]) -> NodeTerms:
    """The same alternatives in fewer terms. Each local volume has one that names its node."""
    values: defaultdict[str, set[str]] = defaultdict(set)
    others: dict[DetailedTerm, None] = {}
    for term in terms:
        match term.match_expressions, term.match_fields:
            case (MatchExpression(operator="In") as test,), ():
                values[test.key].update(test.values)
            case _:
                others[term] = None
    tests = (MatchExpression(key, "In", tuple(sorted(own))) for key, own in values.items())
    return *others, *(DetailedTerm((test,)) for test in tests)
