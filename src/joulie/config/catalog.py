"""Reads a hardware catalogue: the built-in one, or a site's own file."""

import csv
import logging
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, cast

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from joulie.api.catalog import (
    BuiltinCpu,
    BuiltinGpu,
    BuiltinModels,
    Catalog,
    CpuEfficiency,
    CpuEntry,
    CpuGeneration,
    Curves,
    GpuEfficiency,
    GpuEntry,
    GpuGeneration,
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
_Row: TypeAlias = dict[str, str]

_BUILTIN = "catalog.yaml"
_LOWEST_CPU_CAP_OF_TDP = 0.55
_DRIVERS = {"intel": "intel_pstate", "amd": "amd-pstate", "arm": "cppc_cpufreq"}


@cache
def builtin_catalog() -> Catalog:
    """The catalogue that ships with Joulie, read once."""
    file, cpu_rows, gpu_rows = _read_builtin()
    cpus, gpus = _entries(file, _BUILTIN)
    models = BuiltinModels(
        cpus={row["key"]: _builtin_cpu(row, cpus) for row in cpu_rows},
        gpus={row["key"]: _builtin_gpu(row, gpus) for row in gpu_rows},
        cpu_generations=file.cpu_generations,
        gpu_generations=file.gpu_generations,
        cpu_words=_keys_by_words(cpu_rows),
        gpu_words=_keys_by_words(gpu_rows),
        instance_cpus=file.instance_cpus,
        usual_gpus=file.usual_gpus,
        firm_gpu_ranges=file.firm_gpu_ranges,
        undisclosed_gpus=file.undisclosed_gpus,
    )
    return Catalog(cpus, gpus, file.curves, file.host, models)


def read_catalog(path: Path) -> Catalog:
    """Read a site's catalogue, or raise `InputError`."""
    file, builtin = _convert(read_yaml(path), _SiteFile, str(path)), builtin_catalog()
    models: _Models = file
    if file.extends:
        shipped = _read_builtin()[0]
        models = _Models(
            _extended(shipped.cpu_models, file.cpu_models),
            _extended(shipped.gpu_models, file.gpu_models),
        )
    try:
        cpus, gpus = _entries(models, str(path))
    except InputError as exc:
        keys = (*(file.cpu_models or ()), *(file.gpu_models or ()))
        if file.extends or not any(builtin.cpu(key) or builtin.gpu(key) for key in keys):
            raise
        raise InputError(f"{exc}, or add `extends: builtin` to change a builtin model") from exc
    curves, host = file.curves or builtin.curves, file.host or builtin.host
    return Catalog(cpus, gpus, curves, host, builtin.builtin)


def builtin_rows(table: str) -> list[_Row]:
    """The rows of the builtin table of `cpus` or of `gpus`."""
    return list(csv.DictReader(_resource(f"catalog_{table}.csv").splitlines()))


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
    assumed: tuple[str, ...] = ()


class _GpuModel(Model, frozen=True):
    """One entry under `gpuModels`. Per-model settings that name `former_key` apply to it too."""

    official: _GpuRating
    aliases: tuple[str, ...] = ()
    efficiency: GpuEfficiency | None = None
    former_key: str = ""


class _Models(Model, frozen=True):
    """A catalogue's models. They are converted one by one, so that errors name them."""

    cpu_models: dict[str, Any] | None = None
    gpu_models: dict[str, Any] | None = None


class _SiteFile(_Models, frozen=True, kw_only=True):
    """The top level of a site's catalogue."""

    catalog_version: Literal["v1"]
    extends: Literal["builtin"] | None = None
    curves: Curves | None = None
    host: HostRating | None = None


class _BuiltinFile(_Models, frozen=True, kw_only=True):
    """The top level of catalog.yaml."""

    curves: Curves
    host: HostRating
    cpu_generations: dict[str, CpuGeneration]
    gpu_generations: dict[str, GpuGeneration]
    instance_cpus: dict[str, str]
    usual_gpus: tuple[str, ...]
    firm_gpu_ranges: frozenset[str]
    undisclosed_gpus: dict[str, str]


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _read_builtin() -> tuple[_BuiltinFile, list[_Row], list[_Row]]:
    """catalog.yaml, with the rows of both tables among its models, and those rows."""
    file = _convert(parse_yaml(_resource(_BUILTIN), _BUILTIN), _BuiltinFile, _BUILTIN)
    cpu_rows, gpu_rows = builtin_rows("cpus"), builtin_rows("gpus")
    cpus = {r["key"]: _cpu_body(r, file.cpu_generations[r["generation"]]) for r in cpu_rows}
    gpus = {r["key"]: _gpu_body(r, file.gpu_generations[r["generation"]]) for r in gpu_rows}
    cpus, gpus = _extended(cpus, file.cpu_models), _extended(gpus, file.gpu_models)
    return replace(file, cpu_models=cpus, gpu_models=gpus), cpu_rows, gpu_rows


def _cpu_body(row: _Row, generation: CpuGeneration) -> dict[str, Any]:
    maker = {"vendor": generation.vendor, "driverFamily": _DRIVERS[generation.vendor]}
    shared = {"workPerClock": generation.work_per_clock, "powerByLoad": generation.power_by_load}
    return {
        "aliases": _listed(row["aliases"]),
        "assumed": row["assumed"].split(),
        "official": maker | _figures(row, "baseGHz", "boostGHz", "tdpW"),
        "efficiency": shared | _figures(row, "cores"),
    }


def _gpu_body(row: _Row, generation: GpuGeneration) -> dict[str, Any]:
    limits = _figures(row, "minBoardPowerW", "maxBoardPowerW")
    return {
        "aliases": _listed(row["aliases"]),
        "official": {"vendor": generation.vendor} | limits,
        "efficiency": _figures(row, "halfPrecisionTflops", "memoryGBps", "idleW"),
    }


def _figures(row: _Row, *columns: str) -> dict[str, float]:
    return {column: float(row[column]) for column in columns if row[column]}


def _listed(cell: str) -> list[str]:
    return cell.split("|") if cell else []


def _keys_by_words(rows: list[_Row]) -> dict[frozenset[str], str]:
    return {frozenset(words.split()): row["key"] for row in rows for words in _listed(row["words"])}


def _builtin_cpu(row: _Row, entries: Mapping[str, CpuEntry]) -> BuiltinCpu:
    entry = entries[normalise_model(row["key"])]
    return BuiltinCpu(entry, cast("CpuEfficiency", entry.efficiency), row["generation"])


def _builtin_gpu(row: _Row, entries: Mapping[str, GpuEntry]) -> BuiltinGpu:
    entry = entries[normalise_model(row["key"])]
    efficiency = cast("GpuEfficiency", entry.efficiency)
    return BuiltinGpu(entry, efficiency, row["generation"], float(row["memoryGB"]))


def _extended(base: dict[str, Any] | None, added: dict[str, Any] | None) -> dict[str, Any]:
    """The models of both. One that is in both keeps what `added` does not state of it."""
    models = dict(base or {})
    keys = {normalise_model(key): key for key in models}
    for stated, body in (added or {}).items():
        key = keys.get(normalise_model(stated), stated)
        # It goes last, so that it wins an alias which another model has too.
        old = models.pop(key, None)
        models[key] = _overlaid(old, body) if old and isinstance(body, dict) else body
    return models


def _overlaid(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    body = dict(old)
    if isinstance(official := new.get("official"), dict):
        body["assumed"] = [name for name in old.get("assumed", ()) if name not in official]
    for name, value in new.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            body[name] = body[name] | value
        elif isinstance(value, list) and isinstance(body.get(name), list):
            body[name] = body[name] + value
        elif value is not None:
            body[name] = value
    return body


def _entries(models: _Models, source: str) -> tuple[dict[str, CpuEntry], dict[str, GpuEntry]]:
    cpus: dict[str, CpuEntry] = {}
    gpus: dict[str, GpuEntry] = {}
    for key, body in (models.cpu_models or {}).items():
        cpu = _convert(body, _CpuModel, f"{source}, cpuModels.{key}")
        cpus |= dict.fromkeys(map(normalise_model, (key, *cpu.aliases)), _cpu_entry(key, cpu))
    for key, body in (models.gpu_models or {}).items():
        gpu = _convert(body, _GpuModel, f"{source}, gpuModels.{key}")
        gpus |= dict.fromkeys(map(normalise_model, (key, *gpu.aliases)), _gpu_entry(key, gpu))
    return cpus, gpus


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
        tdp_assumed="tdpW" in model.assumed,
    )


def _gpu_entry(key: str, model: _GpuModel) -> GpuEntry:
    most = model.official.max_board_power_w
    least = min(model.official.min_board_power_w or most / 2, most)
    return GpuEntry(key, model.official.vendor, least, most, model.efficiency, model.former_key)
