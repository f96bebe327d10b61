"""Works out how a pool's cards are partitioned, and checks that against its model."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from joulie.api.errors import suggestion
from joulie.api.gpu_pools import GPUModelSpec, GPUPoolSpec, Quantity
from joulie.api.quantities import parse_quantity
from joulie.api.text import quoted

WHOLE_GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
# A ResourceSlice's limit, once its devices have counters or taints.
DEVICES_PER_SLICE = 64

_MOST_MIB = 2**30
# The first row whose words are all in the product's name applies: (slices, GiB) of each profile.
_BUILTIN_PROFILES = (
    (("a100", "40gb"), ((1, 5), (2, 10), (3, 20), (4, 20), (7, 40))),
    (("a100",), ((1, 10), (2, 20), (3, 40), (4, 40), (7, 80))),
    (("h100",), ((1, 10), (1, 20), (2, 20), (3, 40), (4, 40), (7, 80))),
)


class InvalidPool(Exception):
    """A pool cannot be published as it stands. `reason` is that of its Ready condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class PartitionSize(NamedTuple):
    """An amount of a card: its memory and its compute slices."""

    mib: int
    slices: int

    def times_in(self, capacity: "PartitionSize") -> int:
        """Return how many of this size fit in `capacity`."""
        return min(capacity.mib // self.mib, capacity.slices // self.slices)


@dataclass(frozen=True, slots=True)
class CardPartition:
    """What one claim can take of a card: a MIG instance, or all of it."""

    size: PartitionSize
    profile: str = ""
    suffix: str = ""
    instance_id: int = 0

    @property
    def resource(self) -> str:
        """The extended resource under which it is offered."""
        return MIG_PREFIX + self.profile if self.profile else WHOLE_GPU

    def device_name(self, card: int) -> str:
        """Return its name on this card, as in a ResourceSlice."""
        return f"gpu-{card}{self.suffix}"


@dataclass(frozen=True)
class CardLayout:
    """The partitions of each of a pool's cards.

    Under dynamic MIG they overlap, and `capacity` decides which can be held together.
    """

    model: GPUModelSpec
    spec: GPUPoolSpec
    card_mib: int
    capacity: PartitionSize
    parts: tuple[CardPartition, ...]

    @property
    def mig(self) -> bool:
        """Whether the cards are offered as MIG instances."""
        return self.spec.sharing_mode == "mig"


def lay_out(spec: GPUPoolSpec, model: GPUModelSpec) -> CardLayout:
    """Partition a pool's cards. Raises `InvalidPool` if the pool does not suit its model."""
    _check_counts(spec)
    card_mib = _mebibytes(model.memory, "ModelInvalid", "memory")
    if spec.sharing_mode == "none":
        whole = PartitionSize(card_mib, 1)
        return CardLayout(model, spec, card_mib, whole, (CardPartition(whole),))
    stated = model.mig_budget.memory
    capacity = PartitionSize(
        _mebibytes(model.memory if stated is None else stated, "MIGProfilesInvalid", "migBudget"),
        model.mig_budget.slices,
    )
    sizes = _stated_profiles(model, capacity) or _builtin_profiles(model, capacity)
    parts = _static(spec, sizes, capacity) if spec.mig_partition else _dynamic(sizes, capacity)
    return CardLayout(model, spec, card_mib, capacity, tuple(parts))


def _check_counts(spec: GPUPoolSpec) -> None:
    for reason, where, counts in (
        (
            "OccupancyInvalid",
            "occupancy[{}].busyPerNode",
            [o.busy_per_node for o in spec.occupancy],
        ),
        ("FaultsInvalid", "faults[{}].gpus", [fault.gpus for fault in spec.faults]),
    ):
        for index, count in enumerate(counts):
            if count > spec.gpus_per_node:
                remedy = f"lower it to gpusPerNode, {spec.gpus_per_node}, or less"
                raise InvalidPool(reason, f"{where.format(index)} is {count}; {remedy}")


def _mebibytes(quantity: Quantity, reason: str, where: str) -> int:
    try:
        mib = int(parse_quantity(quantity) / 2**20)
    except ValueError as exc:
        raise InvalidPool(reason, f"the model's {where}: {exc}") from exc
    if not 1 <= mib <= _MOST_MIB:
        raise InvalidPool(
            reason, f"the model's {where}: {quantity} is not 1Mi to 1Pi; write it like 80Gi"
        )
    return mib


def _stated_profiles(model: GPUModelSpec, capacity: PartitionSize) -> dict[str, PartitionSize]:
    reason = "MIGProfilesInvalid"
    sizes: dict[str, PartitionSize] = {}
    for profile in model.mig_profiles:
        where = f"MIG profile {profile.name}"
        if profile.name in sizes:
            raise InvalidPool(reason, f"the model's {where} appears twice; remove one")
        size = sizes[profile.name] = PartitionSize(
            _mebibytes(profile.memory, reason, where), profile.slices
        )
        if not size.times_in(capacity):
            raise InvalidPool(
                reason, f"the model's {where} {_excess(size, capacity)}; raise migBudget"
            )
    return sizes


def _builtin_profiles(model: GPUModelSpec, capacity: PartitionSize) -> dict[str, PartitionSize]:
    product = re.sub(r"[^a-z0-9]", "", model.product_name.lower())
    rows = (row for words, row in _BUILTIN_PROFILES if all(word in product for word in words))
    sizes = {
        f"{slices}g.{gib}gb": PartitionSize(gib * 1024, slices) for slices, gib in next(rows, ())
    }
    if fitting := {name: size for name, size in sizes.items() if size.times_in(capacity)}:
        return fitting
    raise InvalidPool(
        "MIGProfilesInvalid",
        f"no built-in MIG profile fits {quoted(model.product_name)}; give the model migProfiles",
    )


def _static(
    spec: GPUPoolSpec, sizes: dict[str, PartitionSize], capacity: PartitionSize
) -> list[CardPartition]:
    reason = "MIGPartitionInvalid"
    counts: dict[str, int] = {}
    for share in spec.mig_partition:
        where = f"migPartition: the profile {quoted(share.profile)}"
        if share.profile not in sizes:
            raise InvalidPool(reason, f"{where} is unknown; {suggestion(share.profile, sizes)}")
        if share.profile in counts:
            raise InvalidPool(reason, f"{where} appears twice; add the counts up")
        counts[share.profile] = share.count
    instances = [(name, ordinal) for name in sizes for ordinal in range(counts.get(name, 0))]
    parts = [
        CardPartition(sizes[name], name, f"{_suffix(name)}-{ordinal}", number)
        for number, (name, ordinal) in enumerate(instances)
    ]
    total = PartitionSize(
        sum(part.size.mib for part in parts), sum(part.size.slices for part in parts)
    )
    if not total.times_in(capacity):
        raise InvalidPool(reason, f"migPartition {_excess(total, capacity)}; ask for less")
    return parts


def _dynamic(sizes: dict[str, PartitionSize], capacity: PartitionSize) -> list[CardPartition]:
    """As many of each profile as fit a card. The first has the name and id that ghostgpu gives."""
    if (count := sum(size.times_in(capacity) for size in sizes.values())) > DEVICES_PER_SLICE:
        raise InvalidPool(
            "MIGProfilesInvalid",
            f"a card would have {count} instances, and {DEVICES_PER_SLICE} is the limit; "
            "list fewer migProfiles, or set migPartition",
        )
    parts: dict[int, CardPartition] = {}
    for name, size in sizes.items():
        number = _first_instance_id(name)
        for ordinal in range(size.times_in(capacity)):
            while number in parts:
                number += 100
            suffix = f"{_suffix(name)}-{ordinal}" if ordinal else _suffix(name)
            parts[number] = CardPartition(size, name, suffix, number)
    return list(parts.values())


def _first_instance_id(profile: str) -> int:
    """Java's string hash, in a signed 32-bit word."""
    word = 0
    for character in profile:
        word = (31 * word + ord(character)) % 2**32
    return min(word, 2**32 - word) % 100


def _suffix(profile: str) -> str:
    return "-" + profile.replace(".", "-")


def _excess(size: PartitionSize, capacity: PartitionSize) -> str:
    return (
        f"needs {size.slices} slices and {size.mib} MiB, "
        f"but a card has {capacity.slices} and {capacity.mib} MiB"
    )
