"""Draws how each job really uses the hardware. Policies cannot see it, and all meet the same."""

import hashlib
import math
import struct
from bisect import bisect
from functools import cache
from itertools import accumulate

import msgspec

from joulie.sim.world.fitted import CapCurve, fitted, read_curve
from joulie.sim.world.jobs import Job

# Assumed: the public traces give requests, not use.
_CPU_JOB_UTILIZATION = (0.5, 1.0)
_GPU_JOB_CPU_UTILIZATION = (0.2, 0.6)
_FEED_INTENSITY = (0.1, 0.5)
_NEAR = 0.1


class JobTraits(msgspec.Struct, frozen=True):
    """How much power a job draws, and how much speed it loses to limits."""

    cpu_utilization: float  # of the cores that it requests
    cpu_speed_exponent: float  # 1: its speed follows the clock; 0: the clock does not matter
    feed_intensity: float
    gpu_activity: float
    gpu_curve: CapCurve


def draw_traits(job: Job, seed: int) -> JobTraits:
    """Draw a job's traits from the seed and its name alone.

    What its trace states replaces a draw.
    """
    digest = hashlib.blake2b(f"{seed}/{job.name}".encode(errors="replace"), digest_size=16).digest()
    use, clock, feed, pick = [word / 2**32 for word in struct.unpack("<4I", digest)]
    fit, stated = fitted(), job.profile

    activity = None
    if stated.gpu_utilization is not None:
        activity = stated.gpu_utilization * fit.gpu_busy_activity
    weights = _cumulative_weights(activity and round(activity, 2))
    workload = fit.gpu_workloads[bisect(weights, pick * weights[-1])]

    exponent = read_curve(fit.cpu_speed_exponent_by_quantile, clock)
    if stated.memory_intensity is not None or stated.io_intensity is not None:
        exponent = (1 - (stated.memory_intensity or 0)) * (1 - (stated.io_intensity or 0))

    utilization = _GPU_JOB_CPU_UTILIZATION if job.gpus else _CPU_JOB_UTILIZATION
    return JobTraits(
        cpu_utilization=_stated_or_drawn(stated.cpu_utilization, utilization, use),
        cpu_speed_exponent=exponent,
        feed_intensity=_stated_or_drawn(stated.cpu_feed_intensity, _FEED_INTENSITY, feed),
        gpu_activity=workload.activity if activity is None else activity,
        gpu_curve=workload.curve,
    )


@cache
def _cumulative_weights(near: float | None) -> list[float]:
    """Return the running odds of the measured workloads, favouring those with activity `near`.

    A workload's curve and its draw go together, so a stated draw hints at the curve.
    """
    weights = (
        w.weight * (1 if near is None else math.exp(-(((w.activity - near) / _NEAR) ** 2)))
        for w in fitted().gpu_workloads
    )
    return list(accumulate(weights))


def _stated_or_drawn(stated: float | None, bounds: tuple[float, float], chance: float) -> float:
    return bounds[0] + chance * (bounds[1] - bounds[0]) if stated is None else stated
