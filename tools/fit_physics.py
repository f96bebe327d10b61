"""Fits the world's physics to public measurements, and prints its errors.

Run as `python -m tools.fit_physics DATA_DIR`. It rewrites src/joulie/sim/world/fitted.yaml.
"""

import argparse
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import yaml

from joulie.sim.world import fitted as fitted_module
from joulie.sim.world.calibration import fit_curve
from joulie.sim.world.fitted import Fitted, GpuWorkload
from tools import measurements, physics_errors
from tools.physics_fits import (
    fit_cpu_clock,
    fit_package_curve,
    fit_power_by_clock,
    fit_sensitivity,
    fit_speed_spreads,
    infer_sensitivities,
    shows_response,
)

HEADER = """\
# Written by tools/fit_physics.py; do not edit. docs/simulator/physics.md gives the method.
# Fitted to measurements by the authors of Zeus (NSDI 2023), Perseus (SOSP 2024), Gavel (OSDI 2020),
# arXiv:2507.00909 (Emerald), noonghunna/club-3090 and "Trading Runtime for Energy Efficiency"
# (SLE 2024), and to results published by SPEC.
"""
COLUMNS = "weight, activity, [a, b], clock sensitivity, source, kind"


def gpu_workloads(data: Path, power_by_clock: tuple[float, ...]) -> list[GpuWorkload]:
    """Fit each measured GPU workload.

    Each group weighs the same, however many variants it has. A sweep that shows no response takes
    its card's common curve, and its median sensitivity in proportion to the draw.
    """
    measured, clocks = measurements.gpu_workloads(data), measurements.geforce_clocks(data)
    variants = Counter(each.group for each in measured)
    inferred = infer_sensitivities(measured, power_by_clock)
    workloads = []
    for each, sensitivity in zip(measured, inferred, strict=True):
        card, sweep = measurements.CARDS[each.card], each.sweep
        peers = [
            i for i, m in enumerate(measured) if (m.source, m.card) == (each.source, each.card)
        ]
        curve = fit_curve([sweep] if shows_response(each) else [measured[i].sweep for i in peers])
        activity = card.activity(sweep.draw)
        if sweep.name in clocks:
            sensitivity = fit_sensitivity(clocks[sweep.name], sweep.throughputs)
        elif sensitivity is None:
            shown = [
                (inferred[i], measured[i].sweep.draw) for i in peers if inferred[i] is not None
            ]
            usual, draw = np.median(shown, axis=0).tolist()
            sensitivity = usual * min(1.0, activity / card.activity(draw))
        figures = round(1 / variants[each.group], 4), round(activity, 3), curve
        workloads.append(GpuWorkload(*figures, round(sensitivity, 2), each.source, each.kind))
    return workloads


def fit(data: Path) -> Fitted:
    """Fit every figure of fitted.yaml to the measurements in a directory."""
    power = rounded(fit_power_by_clock(measurements.clock_sweep(data, "gpt3")))
    workloads = gpu_workloads(data, power)
    zeus_activities = [each.activity for each in workloads if each.source == "zeus"]
    perseus = [*measurements.perseus(data, "a100"), *measurements.perseus(data, "a40")]
    scaling, family = rounded(fit_speed_spreads(measurements.speed_ratios(data)))
    cpu = fit_cpu_clock(measurements.rapl_sweeps(data))
    servers = [*measurements.servers(data), *measurements.CATALOGUE_SERVERS]
    return Fitted(
        version=1,
        gpu_workloads=tuple(workloads),
        gpu_busy_activity=round(float(np.quantile(zeus_activities, 0.95)), 3),
        harsh_cap_curve=fit_curve(perseus),
        gpu_scaling_spread=scaling,
        gpu_family_spread=family,
        gpu_dynamic_power_by_clock=power,
        cpu_power_exponent=round(cpu.power_exponent, 3),
        cpu_speed_exponent_by_quantile=rounded(
            np.quantile(cpu.speed_exponents, np.linspace(0, 1, 21))
        ),
        package_power_by_load={
            family: rounded(fit_package_curve([s for s in servers if s.family == family]))
            for family in sorted({server.family for server in servers})
        },
    )


def rounded(values) -> tuple[float, ...]:
    """Round values to the four decimals that fitted.yaml keeps."""
    return tuple(round(float(value), 4) for value in values)


def main() -> None:
    """Rewrite fitted.yaml and print the errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds gpu-power and cpu-power")
    data = parser.parse_args().data
    document = msgspec.json.decode(msgspec.json.encode(fit(data)))
    workloads = "".join(f"- {row}\n" for row in document.pop("gpu_workloads")).replace("'", "")
    body = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=92)
    Path(fitted_module.__file__).with_suffix(".yaml").write_text(
        f"{HEADER}{body}gpu_workloads: # {COLUMNS}\n{workloads}"
    )
    for name, value in physics_errors.measure(data).items():
        print(f"{value:7.2f}  {name}")


if __name__ == "__main__":
    main()
