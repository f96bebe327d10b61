"""The watts that a pod is expected to add to a node."""

from dataclasses import dataclass

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Watts, clamp
from joulie.control.columns import Floats
from joulie.control.facts import NodeFacts
from joulie.control.settings import ScoreSettings


@dataclass(frozen=True, slots=True)
class Rating:
    """A node's rated draw. All zero without NodeHardware; `gpu_w` is NaN for an unknown GPU."""

    cores: float = 0.0
    cpu_w: Watts = 0.0
    gpu_w: Watts = 0.0  # of one GPU


def rating(facts: NodeFacts) -> Rating:
    if not facts.reported:
        return Rating()
    cpu_w = facts.cpu_tdp if facts.socket_range else max(150.0, 3.5 * facts.cores)
    if not facts.gpu_count:
        return Rating(facts.cores, cpu_w)
    return Rating(facts.cores, cpu_w, facts.gpu_tdp / facts.gpu_count or np.nan)


def marginal_watts(
    pod: Demand, cores: Floats, cpu_w: Floats, gpu_w: Floats, settings: ScoreSettings
) -> Floats:
    """The columns are those of `Rating`."""
    pod_cores = pod.cores or (0.5 if pod.performance else 0.25)
    memory_factor = clamp(1 + 0.01 * pod.memory_gib, 1.0, 1.3)
    share_of_cores = pod_cores / np.maximum(cores, pod_cores)
    watts: Floats = cpu_w * share_of_cores * (settings.cpu_coefficient * memory_factor)
    if pod.gpus:
        coefficient = (
            settings.gpu_performance_coefficient
            if pod.performance
            else settings.gpu_standard_coefficient
        )
        guess = 400.0 if pod.amd_gpu else 350.0
        watts += np.where(np.isnan(gpu_w), guess, gpu_w) * (pod.gpus * coefficient)
    return watts
