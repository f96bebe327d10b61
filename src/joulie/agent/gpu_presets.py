"""The GPU preset that a twin asks for: the node's, and a clock ceiling for some pods' cards."""

from dataclasses import replace
from typing import get_args

from joulie.agent.governor_backend import GovernorComponent
from joulie.agent.gpu_holders import GpuHolders
from joulie.api.twin import GpuGovernorIntent, GpuIntent, GpuPreset, TwinSpec
from joulie.api.units import Percent


class CardPresets(GpuGovernorIntent, frozen=True, kw_only=True):
    """The `efficient` preset at a ceiling for each of some cards, and the node's for the others."""

    ceilings: dict[str, Percent]  # by bus id
    others: GpuGovernorIntent | None


def preset_of(intent: GpuGovernorIntent, bus_id: str) -> GpuGovernorIntent | None:
    """One card's preset, or `None` if the card is to be as it was found."""
    if not isinstance(intent, CardPresets):
        return intent
    ceiling = intent.ceilings.get(bus_id)
    return GpuGovernorIntent("efficient", ceiling) if ceiling else intent.others


def _has_ceilings(gpu: GpuIntent) -> bool:
    return any(pod.compute_clock_ceiling_pct_of_max for pod in gpu.standard_pods)


def _asked_in(spec: TwinSpec) -> GpuGovernorIntent | None:
    gpu = spec.gpu or GpuIntent()
    return gpu.governor or (GpuGovernorIntent("efficient") if _has_ceilings(gpu) else None)


# Of an agent that cannot tell who holds a card. It reports on the pods' ceilings, and sets none.
GPUS = GovernorComponent("gpu", get_args(GpuPreset), _asked_in, lambda spec: _to_set(spec, None))


def by_card(holders: GpuHolders) -> GovernorComponent[GpuGovernorIntent]:
    """The GPUs of a node whose kubelet may tell which pods hold them."""
    return replace(GPUS, to_set=lambda spec: _to_set(spec, holders))


async def _to_set(spec: TwinSpec, holders: GpuHolders | None) -> GpuGovernorIntent | None:
    gpu = spec.gpu or GpuIntent()
    limits = await holders.limits(gpu) if holders and _has_ceilings(gpu) else {}
    ceilings = {
        card: pct for card, each in limits.items() if (pct := each.compute_clock_ceiling_pct_of_max)
    }
    if not ceilings:
        return gpu.governor
    return CardPresets("efficient", ceilings=ceilings, others=gpu.governor)
