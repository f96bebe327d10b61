"""Measures how far the shipped physics is from each data set, in percent unless stated."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from joulie.sim.world.calibration import Sweep, fit_curve, left_out_rmse_pct
from joulie.sim.world.fitted import fitted
from joulie.sim.world.gpu import GpuPowerModel
from tools import measurements
from tools.physics_fits import (
    dynamic_shares,
    fit_cpu_clock,
    fit_elasticity,
    fit_package_curve,
    fit_sensitivity,
    fit_speed_spreads,
    infer_sensitivities,
    rated_ratio,
    speed_at,
    speed_variances,
    wall_watts,
)

Figures = Iterator[tuple[str, float]]


def measure(data: Path) -> dict[str, float]:
    """Return every error by name. docs/simulator/physics.md reports the main ones."""
    parts = (
        gpu_caps,
        other_gpus,
        gpu_clocks,
        gpu_sensitivities,
        gpu_speeds,
        cpu_caps,
        server_curves,
    )
    return {name: float(value) for part in parts for name, value in part(data)}


def rmse(predicted, measured) -> float:
    """Return the root mean square error between two lists of shares, in percentage points."""
    return 100 * float(np.sqrt(np.mean(np.subtract(predicted, measured) ** 2)))


def spread(name: str, errors: list[float]) -> Figures:
    """Yield the median and the 90th percentile of some errors."""
    yield f"{name}, median", median(errors)
    yield f"{name}, 90th percentile", np.quantile(errors, 0.9)


def power_error(sweep: Sweep) -> float:
    """Return the error of assuming that a GPU draws the lesser of its cap and its uncapped draw."""
    limits, _, watts = np.array(sweep.points).T
    return rmse(np.minimum(limits, sweep.draw) / sweep.draw, watts / sweep.draw)


def gpu_caps(data: Path) -> Figures:
    """Yield the errors of the cap curve on Zeus's sweeps."""
    for gpu in ("v100", "a40", "p100"):
        sweeps = measurements.zeus(data, gpu)
        yield from spread(f"{gpu} own curve", [s.rmse_pct(fit_curve([s])) for s in sweeps])
        yield from spread(f"{gpu} dataset left out", left_out_rmse_pct(sweeps))
        yield f"{gpu} power, median", median(map(power_error, sweeps))


def other_gpus(data: Path) -> Figures:
    """Yield the errors of the other sources' mean cap curve on each source's sweeps."""
    fit = fitted()
    for name, sweeps in {
        "p100": measurements.zeus(data, "p100"),
        "perseus a100": measurements.perseus(data, "a100"),
        "perseus a40": measurements.perseus(data, "a40"),
        "emerald": measurements.emerald(data),
        "geforce": measurements.geforce(data),
        "h100": measurements.h100(data, fit.gpu_busy_activity),
    }.items():
        others = [workload for workload in fit.gpu_workloads if workload.source not in name]
        errors, biases = [], []
        for sweep in sweeps:
            drawn = [
                [workload.curve.throughput(point.limit, sweep.draw) for point in sweep.points]
                for workload in others
            ]
            predicted = np.average(drawn, axis=0, weights=[each.weight for each in others])
            errors.append(rmse(predicted, sweep.throughputs))
            biases.append(100 * np.mean(predicted - sweep.throughputs))
        yield f"{name} own curve, median", median(s.rmse_pct(fit_curve([s])) for s in sweeps)
        yield f"{name} source left out, median", median(errors)
        yield f"{name} source left out, bias", median(biases)
        if name.startswith("perseus"):
            yield f"{name} harsh, median", median(s.rmse_pct(fit.harsh_cap_curve) for s in sweeps)


def gpu_clocks(data: Path) -> Figures:
    """Yield the errors of the clock model on a model that it was not fitted to."""
    sensitivity = fit_sensitivity(*measurements.clock_sweep(data, "gpt3").T[:2])
    clock, speed, watts = measurements.clock_sweep(data, "bloom").T
    gpu = GpuPowerModel(measurements.CARDS["a100-sxm"].idle_watts, 0, watts[-1])
    curve = fitted().harsh_cap_curve  # no cap binds
    predicted = np.array([gpu.operate(1.0, curve, np.inf, limit, sensitivity) for limit in clock])
    yield "gpu clock left out, power", rmse(predicted[:, 0] / watts[-1], watts / watts[-1])
    yield "gpu clock left out, speed", rmse(predicted[:, 1], speed)


def gpu_sensitivities(data: Path) -> Figures:
    """Yield sensitivities inferred from caps alone, beside those that recorded clocks give."""
    measured = measurements.gpu_workloads(data)
    inferred = infer_sensitivities(measured, fitted().gpu_dynamic_power_by_clock)
    clocks = measurements.geforce_clocks(data)
    for each, sensitivity in zip(measured, inferred, strict=True):
        name = each.sweep.name
        if name in clocks:
            clock, speed = clocks[name], each.sweep.throughputs
        elif each.card == "a100" and name.startswith(("gpt3", "bloom")):
            clock, speed, _ = measurements.clock_sweep(data, name.partition("-")[0]).T
        else:
            continue
        own = fit_sensitivity(clock, speed)
        yield f"{name} sensitivity, from clocks", own
        yield f"{name} sensitivity, from caps", sensitivity
        yield f"{name} speed by clock, own sensitivity", rmse(speed_at(clock, own), speed)
        yield f"{name} speed by clock, from caps", rmse(speed_at(clock, sensitivity), speed)


def gpu_speeds(data: Path) -> Figures:
    """Yield the measured and the modelled ratios of speed between two GPUs.

    A deviation is that of the ratio's natural logarithm.
    """
    ratios, fit = measurements.speed_ratios(data), fitted()
    for (source, *cards), measured in ratios.items():
        name, rated = f"{source} {' over '.join(cards)}", rated_ratio(*cards)
        others = {pair: each for pair, each in ratios.items() if list(pair[1:]) != cards}
        yield f"{name}, rated ratio", rated
        yield f"{name}, median ratio", np.median(measured)
        yield f"{name}, measured deviation", np.log(measured).std(ddof=1)
        for label, spreads in (
            ("shipped", (fit.gpu_scaling_spread, fit.gpu_family_spread)),
            ("left out", fit_speed_spreads(others)),
        ):
            yield (
                f"{name}, {label} deviation",
                np.sqrt(speed_variances(*cards) @ np.square(spreads)),
            )


def cpu_caps(data: Path) -> Figures:
    """Yield the errors of the CPU clock model on the RAPL sweeps."""
    sweeps = measurements.rapl_sweeps(data)
    static_watts = fit_cpu_clock(sweeps).static_watts
    yield "rapl workloads, count", len(sweeps)
    yield from spread(
        "rapl own exponent", [100 * fit_elasticity(s, static_watts)[1] for s in sweeps]
    )
    errors = []
    for program in {sweep.dataset for sweep in sweeps}:
        fit = fit_cpu_clock([sweep for sweep in sweeps if sweep.dataset != program])
        elasticity = np.median(fit.speed_exponents) / fit.power_exponent
        errors += [
            rmse(dynamic_shares(sweep, fit.static_watts) ** elasticity, sweep.throughputs)
            for sweep in sweeps
            if sweep.dataset == program
        ]
    yield from spread("rapl program left out", errors)


def server_curves(data: Path) -> Figures:
    """Yield the errors of the load curves on SPECpower results, as shares of each server's peak."""
    servers, curves = measurements.servers(data), fitted().package_power_by_load

    def error(server: measurements.SpecPowerResult, predicted: np.ndarray) -> float:
        return rmse(predicted / server.watts[-1], np.divide(server.watts, server.watts[-1]))

    def shipped(server: measurements.SpecPowerResult) -> np.ndarray:
        return wall_watts(server, curves[server.family])

    def stretched(server: measurements.SpecPowerResult) -> np.ndarray:
        watts = shipped(server)
        return np.interp(watts, watts[[0, -1]], (server.watts[0], server.watts[-1]))

    others = {
        cpu: fit_package_curve([s for s in servers if s.family == family and s.cpu != cpu])
        for family, cpu in {(server.family, server.cpu) for server in servers}
    }
    own = {cpu: fit_package_curve([s for s in servers if s.cpu == cpu]) for cpu in others}
    yield from spread("specpower own cpu", [error(s, wall_watts(s, own[s.cpu])) for s in servers])
    errors = [error(server, shipped(server)) for server in servers]
    yield from spread("specpower from ratings", errors)
    yield "specpower from ratings, rows within 5", 100 * np.mean(np.less_equal(errors, 5))
    yield from spread("specpower given idle and peak", [error(s, stretched(s)) for s in servers])
    yield from spread(
        "specpower cpu left out", [error(s, wall_watts(s, others[s.cpu])) for s in servers]
    )
    yield (
        "specpower own result, worst",
        max(error(server, shipped(server)) for server in measurements.CATALOGUE_SERVERS),
    )
