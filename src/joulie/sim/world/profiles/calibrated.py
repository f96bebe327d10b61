"""Writes a measured GPU cap curve as a local profile."""

from pathlib import Path
from statistics import median

import yaml

from joulie.api.errors import InputError
from joulie.sim.world.calibration import Calibration, fit_curve
from joulie.sim.world.profiles.library import Library
from joulie.sim.world.profiles.problems import Problems, salvage
from joulie.sim.world.profiles.values import Name


def write_calibrated_profile(
    path: Path, parent: str, calibration: Calibration, sweep_file: Path
) -> None:
    """One curve for all the workloads. `parent` is a builtin, or a profile beside `path`."""
    _check_target(path, parent)
    sweeps = [fit.sweep for fit in calibration.fits if fit.sweep.shows_curve]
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
    problems, builtins = Problems(path), Library()
    salvage(path.stem, Name, problems, "name")
    if path.suffix != ".yaml":
        problems.add("name", "a profile's file ends in .yaml")
    elif path.stem in builtins.names:
        problems.add("name", "a builtin profile has this name; choose another")
    is_local = parent not in builtins.names and (path.parent / f"{parent}.yaml").is_file()
    with problems.at("--extends"):
        if (Library(path.parent) if is_local else builtins).get(parent).hardware.gpus is None:
            raise ValueError(f"{parent} has no GPUs; name the profile of a GPU machine")
    problems.raise_if_any()
