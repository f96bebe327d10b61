"""What the limits on a node do to the watts and the pace of its work, by the catalogue's curves."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.labels import digest
from joulie.api.twin import ControlResult, ControlStatus, GpuIntent
from joulie.api.units import Percent, Watts
from joulie.control.columns import Floats
from joulie.control.energy.attribution import PodColumns
from joulie.control.nodes import NodeInfo
from joulie.control.power_model import USUAL_CPU_SPEED_EXPONENT, USUAL_GPU_ACTIVITY, PowerModel
from joulie.control.slowdown.bounds import cap_slowdown
from joulie.control.state import ClusterState
from joulie.nodecontrol.governor_state import IN_FORCE
from joulie.nodecontrol.gpu_presets import DEFAULT_CEILING_PCT

# Assumed: what work draws without limits is spread evenly around the usual.
_ACTIVITIES = np.linspace(2 * USUAL_GPU_ACTIVITY - 1, 1, 15)
_CAP_STEP: Watts = 5.0
_NO_REPORT, _NO_INTENT = ControlStatus(), GpuIntent()


class LimitEffect(NamedTuple):
    """The watts above idle and the speed under a limit, each as a share of that without it."""

    power: float = 1.0
    speed: float = 1.0
    least_speed: float = 1.0  # of the work that suffers most


class PodEffects(NamedTuple):
    """The fields of `LimitEffect`, for each pod."""

    power: Floats
    speed: Floats
    least_speed: Floats


def limit_effects(
    state: ClusterState, pods: PodColumns, *, planned: bool
) -> tuple[PodEffects, PodEffects]:
    """The effects on each pod's cores, and those on its cards.

    They are of the limits that agents have read back or, if `planned`, of all that are planned.
    """
    table, curves = state.table, state.catalog.curves
    nodes, unlimited = len(table.names), LimitEffect()
    busy = pods.by_node(pods.used_cores * pods.presence, nodes)
    natural_w = table.model.cpu_working_w(busy).tolist()
    of_cpus = [
        _cpu_effect(info, curves, watts, planned) if watts else unlimited
        for info, watts in zip(table.nodes, natural_w, strict=True)
    ]
    held = pods.by_node(pods.cards * pods.presence, nodes).tolist()
    limits: dict[int, _GpuLimits] = {}
    of_gpus = np.ones((3, len(pods.rows)))
    holders = pods.cards.nonzero()[0]
    effects = []
    for index, row in zip(holders.tolist(), pods.rows[holders].tolist(), strict=True):
        if row not in limits:
            limits[row] = _GpuLimits(table.nodes[row], curves, held[row], planned)
        effects.append(limits[row].on(pods.pods[index].pod.key))
    of_gpus[:, holders] = np.array(effects).reshape(-1, 3).T
    return PodEffects(*np.array(of_cpus).T[:, pods.rows]), PodEffects(*of_gpus)


def _holds(result: ControlResult | None) -> bool:
    """An agent that only simulates reports `applied` too, but with no backend."""
    return result is not None and result.result in IN_FORCE and result.backend != "none"


def _cpu_effect(info: NodeInfo, curves: Curves, working_w: Watts, planned: bool) -> LimitEffect:
    model, cap_w = info.traits.model, math.inf
    if (twin := info.twin) and (rated := twin.status.power_measurement):
        if planned or _holds((twin.status.control_status or _NO_REPORT).cpu):
            cap_w = rated.cpu_capped_power_w or math.inf
    if (hardware := info.hardware) and (ceiling := hardware.spec.ceiling):
        if ceiling.cpu_watts_per_socket and (held := hardware.status.cpu.ceiling) and held.devices:
            cap_w = min(cap_w, ceiling.cpu_watts_per_socket * held.devices)
    idle_w, static_w = model.cpu_w_by_load[0], model.cpu_static_w
    if not static_w < cap_w < idle_w + working_w:
        return LimitEffect()
    share = (cap_w - static_w) / (idle_w + working_w - static_w)
    clock = share ** (1 / curves.cpu_power_exponent)
    return LimitEffect((cap_w - idle_w) / working_w, clock**USUAL_CPU_SPEED_EXPONENT, clock)


class _GpuLimits:
    """The limits on the cards of one node, of which `held` are held."""

    def __init__(self, info: NodeInfo, curves: Curves, held: float, planned: bool) -> None:
        twin, hardware, model = info.twin, info.hardware, info.traits.model
        intent = (twin and twin.spec.gpu) or _NO_INTENT
        report = (twin and twin.status.control_status) or _NO_REPORT
        self._model, self._curves = model, curves
        self._caps = planned or _holds(report.gpu)
        self._clocks = planned or _holds(report.gpu_governor)
        self._own = {each.pod: each for each in intent.standard_pods}
        self._clock_pct, self._cap_w = 100.0, math.inf
        if self._clocks and (governor := intent.governor) and governor.preset == "efficient":
            self._clock_pct = governor.compute_clock_ceiling_pct_of_max or DEFAULT_CEILING_PCT
        if self._caps and (cap := intent.power_cap):
            by_share = (cap.cap_pct_of_max or 100) / 100 * model.gpu_rated_w
            self._cap_w = cap.cap_watts_per_gpu or by_share
        ceiling = hardware and hardware.spec.ceiling
        confirmed = hardware and hardware.status.gpu.ceiling
        if ceiling and ceiling.gpu_watts and confirmed and confirmed.devices and model.gpu_range:
            # The agent leaves idle cards their least, and shares the rest.
            least = model.gpu_range.least
            above_w = (ceiling.gpu_watts - least * confirmed.devices) / max(1.0, held)
            self._cap_w = min(self._cap_w, least + above_w)

    def on(self, pod: str) -> LimitEffect:
        """The effect on the cards of the pod with this key."""
        clock_pct, cap_w = self._clock_pct, self._cap_w
        if self._own and (own := self._own.get(_digest(pod))):
            clock_pct = (self._clocks and own.compute_clock_ceiling_pct_of_max) or clock_pct
            cap_w = min(cap_w, (self._caps and own.cap_watts_per_gpu) or math.inf)
        steps = round(min(cap_w, self._model.gpu_rated_w) / _CAP_STEP)
        return _gpu_effect(self._model, self._curves, clock_pct, steps * _CAP_STEP)


_digest = lru_cache(maxsize=2**14)(digest)


@lru_cache(maxsize=4096)
def _gpu_effect(model: PowerModel, curves: Curves, clock_pct: Percent, cap_w: Watts) -> LimitEffect:
    """The mean over all kinds of work, each by its energy."""
    pcts, speeds, powers = np.array(sorted(curves.gpu_clock)).T
    idle_w = model.gpu_idle_w
    natural_w = _ACTIVITIES * (model.gpu_rated_w - idle_w)
    clocked_w = natural_w * np.interp(clock_pct, pcts, powers)
    capped_w = np.minimum(clocked_w, max(cap_w - idle_w, _CAP_STEP))
    slowdown = cap_slowdown(curves, (capped_w + idle_w) / (clocked_w + idle_w))
    return LimitEffect(
        float(capped_w.sum() / natural_w.sum()),
        float(np.interp(clock_pct, pcts, speeds) * np.average(1 / (1 + slowdown), None, natural_w)),
        float(clock_pct / 100 * np.average(1 / (1 + 2 * slowdown), None, natural_w)),
    )
