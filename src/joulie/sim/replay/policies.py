"""The policies that replay can run, and how each is set up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from joulie.config.settings import one_of
from joulie.control.adaptive.placement import RECOMMENDED_WEIGHT
from joulie.control.settings import POLICY_TYPES
from joulie.sim.replay.adaptive import AdaptiveLoop
from joulie.sim.replay.control import PartitionLoop
from joulie.sim.replay.fleet import Fleet
from joulie.sim.replay.loop import Loop
from joulie.sim.replay.results import BASELINE
from joulie.sim.replay.rivals import IdleTimeout, LeastWatts
from joulie.sim.replay.scheduler import allowed_nodes
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine

ADAPTIVE, ADAPTIVE_AWAKE = "adaptive", "adaptive-awake"
RIVALS = ("binpack", "binpack-sleep", "wao", "clock80")
_PARTITIONS = tuple(policy for policy in POLICY_TYPES if policy != ADAPTIVE)
CONTENDERS: tuple[str, ...] = (*_PARTITIONS, *RIVALS, ADAPTIVE_AWAKE, ADAPTIVE)
# Both leave placement to stock kube-scheduler, and set no caps but the budgets' ceilings.
BUDGETS_ONLY, EQUAL_SPLIT = "budgets-only", "equal-split"
# For each lever, the adaptive policy without it.
WITHOUT = {
    "pool": "adaptive-no-pool",
    "caps": "adaptive-no-caps",
    "placement": "adaptive-no-placement",
    "sleep": ADAPTIVE_AWAKE,
}
# Run only to measure the levers, so the tables of policies leave them out.
ABLATIONS = tuple(policy for policy in WITHOUT.values() if policy not in CONTENDERS)

_EFFICIENT_CLOCK = 0.8


class Setup(NamedTuple):
    loop: Loop | None = None
    extender_weight: int = 1
    packing: bool = False


def set_up(
    policy: str,
    machines: Sequence[Machine],
    jobs: Sequence[Job],
    fleet: Fleet,
    settings: ReplaySettings,
) -> Setup:
    if policy in (BASELINE, "binpack", BUDGETS_ONLY, EQUAL_SPLIT):
        return Setup(packing=policy == "binpack")
    if policy == "binpack-sleep":
        loop = IdleTimeout(machines, allowed_nodes(machines, jobs), fleet, settings)
        return Setup(loop, packing=True)
    if policy == "wao":
        return Setup(LeastWatts(machines), RECOMMENDED_WEIGHT)
    if policy == ADAPTIVE or policy in WITHOUT.values():
        chosen = settings.adaptive
        chosen = replace(
            chosen,
            pool=chosen.pool and policy != WITHOUT["pool"],
            caps=chosen.caps and policy != WITHOUT["caps"],
            placement=chosen.placement and policy != WITHOUT["placement"],
            sleep=replace(chosen.sleep, enabled=policy != WITHOUT["sleep"]),
        )
        settings = replace(settings, adaptive=chosen)
        adaptive = AdaptiveLoop(machines, allowed_nodes(machines, jobs), fleet, settings)
        return Setup(adaptive, settings.extender_weight or RECOMMENDED_WEIGHT)

    clock = 1.0
    if policy == "clock80":
        # The ceiling takes the place of the GPU cap.
        settings = replace(settings, caps=replace(settings.caps, gpu_eco_pct=100.0))
        policy, clock = "static_partition", _EFFICIENT_CLOCK
    partition = replace(settings.partition, policy=one_of(*POLICY_TYPES)(policy))
    settings = replace(settings, partition=partition)
    return Setup(PartitionLoop(machines, fleet, settings, clock), settings.extender_weight or 1)
