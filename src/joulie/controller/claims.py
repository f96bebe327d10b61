"""The watches on what a pod's claims and rules refer to: volumes, DRA devices and namespaces."""

from collections.abc import Callable
from typing import Any

from joulie.api.core import Object
from joulie.api.resource_claims import DeviceClaimInfo, DeviceClass, ResourceClaim, ResourceSlice
from joulie.api.volumes import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeInfo
from joulie.control.scheduling.claims import DeviceOffer, Storage
from joulie.control.state import Change, ClusterState
from joulie.controller.sleep.volumes import LocalVolumes
from joulie.kube.client import KubeClient
from joulie.kube.dra import DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES
from joulie.kube.informer import Informer
from joulie.kube.resources import Resource

_NAMESPACES = Resource("v1", "Namespace", "namespaces", Object)
_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", PersistentVolume)
_VOLUME_CLAIMS = Resource(
    "v1", "PersistentVolumeClaim", "persistentvolumeclaims", PersistentVolumeClaim
)
_STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", StorageClass)


class ClaimsCache:
    """Carries those objects into the state. A kind that cannot be read constrains no pod.

    ResourceClaims tell GPU work from CPU work under every policy. The rest is watched only for one
    that `simulates` scheduling, and the namespaces also for accounts that have teams.
    """

    def __init__(
        self,
        client: KubeClient,
        state: ClusterState,
        tell: Callable[[Change], None],
        *,
        simulates: bool,
        has_teams: bool,
    ) -> None:
        self._state, self._tell = state, tell
        self.local_volumes = LocalVolumes()
        self.volumes = Informer(
            client, _VOLUMES, PersistentVolume.reduced, on_change=self._volume_changed
        )
        self._volume_claims = Informer(
            client, _VOLUME_CLAIMS, PersistentVolumeClaim.reduced, on_change=self._changed
        )
        self._storage_classes = Informer(
            client, _STORAGE_CLASSES, StorageClass.reduced, on_change=self._changed
        )
        self._device_claims = Informer(
            client, RESOURCE_CLAIMS, ResourceClaim.reduced, on_change=self._device_claim_changed
        )
        self._slices = Informer(
            client, RESOURCE_SLICES, ResourceSlice.reduced, on_change=self._changed
        )
        self._device_classes = Informer(
            client, DEVICE_CLASSES, DeviceClass.reduced, on_change=self._changed
        )
        namespaces = Informer(client, _NAMESPACES, _labels, on_change=self._changed)
        state.namespaces = namespaces.items
        self._of_storage: list[Informer[Any, Any]]
        self._of_storage = [self._volume_claims, self.volumes, self._storage_classes]
        self._of_devices: list[Informer[Any, Any]]
        self._of_devices = [self._device_claims, self._slices, self._device_classes]
        self.informers: list[Informer[Any, Any]] = [self._device_claims]
        if simulates:
            self.informers = [*self._of_storage, *self._of_devices]
        if simulates or has_teams:
            self.informers.append(namespaces)

    def settled(self) -> bool:
        """Whether each kind has been listed, or the attempt has failed."""
        return all(each.synced.is_set() or each.failure for each in self.informers)

    def refresh(self) -> None:
        """Let the state read the volumes, or the devices, once all their kinds have been listed."""
        claims = self._state.claims
        if claims.storage is None and all(each.synced.is_set() for each in self._of_storage):
            items = self._volume_claims.items, self.volumes.items, self._storage_classes.items
            claims.storage = Storage(*items)
            claims.changed()
        if claims.offer is None and all(each.synced.is_set() for each in self._of_devices):
            claims.offer = DeviceOffer(self._slices.items, self._device_classes.items)
            claims.changed()

    def _changed(self, *_: object) -> None:
        self._state.claims.changed()

    def _volume_changed(self, _: str, old: VolumeInfo | None, new: VolumeInfo | None) -> None:
        self.local_volumes.replace(old, new)
        self._changed()

    def _device_claim_changed(self, key: str, _: object, new: DeviceClaimInfo | None) -> None:
        for change in self._state.set_device_claim(key, new):
            self._tell(change)


def _labels(namespace: Object) -> dict[str, str]:
    return namespace.metadata.labels
