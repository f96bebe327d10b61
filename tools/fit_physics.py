"""Fits the world's physics to public measurements, and prints the errors in docs/physics.md.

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
from joulie.sim.world.models import GPU_MODELS
from tools import measurements, physics_errors
from tools.physics_fits import fit_clock_curves, fit_cpu_clock, fit_package_curve

# The P100's limits barely reach below its draw, so it only serves as a check.
POOLED_GPUS = ("v100", "a40")
HEADER = """\
# Written by tools/fit_physics.py; do not edit. docs/physics.md gives the method and the errors.
# Fitted to measurements by the authors of Zeus (NSDI 2023), Perseus (SOSP 2024) and "Trading
# Runtime for Energy Efficiency" (SLE 2024), and to results published by SPEC.
"""


def gpu_workloads(data: Path) -> list[GpuWorkload]:
    """Fit each measured GPU workload.

    Each dataset on each GPU weighs the same, however many batch sizes it was run at.
    """
    workloads = []
    for gpu in POOLED_GPUS:
        model = GPU_MODELS[f"NVIDIA_{gpu.upper()}"]
        sweeps = measurements.zeus(data, gpu)
        variants = Counter(sweep.dataset for sweep in sweeps)
        common = fit_curve(sweeps)
        for sweep in sweeps:
            activity = (sweep.draw - model.idle_watts) / (model.max_cap_watts - model.idle_watts)
            curve = fit_curve([sweep]) if sweep.shows_curve else common
            weight = round(1 / variants[sweep.dataset], 4)
            workloads.append(GpuWorkload(weight, round(min(1.0, max(0.0, activity)), 3), curve))
    return workloads


def fit(data: Path) -> Fitted:
    """Fit every figure of fitted.yaml to the measurements in a directory."""
    workloads = gpu_workloads(data)
    speed, power = fit_clock_curves(measurements.clock_sweep(data, "gpt3"))
    cpu = fit_cpu_clock(measurements.rapl_sweeps(data))
    servers = [*measurements.servers(data), *measurements.CATALOGUE_SERVERS]
    return Fitted(
        version=1,
        gpu_workloads=tuple(workloads),
        gpu_busy_activity=round(float(np.quantile([w.activity for w in workloads], 0.95)), 3),
        gpu_speed_by_clock=rounded(speed),
        gpu_dynamic_power_by_clock=rounded(power),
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
    workloads = "".join(f"- {row}\n" for row in document.pop("gpu_workloads"))
    body = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=92)
    Path(fitted_module.__file__).with_suffix(".yaml").write_text(
        f"{HEADER}{body}gpu_workloads: # weight, activity, [a, b]\n{workloads}"
    )
    for name, value in physics_errors.measure(data).items():
        print(f"{value:7.2f}  {name}")


if __name__ == "__main__":
    main()
