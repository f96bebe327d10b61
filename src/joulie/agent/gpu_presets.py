"""The GPU preset that a twin asks for: the node's, and a clock ceiling for some pods' cards."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from joulie.agent.governor_backend import GovernorComponent
from joulie.agent.gpu_holders import GpuHolders
from joulie.api.labels import digest
from joulie.api.twin import ControlResult, GpuGovernorIntent, GpuIntent, GpuPreset, TwinSpec
from joulie.api.units import Percent, Seconds
from joulie.nodecontrol.gpu_holders import limits_by_card

_TO_START: Seconds = 60.0  # a twin may list a pod before the kubelet has given it its GPUs


class CardPresets(GpuGovernorIntent, frozen=True, kw_only=True):
    """The `efficient` preset at a ceiling for each of some cards, and the node's for the others."""

    ceilings: dict[str, Percent]  # by bus id
    others: GpuGovernorIntent | None


def preset_of(intent: GpuGovernorIntent, bus_id: str) -> GpuGovernorIntent | None:
    """One card's preset, or `None` if the card is to be as it was found."""
    if not isinstance(intent, CardPresets):
        return intent
    ceiling = intent.ceilings.get(bus_id)
    return GpuGovernorIntent("efficient", ceiling, round_up=True) if ceiling else intent.others


def _has_ceilings(gpu: GpuIntent) -> bool:
    return any(pod.compute_clock_ceiling_pct_of_max for pod in gpu.standard_pods)


def _asked_in(spec: TwinSpec) -> GpuGovernorIntent | None:
    gpu = spec.gpu or GpuIntent()
    return gpu.governor or (GpuGovernorIntent("efficient") if _has_ceilings(gpu) else None)


GPUS = GovernorComponent("gpu", get_args(GpuPreset), _asked_in)


def by_card(holders: GpuHolders) -> GovernorComponent[GpuGovernorIntent]:
    """The GPUs of a node whose kubelet may tell which pods hold them."""
    return replace(GPUS, to_set=_PodCeilings(holders).to_set)


class _PodCeilings:
    """Finds the cards for the listed pods' ceilings, and tells when some pod goes without its own.

    The controller measures a pod's slowdown only while the result is `applied`.
    """

    def __init__(self, holders: GpuHolders) -> None:
        self._holders = holders
        self._absent_since: dict[str, Seconds] = {}  # listed pods that hold no card

    async def to_set(self, spec: TwinSpec) -> tuple[GpuGovernorIntent | None, ControlResult | None]:
        """The preset to write, and the result to report if it is less than the twin asks for."""
        gpu = spec.gpu or GpuIntent()
        if not _has_ceilings(gpu):
            return gpu.governor, None
        holders = await self._holders.by_card()
        limits = limits_by_card(gpu, holders).items()
        ceilings = {c: pct for c, own in limits if (pct := own.compute_clock_ceiling_pct_of_max)}
        intent = CardPresets("efficient", ceilings=ceilings, others=gpu.governor)
        return intent if ceilings else gpu.governor, self._shortfall(gpu, holders, ceilings)

    def _shortfall(
        self, gpu: GpuIntent, holders: Mapping[str, set[str]], ceilings: Mapping[str, Percent]
    ) -> ControlResult | None:
        if fault := self._holders.fault:
            return ControlResult(result="error", message=str(fault))
        asked = {
            p.pod: pct for p in gpu.standard_pods if (pct := p.compute_clock_ceiling_pct_of_max)
        }
        held = [(digest(pod), card) for card, pods in holders.items() for pod in pods]
        now, absent = self._holders.clock(), asked.keys() - {pod for pod, _ in held}
        self._absent_since = {pod: self._absent_since.get(pod, now) for pod in absent}
        without = {pod for pod, since in self._absent_since.items() if now - since >= _TO_START}
        without |= {pod for pod, card in held if pod in asked and ceilings.get(card) != asked[pod]}
        message = (
            f"the ceiling of {len(without)} of the listed pods is not in force: "
            "another pod may hold the same GPU, or the kubelet names none"
        )
        return ControlResult(result="equivalent", message=message) if without else None
