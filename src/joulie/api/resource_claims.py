"""Dynamic resource allocation (DRA): claims on devices, their classes, and what nodes offer."""

import re
import sys
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, field

from joulie.api.core import Model, Object
from joulie.api.device_selectors import (
    DRIVER,
    UNREAD,
    DeviceTest,
    Value,
    attribute_key,
    capacity_key,
    device_tests,
)
from joulie.api.gpu_resources import MIG_SLICES
from joulie.api.pod_details import DetailedSelector, Present
from joulie.api.quantities import parse_quantity
from joulie.api.volumes import NodeTerms

# Vendors name their drivers and classes like `gpu.nvidia.com` and `mig.nvidia.com`.
_GPU_NAME = re.compile(r"(?:^|[.-])(?:v?gpus?|mig)(?:$|[.-])")
_MIG_DEVICE = re.compile(r"-([1-7])g[-.]?[0-9]+gb")

MOST_REQUESTS = 8  # of one pod, and alternatives of one request, that are matched with devices
MOST_TESTS = 8  # of one request or class


class DeviceId(NamedTuple):
    """One device in the cluster."""

    driver: str
    pool: str
    name: str


class DeviceNeed(Struct, frozen=True, gc=False, cache_hash=True):
    """A request for devices of one class."""

    device_class: str
    devices: int  # 0: all that match
    tests: tuple[DeviceTest, ...] = ()
    tolerates_taints: bool = False

    @property
    def is_for_gpus(self) -> bool:
        """Whether the name of its class says so."""
        return bool(_GPU_NAME.search(self.device_class))


class DeviceClaimInfo(NamedTuple):
    """What a ResourceClaim asks for, or what it has been given."""

    needs: tuple[tuple[DeviceNeed, ...], ...] = ()  # each with its alternatives; none once given
    allocated: tuple[DeviceId, ...] = ()
    nodes: NodeTerms = ()  # from which the allocated devices can be used
    gpus: float = 0.0  # the cards, for each pod that shares the claim
    gpu_units: float = 0.0  # the same in devices, whatever their size
    # What it would ask for again if its one pod were replaced. None: it would stay allocated.
    needs_anew: tuple[tuple[DeviceNeed, ...], ...] | None = None


class DeviceInfo(NamedTuple):
    """One device that a ResourceSlice offers."""

    id: DeviceId
    keys: tuple[str, ...]  # of its properties, apart from their values since devices share them
    values: tuple[Value, ...]
    tainted: bool


class SliceInfo(NamedTuple):
    """The devices of a ResourceSlice."""

    node: str  # empty: they are not local to one node
    devices: tuple[DeviceInfo, ...]


class _Cel(Model, frozen=True):
    """An expression in the Common Expression Language."""

    expression: str = ""


class _Selector(Model, frozen=True):
    """A selector of devices."""

    cel: _Cel = field(default_factory=_Cel)


class _ExactRequest(Model, frozen=True):
    """A request for devices of one class, or one alternative of a request."""

    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Present, ...] = ()

    def need(self, *, is_fallback: bool) -> DeviceNeed:
        """What it asks for, as the first alternative or as a later one."""
        # For a later one that wants all, kube-scheduler 1.34 can make do with a single device.
        count = int(is_fallback) if self.allocation_mode == "All" else self.count
        tests = _tests(self.selectors)
        return DeviceNeed(self.device_class_name, count, tests, bool(self.tolerations))


class _Request(Model, frozen=True):
    """One request of a claim."""

    exactly: _ExactRequest | None = None
    first_available: tuple[_ExactRequest, ...] = ()


class DeviceResult(Model, frozen=True):
    """One device that was allocated to a claim."""

    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")  # set if other claims may have it too


class _Devices(Model, frozen=True):
    """The `devices` of a claim's spec, or of its allocation."""

    requests: tuple[_Request, ...] = ()
    results: tuple[DeviceResult, ...] = ()


class _ClaimSpec(Model, frozen=True):
    """What a claim asks for."""

    devices: _Devices = field(default_factory=_Devices)


class _Allocation(_ClaimSpec, frozen=True):
    """What a claim was given, and the nodes that can reach it."""

    node_selector: DetailedSelector = field(default_factory=DetailedSelector)


class _Consumer(Model, frozen=True):
    """An object for which a claim is reserved."""

    resource: str
    name: str
    api_group: str = ""


class _ClaimStatus(Model, frozen=True):
    """What a claim was allocated, and for whom it is reserved."""

    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    """A ResourceClaim."""

    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)

    def reduced(self) -> DeviceClaimInfo:
        """What the control core keeps of it. Admin access only watches a device, and takes none."""
        requests = self.spec.devices.requests[:MOST_REQUESTS]
        options = ([r.exactly] if r.exactly else r.first_available for r in requests)
        needs = tuple(
            tuple(r.need(is_fallback=at > 0) for at, r in enumerate(own[:MOST_REQUESTS]))
            for own in options
            if own and not own[0].admin_access
        )
        if (given := self.status.allocation) is None:
            units = sum(max(1, own[0].devices) for own in needs if own[0].is_for_gpus)
            return DeviceClaimInfo(needs, gpus=units, gpu_units=units)
        results = [each for each in given.devices.results if not each.admin_access]
        held = tuple(_device_id(r.driver, r.pool, r.device) for r in results if not r.share_id)
        cards = [_card_share(each.device) for each in results if _GPU_NAME.search(each.driver)]
        nodes, pods = given.node_selector.node_selector_terms or (), len(self.status.reserved_for)
        anew = needs if pods == 1 else None
        return DeviceClaimInfo((), held, nodes, sum(cards) / max(1, pods), len(cards), anew)


class _ClassSpec(Model, frozen=True):
    """The selectors that every device of a class passes."""

    selectors: tuple[_Selector, ...] = ()


class DeviceClass(Object, frozen=True):
    """A DeviceClass."""

    spec: _ClassSpec = field(default_factory=_ClassSpec)

    def reduced(self) -> tuple[DeviceTest, ...]:
        """What the control core keeps of it."""
        return _tests(self.spec.selectors)


class _Taint(Model, frozen=True):
    """A taint on a device."""

    effect: str = ""


class _Capacity(Model, frozen=True):
    """How much a device has of something."""

    value: str | float = 0.0


class _Attribute(Model, frozen=True):
    """An attribute of a device. Versions are not read."""

    text: str | None = field(default=None, name="string")
    number: float | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")


class _Device(Model, frozen=True):
    """One device of a ResourceSlice."""

    name: str
    attributes: dict[str, _Attribute] = field(default_factory=dict)
    capacity: dict[str, _Capacity] = field(default_factory=dict)
    taints: tuple[_Taint, ...] = ()


class _Pool(Model, frozen=True):
    """The pool that a slice is part of."""

    name: str = ""


class _SliceSpec(Model, frozen=True):
    """A slice's devices, and where they are."""

    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    node_name: str = ""
    devices: tuple[_Device, ...] | None = None


class ResourceSlice(Object, frozen=True):
    """A ResourceSlice."""

    spec: _SliceSpec = field(default_factory=_SliceSpec)

    def reduced(self) -> SliceInfo:
        """What the control core keeps of it. Raises `ValueError` on a malformed quantity."""
        spec, devices = self.spec, []
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        for device in spec.devices or ():
            properties = _properties(spec.driver, device)
            keys = tuple(map(sys.intern, properties))
            devices.append(
                DeviceInfo(
                    _device_id(spec.driver, spec.pool.name, device.name),
                    shared.setdefault(keys, keys),
                    tuple(properties.values()),
                    any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints),
                )
            )
        return SliceInfo(spec.node_name, tuple(devices))


def _properties(driver: str, device: _Device) -> dict[str, Value]:
    """A name without a domain is in that of the driver."""
    properties: dict[str, Value] = {DRIVER: sys.intern(driver)}
    for qualified, attribute in device.attributes.items():
        domain, _, name = qualified.rpartition("/")
        for value in (
            attribute.text and sys.intern(attribute.text),
            attribute.number,
            attribute.truth,
        ):
            if value is not None:
                properties[attribute_key(domain or driver, name)] = value
    for qualified, capacity in device.capacity.items():
        domain, _, name = qualified.rpartition("/")
        properties[capacity_key(domain or driver, name)] = parse_quantity(capacity.value)
    return properties


def _tests(selectors: Iterable[_Selector]) -> tuple[DeviceTest, ...]:
    tests = (test for each in selectors for test in device_tests(each.cel.expression))
    read = tuple(islice(tests, MOST_TESTS))
    return (*read, UNREAD) if next(tests, None) else read


def _device_id(*names: str) -> DeviceId:
    return DeviceId(*map(sys.intern, names))


def _card_share(device: str) -> float:
    mig = _MIG_DEVICE.search(device)
    return int(mig[1]) / MIG_SLICES if mig else 1.0
