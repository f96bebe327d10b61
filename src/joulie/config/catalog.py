"""Reads a hardware catalogue: the built-in one, or a site's own file."""

import logging
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from joulie.api.catalog import (
    Catalog,
    CpuEfficiency,
    CpuEntry,
    Curves,
    GpuEfficiency,
    GpuEntry,
    HostRating,
    Positive,
    normalise_model,
)
from joulie.api.core import Model
from joulie.api.errors import InputError
from joulie.config.files import parse_yaml, read_yaml
from joulie.config.spelling import misspelt_keys

log = logging.getLogger(__name__)

Part = TypeVar("Part", bound=Model)

_LOWEST_CPU_CAP_OF_TDP = 0.55


@cache
def builtin_catalog() -> Catalog:
    """The catalogue that ships with Joulie, read once."""
    text = resources.files(__package__).joinpath("catalog.yaml").read_text("utf-8")
    return _build(parse_yaml(text, "catalog.yaml"), "catalog.yaml")


def read_catalog(path: Path) -> Catalog:
    """Read a site's catalogue, or raise `InputError`."""
    return _build(read_yaml(path), str(path))


def catalog_or_builtin(path: Path | None) -> Catalog:
    """Read a site's catalogue, or give the built-in one if there is none or it is broken.

    A service must start even when its catalogue's ConfigMap is absent.
    """
    if path is not None:
        try:
            return read_catalog(path)
        except InputError as exc:
            log.warning("using the built-in hardware catalogue: %s", exc)
    return builtin_catalog()


class _CpuRating(Model, frozen=True):
    """A CPU's `official` section: the figures of its data sheet."""

    tdp_w: Positive
    base_ghz: Positive = field(name="baseGHz")
    boost_ghz: Positive = field(name="boostGHz")
    vendor: str = ""
    driver_family: str = ""


class _GpuRating(Model, frozen=True):
    """A GPU's `official` section: the figures of its data sheet."""

    max_board_power_w: Positive
    min_board_power_w: Annotated[float, Meta(ge=0)] = 0.0
    vendor: str = ""


class _CpuModel(Model, frozen=True):
    """One entry under `cpuModels`."""

    official: _CpuRating
    aliases: tuple[str, ...] = ()
    efficiency: CpuEfficiency | None = None


class _GpuModel(Model, frozen=True):
    """One entry under `gpuModels`."""

    official: _GpuRating
    aliases: tuple[str, ...] = ()
    efficiency: GpuEfficiency | None = None


class _CatalogFile(Model, frozen=True):
    """The top level of a catalogue. Models are converted one by one, so that errors name them."""

    catalog_version: Literal["v1"]
    cpu_models: dict[str, Any] | None = None
    gpu_models: dict[str, Any] | None = None
    curves: Curves | None = None
    host: HostRating | None = None


def _build(document: object, source: str) -> Catalog:
    cpus: dict[str, CpuEntry] = {}
    gpus: dict[str, GpuEntry] = {}
    file = _convert(document, _CatalogFile, source)
    for key, body in (file.cpu_models or {}).items():
        cpu = _convert(body, _CpuModel, f"{source}, cpuModels.{key}")
        cpus |= dict.fromkeys(map(normalise_model, (key, *cpu.aliases)), _cpu_entry(key, cpu))
    for key, body in (file.gpu_models or {}).items():
        gpu = _convert(body, _GpuModel, f"{source}, gpuModels.{key}")
        gpus |= dict.fromkeys(map(normalise_model, (key, *gpu.aliases)), _gpu_entry(key, gpu))
    curves, host = file.curves or builtin_catalog().curves, file.host or builtin_catalog().host
    return Catalog(cpus, gpus, curves, host)


def _convert(document: object, kind: type[Part], where: str) -> Part:
    for remark in misspelt_keys(document, kind):
        log.warning("%s: %s", where, remark)
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as exc:
        raise InputError(f"{where}: {exc}; correct that field") from exc


def _cpu_entry(key: str, model: _CpuModel) -> CpuEntry:
    rated = model.official
    return CpuEntry(
        key=key,
        vendor=rated.vendor,
        base_ghz=rated.base_ghz,
        boost_ghz=rated.boost_ghz,
        min_watts=round(_LOWEST_CPU_CAP_OF_TDP * rated.tdp_w, 6),
        max_watts=rated.tdp_w,
        driver_family=rated.driver_family,
        efficiency=model.efficiency,
    )


def _gpu_entry(key: str, model: _GpuModel) -> GpuEntry:
    most = model.official.max_board_power_w
    least = min(model.official.min_board_power_w or most / 2, most)
    return GpuEntry(key, model.official.vendor, least, most, model.efficiency)
