"""Fits the GPU cap curve to a measured sweep of power limits, and saves it as a profile."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np
import yaml

from joulie.api.errors import InputError
from joulie.api.units import Watts
from joulie.config.files import MIB, read_text
from joulie.config.tables import CsvRow, parse_table
from joulie.sim.world.fitted import CapCurve
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.values import Name
from joulie.sim.world.validation import Problems, validate

MAX_SWEEP_BYTES = 2 * MIB
LEAST_LIMITS = 3
_IDENTITY = ("dataset", "network", "batch_size", "optimizer")
_MEASURES = ("power_limit", "time_per_epoch", "average_power")
_MEASURE_RANGE = (1e-6, 1e9)
_EXPONENTS = np.arange(0.5, 3.5001, 0.02)
# A sweep that never cuts this far into the draw shows noise, not a curve.
_LEAST_DEPTH = 0.3
# `joulie selftest` gives this name to its sweep of the CPUs' power limit.
_CPU_DATASET = "joulie-selftest-cpu"


class SweepPoint(NamedTuple):
    """One measurement: the time and mean power of a fixed amount of work under one limit."""

    limit: Watts
    seconds: float
    watts: Watts


@dataclass(frozen=True)
class Sweep:
    """One workload measured at rising power limits. The greatest limit counts as no limit."""

    dataset: str
    name: str
    points: tuple[SweepPoint, ...]

    @classmethod
    def of(cls, dataset: str, name: str, points: Sequence[SweepPoint]) -> Self:
        """Build a sweep from measurements in any order, averaging those of the same limit."""
        by_limit = defaultdict(list)
        for point in points:
            by_limit[point.limit].append(point)
        means = (
            SweepPoint(limit, fmean(p.seconds for p in same), fmean(p.watts for p in same))
            for limit, same in sorted(by_limit.items())
        )
        return cls(dataset, name, tuple(means))

    @property
    def draw(self) -> Watts:
        """The workload's power without a limit."""
        return self.points[-1].watts

    @property
    def throughputs(self) -> list[float]:
        """The throughput at each limit, as a share of that without a limit."""
        return [self.points[-1].seconds / point.seconds for point in self.points]

    @property
    def shows_curve(self) -> bool:
        """Whether the lowest limit is far enough below the draw to tell a curve from noise."""
        return self.points[0].limit <= (1 - _LEAST_DEPTH) * self.draw

    @property
    def on_gpu(self) -> bool:
        """Whether it says anything about GPUs. A sweep of CPUs only gets a fit of its own."""
        return self.dataset != _CPU_DATASET

    def rmse_pct(self, curve: CapCurve) -> float:
        """Return a curve's error over all of the limits, in percentage points of throughput."""
        predicted = [curve.throughput(point.limit, self.draw) for point in self.points]
        return 100 * float(np.sqrt(np.mean(np.subtract(predicted, self.throughputs) ** 2)))


class SweepFit(NamedTuple):
    """A sweep with the curve that was fitted to it."""

    sweep: Sweep
    curve: CapCurve

    @property
    def rmse_pct(self) -> float:
        """The fit's error, in percentage points of throughput."""
        return self.sweep.rmse_pct(self.curve)


@dataclass(frozen=True)
class SweepFits:
    """The fitted curves of every workload in a file, and their errors."""

    fits: list[SweepFit]
    skipped: list[Sweep]  # too few limits for a curve of two parameters
    median_rmse_pct: float
    left_out_median_rmse_pct: float | None


def calibrate_file(path: Path) -> SweepFits:
    """Fit a curve to each workload in a CSV file of measurements.

    The file is a CSV with a row for each workload and power limit. Repeated rows are averaged.

    - `dataset`, `network`, `batch_size` and `optimizer` together name the workload.
    - `power_limit` is in watts. A workload needs three limits or more, and its highest stands for
      no limit.
    - `time_per_epoch` is the time for a fixed amount of work.
    - `average_power` is in watts.

    The dataset `joulie-selftest-cpu` is fitted like any other, but does not count for a profile.
    """
    everything = read_sweeps(path)
    sweeps = [sweep for sweep in everything if len(sweep.points) >= LEAST_LIMITS]
    if not sweeps:
        raise InputError(
            f"{path}: no workload was measured at {LEAST_LIMITS} power limits or more; the rows "
            f"of one workload must agree in {', '.join(_IDENTITY)}"
        )
    fits = [SweepFit(sweep, fit_curve([sweep])) for sweep in sweeps]
    left_out = left_out_rmse_pct([sweep for sweep in sweeps if sweep.on_gpu])
    return SweepFits(
        fits=fits,
        skipped=[sweep for sweep in everything if len(sweep.points) < LEAST_LIMITS],
        median_rmse_pct=median(fit.rmse_pct for fit in fits),
        left_out_median_rmse_pct=median(left_out) if left_out else None,
    )


def fit_curve(sweeps: Sequence[Sweep]) -> CapCurve:
    """Fit one curve to all the sweeps by least squares.

    It tries each `b` on a grid, since the best `a` then has a closed form.
    """
    depth = np.array([max(0.0, 1 - p.limit / s.draw) for s in sweeps for p in s.points])
    loss = 1 - np.array([throughput for sweep in sweeps for throughput in sweep.throughputs])
    if not depth.any():
        return CapCurve(0.0, 1.0)
    shapes = depth ** _EXPONENTS[:, None]
    scales = np.maximum(0.0, shapes @ loss / (shapes**2).sum(axis=1))
    best = np.argmin(((scales[:, None] * shapes - loss) ** 2).sum(axis=1))
    return CapCurve(round(float(scales[best]), 3), round(float(_EXPONENTS[best]), 2))


def left_out_rmse_pct(sweeps: Sequence[Sweep]) -> list[float]:
    """Return each workload's error under one curve fitted to the other datasets.

    The list is empty if there is only one dataset. Batch sizes of one dataset behave alike, so
    leaving out less would flatter the fit.
    """
    by_dataset = defaultdict(list)
    for sweep in sweeps:
        by_dataset[sweep.dataset].append(sweep)
    datasets = sorted(by_dataset)
    folds = min(len(datasets), 10)
    errors = []
    for fold in range(folds if folds > 1 else 0):
        left_out = set(datasets[fold::folds])
        curve = fit_curve([sweep for sweep in sweeps if sweep.dataset not in left_out])
        errors += [sweep.rmse_pct(curve) for sweep in sweeps if sweep.dataset in left_out]
    return errors


def read_sweeps(path: Path) -> list[Sweep]:
    """Read every workload, however short its sweep, from a CSV file with Zeus's columns."""
    table = parse_table(read_text(path, MAX_SWEEP_BYTES), str(path), [_IDENTITY + _MEASURES])
    points = defaultdict(list)
    for row in table.rows:
        cells = (normalize("NFKC", row.text(column)).casefold() for column in _IDENTITY)
        identity = tuple(
            re.sub(r"\A([0-9]+)[.,]0\Z", r"\1", cell) for cell in cells
        )  # 128.0 is 128
        points[identity].append(SweepPoint(*(_measure(row, column) for column in _MEASURES)))
    return [Sweep.of(key[0], "/".join(key), measured) for key, measured in sorted(points.items())]


def _measure(row: CsvRow, column: str) -> float:
    least, most = _MEASURE_RANGE
    if not least <= (value := row.number(column)) <= most:
        raise row.error(column, f"{value:g} is no measurement; correct it or remove the row")
    return value


def write_calibrated_profile(
    path: Path, parent: str, calibration: SweepFits, sweep_file: Path
) -> None:
    """Write a hardware profile with one curve fitted to all the GPU workloads.

    It extends `parent`, which is a builtin profile or one beside `path`.
    """
    _check_target(path, parent)
    on_gpu = [fit.sweep for fit in calibration.fits if fit.sweep.on_gpu]
    if not on_gpu:
        raise InputError(
            f"{sweep_file}: it measures only CPUs, and a profile takes a GPU's curve; "
            "run `joulie selftest` with --gpu-load and --gpu-work-line"
        )
    sweeps = [sweep for sweep in on_gpu if sweep.shows_curve]
    if not sweeps:
        raise InputError(
            f"{sweep_file}: no limit is well below a workload's draw, so there is no curve to "
            "write; measure at lower limits"
        )
    curve = fit_curve(sweeps)
    error = median(sweep.rmse_pct(curve) for sweep in sweeps)
    note = f"One curve for {len(sweeps)} workloads; median RMSE {error:.2f} points of throughput."
    profile = {
        "schemaVersion": 1,
        "name": path.stem,
        "extends": parent,
        "description": f"{parent} with a measured response to GPU power limits.",
        "sources": {"sweep": {"kind": "measured", "ref": sweep_file.name, "note": note}},
        "physics": {"gpu": {"capCurve": {"src": "derived:sweep", "a": curve.a, "b": curve.b}}},
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            yaml.safe_dump(profile, file, sort_keys=False, width=100)
    except OSError as exc:
        raise InputError(f"{path}: {exc.strerror}; choose another name or directory") from exc


def _check_target(path: Path, parent: str) -> None:
    problems, builtins = Problems(path), ProfileLibrary()
    validate(path.stem, Name, problems, "name")
    if path.suffix != ".yaml":
        problems.add("name", "a profile's file ends in .yaml")
    elif path.stem in builtins.names:
        problems.add("name", "a builtin profile has this name; choose another")
    is_local = parent not in builtins.names and (path.parent / f"{parent}.yaml").is_file()
    with problems.at("--extends"):
        if (ProfileLibrary(path.parent) if is_local else builtins).get(
            parent
        ).hardware.gpus is None:
            raise ValueError(f"{parent} has no GPUs; name the profile of a GPU machine")
    problems.raise_if_any()
