"""What one node may draw at worst, and what it has a use for.

Until its agent has confirmed a ceiling, a node with unlike GPUs has them all rated as the first.
"""

import math
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple, Self

from joulie.api.budgets import BudgetSpec
from joulie.api.catalog import Catalog
from joulie.api.hardware import Ceiling, HeldCeiling
from joulie.api.pods import Demand
from joulie.api.units import WattRange, Watts, clamp
from joulie.control.facts import WATTS_PER_UNKNOWN_CORE, NodeFacts

# Estimates for a budget that can give no guarantee, but should still come close.
_WATTS_PER_UNKNOWN_GPU = 700.0
_UNKNOWN_LEAST_OF_TDP = 0.55
# A line above the load curve of every CPU in the catalogue, as a share of the TDP.
_CPU_IDLE_NEED = 0.35
_ABOVE_MEASURED = 1.15
# A cap slows every core or card under it, so performance pods need all of their node's watts to
# stay fast. They have that claim in full from these requests on, and below them in proportion.
_CORES_FOR_FULL_CLAIM = 1.0
_CARDS_FOR_FULL_CLAIM = 1 / 8  # the smallest hardware partition


class NodeLiveness(Enum):
    """Whether a node's agent can be counted on to obey a ceiling."""

    LIVE = auto()
    NO_AGENT = auto()
    DORMANT = auto()  # shutting down or booting, without pods
    OFF = auto()


class PowerDomain(NamedTuple):
    """All CPUs of a node, or all of its GPUs. Each figure is a worst case."""

    rated: Watts = 0.0  # while no ceiling is confirmed
    least: Watts = 0.0  # under the lowest ceiling
    most: Watts = 0.0  # under the highest
    fixed: Watts = 0.0  # the part that no ceiling reaches
    multiple: int = 1  # of the ceiling: a CPU's is for each socket
    held: HeldCeiling | None = None
    # Only where a cap does not bind: the lowest ceiling, which may help but is not counted on.
    best_effort_ceiling: Watts | None = None

    def under(self, ceiling: Watts | None) -> Watts:
        """The most that it can draw under this ceiling, or under none."""
        if ceiling is None:
            return self.rated
        return clamp(self.fixed + ceiling * self.multiple, self.least, self.most)

    def ceiling_for(self, watts: Watts) -> Watts:
        """The highest ceiling under which it draws no more than this."""
        return max(1, math.floor((watts - self.fixed) / self.multiple + 1e-6))


class NodeRating(NamedTuple):
    """The worst case of a node's parts, and how much of that is known and not guessed."""

    cpu: PowerDomain
    gpu: PowerDomain
    host_watts: Watts  # the catalogue's
    host_known: bool
    processors_known: bool
    least_cap_known: bool

    def host_overhead_watts(self, spec: BudgetSpec) -> Watts:
        """What the node adds to this budget, beside its two domains."""
        if not self.processors_known and spec.unknown_node_watts:
            return max(0.0, spec.unknown_node_watts - self.cpu.rated - self.gpu.rated)
        return self.host_watts if spec.host_watts is None else spec.host_watts

    def lacks(self, spec: BudgetSpec) -> str:
        """The field that this budget must state to give a guarantee, if any."""
        if not self.processors_known:
            if not spec.unknown_node_watts:
                return "unknownNodeWatts"
        elif not self.host_known and spec.host_watts is None:
            return "hostWatts"
        return "" if self.least_cap_known else "minCpuCapWatts"


class NodeLoad(NamedTuple):
    """What a node's pods request, and what else is known of its work."""

    cores: float = 0.0
    gpus: float = 0.0
    performance_cores: float = 0.0
    performance_gpus: float = 0.0
    measured_watts: Watts = 0.0
    # The caps that the policy has planned, as shares of the maximum.
    cpu_cap: float = 1.0
    gpu_cap: float = 1.0

    @classmethod
    def of(cls, pods: Collection[Demand], card_share: float = 1.0) -> Self:
        """The load of these pods, on a node where a requested GPU is that part of a card."""
        fast = [pod for pod in pods if pod.performance]
        return cls(
            cores=sum(pod.cores for pod in pods),
            gpus=sum(pod.gpus for pod in pods) * card_share,
            performance_cores=sum(pod.cores for pod in fast),
            performance_gpus=sum(pod.gpus for pod in fast) * card_share,
        )


class WattsNeeded(NamedTuple):
    """The watts that one domain has a use for, in the order in which they are served."""

    urgent: Watts
    working: Watts
    requested: Watts


class BudgetedNode(NamedTuple):
    """A node that a budget covers, as the allocator sees it."""

    name: str
    liveness: NodeLiveness
    rating: NodeRating
    cpu_needs: WattsNeeded
    gpu_needs: WattsNeeded
    stored: Ceiling | None  # as the cluster last showed it
    ignores_cap: bool = False  # its agent has seen a cap fail to bind, and no longer confirms it


def rate(
    facts: NodeFacts,
    memory_gib: float,
    held: tuple[HeldCeiling | None, HeldCeiling | None],
    catalog: Catalog,
    stated_least: Watts | None,
    *,
    counted: bool,
    ignoring: tuple[bool, bool] = (False, False),
) -> NodeRating:
    """Work out a node's worst case from its hardware and the ceilings that its agent holds.

    `counted` says whether the number of sockets is known and not just assumed. `ignoring` says
    whether the CPUs, and the GPUs, have a cap that does not bind.
    """
    cpu_entry = catalog.cpu(facts.cpu_model)
    least = stated_least or (cpu_entry.min_watts if cpu_entry else None)
    cpu, gpu = _cpu_domain(facts, held[0], least), _gpu_domain(facts, held[1])
    if ignoring[0] and facts.socket_range:
        cpu = cpu._replace(best_effort_ceiling=_lowest_cpu_cap(facts.socket_range, least))
    if ignoring[1] and facts.gpu_range:
        lowest = max(1, math.floor(facts.gpu_range.least * facts.gpu_domains))
        gpu = gpu._replace(best_effort_ceiling=lowest)
    gpus_rated = facts.gpu_range or (held[1] and held[1].devices >= facts.gpu_domains)
    host = catalog.host
    return NodeRating(
        cpu,
        gpu,
        host_watts=host.per_socket_w * facts.sockets
        + host.per_gpu_w * facts.gpu_count
        + host.per_gib_w * memory_gib
        + host.share_of_processors * (cpu.rated + gpu.rated),
        host_known=bool(cpu_entry and (not facts.gpu_count or catalog.gpu(facts.gpu_model))),
        processors_known=bool(
            counted and facts.socket_range and (not facts.gpu_count or gpus_rated)
        ),
        least_cap_known=least is not None or cpu.least == cpu.most,
    )


def needs_of(
    facts: NodeFacts, rating: NodeRating, load: NodeLoad
) -> tuple[WattsNeeded, WattsNeeded]:
    """The watts that a node's CPUs and its GPUs have a use for."""
    cpu, gpu = rating.cpu, rating.gpu
    busy_cores = min(1.0, load.cores / facts.cores) if facts.cores else 1.0
    asked = cpu.most * (_CPU_IDLE_NEED + (1 - _CPU_IDLE_NEED) * busy_cores)
    seen = 0.0 if facts.gpu_count else _ABOVE_MEASURED * load.measured_watts
    cpu_w = min(max(asked, seen), cpu.most * load.cpu_cap)

    # A card that is requested and not yet seen at work may be about to want everything.
    held, cards = gpu.held or HeldCeiling(""), math.ceil(load.gpus - 1e-6)
    unseen_w = (gpu.most - gpu.least) * max(0, cards - held.busy) / max(1, facts.gpu_count)
    seen_w = gpu.fixed + held.wanted_watts if held.wanted_watts else None
    wanted_w = (seen_w or gpu.least) + unseen_w
    gpu_w = min(wanted_w, gpu.most * load.gpu_cap)
    performance_w = min(wanted_w - (held.standard_watts or 0.0), gpu_w)
    working_w = min(seen_w or gpu_w, gpu_w)

    gpu_claim = load.performance_gpus / _CARDS_FOR_FULL_CLAIM
    cpu_claim = max(load.performance_cores / _CORES_FOR_FULL_CLAIM, gpu_claim)  # CPUs feed GPUs
    return (
        WattsNeeded(_urgent(cpu, cpu_w, cpu_claim), cpu_w, cpu_w),
        WattsNeeded(_urgent(gpu, performance_w, gpu_claim), working_w, gpu_w),
    )


def needs_as_given(rating: NodeRating, given: Ceiling | None) -> tuple[WattsNeeded, WattsNeeded]:
    """The needs of a node whose pods are not known yet. It asks for what it has."""
    given = given or Ceiling("")
    cpu_w, gpu_w = rating.cpu.under(given.cpu_watts_per_socket), rating.gpu.under(given.gpu_watts)
    return WattsNeeded(0.0, cpu_w, cpu_w), WattsNeeded(0.0, gpu_w, gpu_w)


def _urgent(domain: PowerDomain, needed: Watts, claim: float) -> Watts:
    """The part of a need that is served first. Every domain gets its least anyway."""
    if claim >= 1 - 1e-6:
        return needed
    extra = math.floor(claim * (needed - domain.least))
    return domain.least + extra if extra > 0 else 0.0


def _cpu_domain(facts: NodeFacts, held: HeldCeiling | None, least: Watts | None) -> PowerDomain:
    accepted, sockets = facts.socket_range, facts.sockets
    rated = accepted.most * sockets if accepted else WATTS_PER_UNKNOWN_CORE * facts.cores
    # Until the agent has answered, it is taken to be able, and counted as if it were not.
    if accepted is None or not facts.reported or (held and held.devices < sockets):
        return PowerDomain(rated, rated, rated, held=held, multiple=sockets)
    lowest, most = _lowest_cpu_cap(accepted, least), math.floor(accepted.most)
    return PowerDomain(rated, lowest * sockets, most * sockets, 0.0, sockets, held)


def _lowest_cpu_cap(accepted: WattRange, least: Watts | None) -> int:
    most = math.floor(accepted.most)
    return min(most, math.ceil(max(accepted.least, least or _UNKNOWN_LEAST_OF_TDP * most)))


def _gpu_domain(facts: NodeFacts, held: HeldCeiling | None) -> PowerDomain:
    accepted, cards = facts.gpu_range, facts.gpu_domains
    each = accepted.most if accepted else _WATTS_PER_UNKNOWN_GPU
    if held and held.devices:
        fixed = each * max(0, cards - held.devices)
        least, most = fixed + (held.least_watts or 0.0), fixed + (held.most_watts or 0.0)
        return PowerDomain(max(each * cards, most), least, most, fixed, held=held)
    rated = each * cards
    able = accepted and facts.gpu_controllable and not (held or facts.observed_only)
    return PowerDomain(
        rated, accepted.least * cards if accepted and able else rated, rated, held=held
    )
