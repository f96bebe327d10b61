"""Fits the demand on generated services to public traces, and prints how well it fits.

Run as `python -m tools.fit_demand DATA_DIR`. It rewrites demand.yaml beside the generator.
"""

import argparse
from pathlib import Path

import msgspec
import numpy as np
import yaml

from joulie.sim.world.workloads import demand
from joulie.sim.world.workloads.demand import DAYS, STEPS_PER_DAY, DemandCurve, FittedDemand

# The shortest period that is kept is four hours. What is faster is mostly noise.
CYCLES_PER_DAY = 6
HEADER = """\
# Written by tools/fit_demand.py; do not edit. docs/simulator/inputs.md gives the method.
# Fitted to ServeGen (Alibaba Cloud Model Studio, arXiv:2505.09999) and to the Bitbrains trace.
"""


def measured_requests(data: Path) -> list[np.ndarray]:
    """Read the request rates of ServeGen's three language models. A zero is a gap."""
    table = np.genfromtxt(data / "requests/servegen_rate_10min.csv", delimiter=",", names=True)
    rates = (table[f"m_{size}_rps"] for size in ("large", "mid", "small"))
    return [np.interp(np.arange(len(r)), r.nonzero()[0], r[r > 0]) for r in rates]


def measured_use(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read the MHz that each Bitbrains VM used in each step, and the MHz that each was given."""
    used = np.loadtxt(data / "usage/bitbrains_cpu_mhz_5min.csv", delimiter=",", skiprows=1)[:, 1:]
    given = np.loadtxt(data / "usage/bitbrains_vms.csv", delimiter=",", skiprows=1, usecols=2)
    return used.reshape(DAYS * STEPS_PER_DAY, -1, len(given)).mean(axis=1), given


def fit_curve(series: np.ndarray) -> DemandCurve:
    """Fit a Fourier series by least squares."""
    terms = np.fft.rfft(series / series.mean())[1 : DAYS * CYCLES_PER_DAY + 1] * 2 / len(series)
    return DemandCurve(rounded(terms.real), rounded(-terms.imag))


def fit(data: Path) -> FittedDemand:
    """Fit every figure of demand.yaml."""
    used, given = measured_use(data)
    shares = used.mean(axis=0) / given
    # Each MHz that was provisioned counts once, so a large VM counts for more.
    by_capacity = np.sort(np.repeat(shares, np.rint(given / 100).astype(int)))
    return FittedDemand(
        version=1,
        requests=tuple(map(fit_curve, measured_requests(data))),
        cpu_use=fit_curve(used.sum(axis=1)),
        cpu_use_levels=rounded([part.mean() for part in np.array_split(by_capacity, 20)]),
    )


def rounded(values) -> tuple[float, ...]:
    """Round values to the three decimals that demand.yaml keeps."""
    return tuple(round(float(value), 3) + 0.0 for value in values)


def variance_explained(curve: DemandCurve, series: np.ndarray) -> float:
    """Return the share of a series' variance that its curve follows."""
    relative = series / series.mean()
    return float(1 - np.var(relative - curve.samples(0, len(series))) / np.var(relative))


def daily_swing(series: np.ndarray) -> float:
    """Return the median over the days of the busiest hour divided by the quietest."""
    hours = series.reshape(DAYS, 24, -1).mean(axis=2)
    return float(np.median(hours.max(axis=1) / hours.min(axis=1)))


def main() -> None:
    """Rewrite demand.yaml and print the fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds requests and usage")
    data = parser.parse_args().data
    fitted = fit(data)
    document = msgspec.json.decode(msgspec.json.encode(fitted))
    body = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=92)
    Path(demand.__file__).with_suffix(".yaml").write_text(HEADER + body)
    measured = [*measured_requests(data), measured_use(data)[0].sum(axis=1)]
    for curve, series in zip((*fitted.requests, fitted.cpu_use), measured, strict=True):
        swings = daily_swing(curve.samples(0, len(series))), daily_swing(series)
        explained = variance_explained(curve, series)
        print(f"{explained:.0%} of the variance; daily swing {swings[0]:.2f} of {swings[1]:.2f}")
    print(f"mean use {np.mean(fitted.cpu_use_levels):.3f}")


if __name__ == "__main__":
    main()
