"""The cluster's volumes and DRA devices, and what a pod's claims on them ask of a node."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from joulie.api.core import MatchExpression
from joulie.api.device_selectors import DeviceTest
from joulie.api.pod_details import DetailedTerm
from joulie.api.pods import Demand
from joulie.api.resource_claims import DeviceClaimInfo, DeviceNeed, SliceInfo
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


class Claims:
    """What a driver knows of volumes and devices. Claims that it cannot read ask for nothing."""

    def __init__(self) -> None:
        self.storage: Storage | None = None
        self.offer: DeviceOffer | None = None
        self.device_claims: dict[str, DeviceClaimInfo] = {}
        self.version = 0  # rises with every change
        self._free_volumes: dict[str, NodeTerms | None] = {}  # by class

    def changed(self) -> None:
        """Note that `storage` or `offer`, or something in them, has changed."""
        self.version += 1
        self._free_volumes.clear()

    def set_device_claim(self, key: str, claim: DeviceClaimInfo | None) -> None:
        """Take in a ResourceClaim, or its deletion."""
        self.version += 1
        if claim is None:
            self.device_claims.pop(key, None)
        else:
            self.device_claims[key] = claim

    def with_gpus(self, pod: PodInfo, demand: Demand) -> Demand:
        """The demand with the GPUs that the pod's ResourceClaims ask for or hold."""
        for name in dict.fromkeys(pod.device_claims):
            if (claim := self.device_claims.get(f"{pod.namespace}/{name}")) and claim.gpus:
                gpus, units = demand.gpus + claim.gpus, demand.gpu_units + claim.gpu_units
                demand = replace(demand, gpus=gpus, gpu_units=units)
        return demand

    def needs_of(self, pod: PodInfo) -> ClaimNeeds | None:
        """What its claims ask for; `None` if no node would do, as when one is missing."""
        nodes: set[NodeTerms | None] = set()
        devices: list[tuple[DeviceNeed, ...]] = []
        if storage := self.storage:
            for name in pod.volume_claims:
                nodes.update(self._of_volume(storage, f"{pod.namespace}/{name}"))
        for name in dict.fromkeys(pod.device_claims) if self.offer else ():
            if (claim := self.device_claims.get(f"{pod.namespace}/{name}")) is None:
                return None
            nodes.add(claim.nodes)
            devices += claim.needs
        return None if None in nodes else ClaimNeeds(frozenset(filter(None, nodes)), tuple(devices))

    def _of_volume(self, storage: Storage, key: str) -> list[NodeTerms | None]:
        """The terms that a claim's volume sets, with `None` for a volume that cannot be had."""
        if (claim := storage.claims.get(key)) is None:
            return [None]
        if claim.volume:
            volume = storage.volumes.get(claim.volume)
            return [volume.affinity, volume.zones] if volume else [None]
        kind = storage.classes.get(claim.storage_class)
        if kind is None or not kind.waits_for_pod:  # the pod waits for its volume, on any node
            return [None]
        if claim.selected_node:
            by_name = MatchExpression("metadata.name", "In", (claim.selected_node,))
            return [(DetailedTerm(match_fields=(by_name,)),)]
        return [kind.topologies if kind.provisions else self._free(storage, claim.storage_class)]

    def _free(self, storage: Storage, name: str) -> NodeTerms | None:
        """Where a class that provisions nothing has a volume left."""
        if name not in self._free_volumes:
            volumes = storage.volumes.values()
            free = [v.affinity for v in volumes if v.available and v.storage_class == name]
            terms = tuple({term: None for each in free for term in each}) if all(free) else ()
            self._free_volumes[name] = terms if free else None
        return self._free_volumes[name]
