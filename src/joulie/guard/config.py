"""The guard's config file: that of kube-dethrottler, with a few more keys."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from joulie.api.core import Taint
from joulie.api.errors import InputError, suggestion
from joulie.api.labels import GUARD_TAINT_VALUE
from joulie.api.selectors import is_node_name
from joulie.api.text import quoted
from joulie.api.units import HOUR, Seconds
from joulie.config.files import read_yaml
from joulie.config.settings import boolean, duration, integer, label_key, number, one_of
from joulie.devices.load import LoadAverages
from joulie.devices.pressure import KINDS, RESOURCES, WINDOWS

log = logging.getLogger(__name__)

_PRESSURES = [".".join(parts) for parts in product(RESOURCES, KINDS, WINDOWS)]
_MOST_TAINTED_NODES = 1000
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class GuardConfig:
    """The config file's values, checked and with the defaults filled in."""

    node_name: str
    poll_interval: Seconds
    cooldown_period: Seconds
    taint: Taint
    thresholds: Mapping[str, float]  # by reading; only those above zero
    max_tainted_nodes: int  # 0: no quota
    dry_run: bool
    kubeconfig_path: str
    node_filter: str = ""  # a label selector; a node that does not match is never tainted


def node_name(text: str) -> str:
    """Check that the text is a node's name, or empty."""
    if text and not is_node_name(text):
        raise ValueError(f"{quoted(text)} is not a node's name; see `kubectl get nodes`")
    return text


def _poll_interval(text: str) -> Seconds:
    if not 0.01 <= (seconds := duration(text)) <= HOUR:
        raise ValueError(f"{text} must be between 10ms and 1h")
    return seconds


# Each key's default and parser.
_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "nodeName": ("", node_name),
    "pollInterval": ("10s", _poll_interval),
    "cooldownPeriod": ("5m", duration),
    "taintKey": ("kube-dethrottler/high-load", label_key),
    "taintValue": (GUARD_TAINT_VALUE, one_of(GUARD_TAINT_VALUE)),
    "taintEffect": ("NoSchedule", one_of("NoSchedule", "PreferNoSchedule", "NoExecute")),
    "maxTaintedNodes": ("0", integer(0, _MOST_TAINTED_NODES)),
    "dryRun": ("false", boolean),
    "kubeconfigPath": ("", str),
    "nodeFilter": ("", str),
    **{f"thresholds.{name}": ("0", number(0)) for name in LoadAverages._fields},
    **{f"thresholds.{name}": ("0", number(0, 100)) for name in _PRESSURES},
}


def read_config(path: Path, default_node_name: str) -> GuardConfig:
    """Read the config file, or raise an `InputError` that lists its mistakes."""
    values = {key: parse(default) for key, (default, parse) in _KEYS.items()}
    if problems := list(islice(_read_section(read_yaml(path), "", values), _MOST_PROBLEMS)):
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems))
    thresholds = {
        name: limit
        for name in (*LoadAverages._fields, *_PRESSURES)
        if (limit := values[f"thresholds.{name}"])
    }
    if not thresholds:
        raise InputError(f"{path}: thresholds: all are zero; set one, such as thresholds.load1m")
    if not (node := values["nodeName"] or default_node_name):
        raise InputError(f"{path}: nodeName: not set; set it, or the variable NODE_NAME")
    if any(name.startswith("cpu.full.") for name in thresholds):
        log.warning(
            "thresholds.cpu.full: Linux reports 0 for a whole host; use thresholds.cpu.some"
        )
    return GuardConfig(
        node_name=node,
        poll_interval=values["pollInterval"],
        cooldown_period=values["cooldownPeriod"],
        taint=Taint(values["taintKey"], values["taintEffect"], values["taintValue"]),
        thresholds=thresholds,
        max_tainted_nodes=values["maxTaintedNodes"],
        dry_run=values["dryRun"],
        kubeconfig_path=values["kubeconfigPath"],
        node_filter=values["nodeFilter"],
    )


def _read_section(section: object, prefix: str, values: dict[str, Any]) -> Iterator[str]:
    """Store what the section sets in `values`, and yield what is wrong with it."""
    inside = (key.removeprefix(prefix) for key in _KEYS if key.startswith(prefix))
    known = dict.fromkeys(key.partition(".")[0] for key in inside)
    if not isinstance(section, dict):
        if section is not None:
            where = prefix.removesuffix(".") or "the top level"
            yield f"{where}: expected keys and values; the keys are {', '.join(known)}"
        return
    for name, value in section.items():
        key = f"{prefix}{name}"
        if key == "leaderElection":
            log.warning(
                "leaderElection has no effect, since each node has its own guard; remove it"
            )
        elif name not in known:
            yield f"{quoted(key, 120)} is not a known key; {_remedy(str(name), known)}"
        elif key not in _KEYS:
            yield from _read_section(value, f"{key}.", values)
        elif isinstance(value, dict | list):
            yield f"{key}: expected a single value"
        elif value is not None and (text := str(value).strip()):
            try:
                values[key] = _KEYS[key][1](text)
            except ValueError as exc:
                yield f"{key}: {exc}"


def _remedy(name: str, known: Mapping[str, None]) -> str:
    homes = [key for key in _KEYS if f".{key}".endswith(f".{name}")]
    if len(homes) == 1:
        return f"check the indentation: it belongs at {homes[0]}, one key to a level"
    return suggestion(name, known)
