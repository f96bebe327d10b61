"""The hardware catalogue, with the parts of it that only the simulator reads."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from joulie.api.catalog import Catalog
from joulie.api.errors import InputError
from joulie.api.units import Watts
from joulie.config.catalog import builtin_catalog, read_catalog
from joulie.config.files import read_yaml
from joulie.sim.simulator.curves import parse_curve

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SimCatalogue:
    """The hardware catalogue's ratings, and the CPU power curves that it gives."""

    ratings: Catalog
    two_socket_curves: Mapping[str, tuple[Watts, ...]] = field(default_factory=dict)  # by key


def load_catalogue(path: Path | None) -> SimCatalogue:
    """Read the catalogue at `path`, or fall back to the builtin if it is absent or broken."""
    if path is not None:
        try:
            return read_catalogue(path)
        except InputError as exc:
            log.warning("using the built-in hardware catalogue: %s", exc)
    return SimCatalogue(builtin_catalog())


def read_catalogue(path: Path) -> SimCatalogue:
    """Read a hardware catalogue. An empty file is an empty catalogue.

    In the hardware catalogue, a CPU's `measuredCurves.node2S.points` gives the same kind of curve
    for two sockets, which the simulator scales to those of the node.
    """
    if (document := read_yaml(path)) is None:
        return SimCatalogue(replace(builtin_catalog(), cpus={}, gpus={}))
    return SimCatalogue(read_catalog(path), _curves(document, path))


def _curves(document: Mapping[str, Any], path: Path) -> dict[str, tuple[Watts, ...]]:
    curves = {}
    for key, found in (document.get("cpuModels") or {}).items():
        for part in ("measuredCurves", "node2S", "points"):
            found = found.get(part) if isinstance(found, dict) else found
        try:
            if found:
                curves[key] = parse_curve(found)
        except ValueError as exc:
            raise InputError(f"{path}, cpuModels.{key}.measuredCurves.node2S: {exc}") from exc
    return curves
