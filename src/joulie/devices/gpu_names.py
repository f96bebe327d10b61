"""Finds the physical GPU behind the name that a device plugin or a DRA driver gives a device."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from joulie.api.gpu_resources import gpu_share, metered_share
from joulie.devices import sysfs
from joulie.devices.model import GpuDevice
from joulie.devices.nvidia import MigParents
from joulie.devices.settings import HostRoots

_NVIDIA_DRA, _AMD_DRA = "gpu.nvidia.com", "gpu.amd.com"
_REPLICA = re.compile(r"::[0-9]+$")
_OLD_MIG = re.compile(r"MIG-(GPU-[^/]+)/[0-9]+/[0-9]+")
_GKE = re.compile(r"nvidia([0-9]+)(/gi[0-9]+)?(/vgpu[0-9]+)?")
_NVIDIA_DRA_DEVICE = re.compile(r"gpu-([0-9]+)(-mig-.+)?")
_AMD_DRA_DEVICE = re.compile(r"gpu-[0-9]+-([0-9]+)")
_AMD_PARTITION = re.compile(r"amdgpu_xcp[_.][0-9]+")
_INTEL = re.compile(r"(card[0-9]+)-[0-9]+")
_INTEL_DRA_DEVICE = re.compile(r"([0-9a-f]{4})-([0-9a-f]{2})-([0-9a-f]{2})-([0-7])-0x[0-9a-f]{4}")
_MINOR = re.compile(r"^Device Minor:\s*([0-9]+)", re.MULTILINE)
_KFD_PROPERTY = re.compile(r"^(\w+) ([0-9]{1,20})$", re.MULTILINE)


class GpuPlace(NamedTuple):
    """The GPUs that a device is on, and others that it may be on instead, by bus id."""

    cards: frozenset[str]
    perhaps: frozenset[str]


class GpuNames:
    """The names of a node's GPUs at one moment. It reads files and runs a tool only as needed."""

    def __init__(self, gpus: Sequence[GpuDevice], roots: HostRoots, migs: MigParents) -> None:
        self._gpus, self._roots, self._migs = gpus, roots, migs
        self._asks_for_migs = True
        self._by_id = {name: gpu.bus_id for gpu in gpus for name in (gpu.uuid, gpu.bus_id) if name}

    def place(self, source: str, name: str, cdi_names: Sequence[str] = ()) -> GpuPlace | None:
        """Where a device of an extended resource or a DRA driver is; `None` if it is no GPU.

        A GPU whose name is not understood may be on any card.
        """
        cdi_ids = [each.partition("=")[2] for each in cdi_names]
        found = {self._card(source, each) for each in (name, *cdi_ids)} & self._packages.keys()
        if not found:
            is_gpu = _is_gpu(source, name, cdi_names)
            return GpuPlace(frozenset(), frozenset(self._by_id.values())) if is_gpu else None
        perhaps: set[str] = set()
        if source == _NVIDIA_DRA and (match := _NVIDIA_DRA_DEVICE.fullmatch(name)):
            # The number is the minor number, but was the index in the driver's early releases.
            perhaps = {gpu.bus_id for gpu in self._gpus if gpu.index == match[1]}
        cards = frozenset(die for card in found for die in self._packages[card])
        return GpuPlace(cards, frozenset(perhaps))

    def _card(self, source: str, name: str) -> str:
        name = _REPLICA.sub("", name)
        if match := _OLD_MIG.fullmatch(name):
            name = match[1]
        elif name.startswith("MIG-"):
            name = self._migs.parent_of(name) if self._asks_for_migs else ""
            self._asks_for_migs = bool(name)  # or each unlisted one would cost a call
        elif match := _GKE.fullmatch(name) or (
            _NVIDIA_DRA_DEVICE.fullmatch(name) if source == _NVIDIA_DRA else None
        ):
            name = self._by_minor.get(match[1], "")
        elif source == _AMD_DRA and (match := _AMD_DRA_DEVICE.fullmatch(name)):
            name = self._by_drm_node.get(render := f"renderD{match[1]}") or self._partition(render)
        elif _AMD_PARTITION.fullmatch(name):
            drm = self._roots.sys / "devices/platform" / name / "drm"
            name = "".join(self._partition(x.name) for x in sysfs.children(drm, r"renderD[0-9]+"))
        elif source.startswith("gpu.intel.com/") and (match := _INTEL.fullmatch(name)):
            name = self._by_drm_node.get(match[1], "")
        elif match := _INTEL_DRA_DEVICE.fullmatch(name):
            name = "{}:{}:{}.{}".format(*match.groups())
        return self._by_id.get(name, "")

    def _partition(self, render_node: str) -> str:
        return self._by_kfd_render_node.get(render_node, "")

    @cached_property
    def _packages(self) -> dict[str, tuple[str, ...]]:
        """The GPUs under one limit with each. Where the dies do not pair up, none is placed."""
        gpus = self._gpus
        if not any(gpu.secondary for gpu in gpus):
            return {gpu.bus_id: (gpu.bus_id,) for gpu in gpus}
        pairs = list(zip(gpus[::2], gpus[1::2], strict=False))
        if len(gpus) % 2 or any(one.secondary == other.secondary for one, other in pairs):
            return {}
        return {die.bus_id: (pair[0].bus_id, pair[1].bus_id) for pair in pairs for die in pair}

    @cached_property
    def _by_minor(self) -> dict[str, str]:
        """NVIDIA's cards by the N of `/dev/nvidiaN`, which is often not their index."""
        directory = self._roots.proc / "driver/nvidia/gpus"
        return {
            match[1]: gpu.bus_id
            for gpu in self._gpus
            if (match := _MINOR.search(sysfs.text_or_empty(directory / gpu.bus_id / "information")))
        }

    @cached_property
    def _by_drm_node(self) -> dict[str, str]:
        devices = self._roots.sys / "bus/pci/devices"
        return {
            node.name: gpu.bus_id
            for gpu in self._gpus
            for node in sysfs.children(devices / gpu.bus_id / "drm", r"(card|renderD)[0-9]+")
        }

    @cached_property
    def _by_kfd_render_node(self) -> dict[str, str]:
        """The card of each AMD partition, which only the compute driver's topology tells."""
        found = {}
        for node in sysfs.children(self._roots.sys / "class/kfd/kfd/topology/nodes", r"[0-9]+"):
            stated = dict(_KFD_PROPERTY.findall(sysfs.text_or_empty(node / "properties")))
            domain, location = (int(stated.get(key, 0)) for key in ("domain", "location_id"))
            # The bits of the PCI function number the partitions.
            address = f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
            found[f"renderD{stated.get('drm_render_minor')}"] = address
        return found


def _is_gpu(source: str, name: str, cdi_names: Sequence[str]) -> bool:
    if gpu_share(source) or metered_share(source) or name.startswith(("GPU-", "MIG-")):
        return True
    # Intel's `gpu.intel.com/i915_monitoring` only watches, so of a resource the domain is left out.
    kinds = [source.rpartition("/")[2], *(each.partition("=")[0] for each in cdi_names)]
    return any("gpu" in kind.lower() for kind in kinds)
