"""Node classes: figures for the nodes that carry certain labels. The first match wins."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from joulie.api.errors import InputError, suggestion
from joulie.api.selectors import is_label_key, is_label_value
from joulie.api.text import quoted
from joulie.api.units import Watts
from joulie.config.files import read_yaml
from joulie.sim.simulator.curves import parse_curve
from joulie.sim.simulator.model_settings import WITHOUT_EFFECT, ModelSettings

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
_MOST_PROBLEMS = 100
_CLASS_KEYS = ("name", "matchLabels", "model")
_CURVE = "cpuPowerCurve"
_TEXTS = ("cpuModel", "cpuProvenance", "cpuCurveSource", "cpuProxyFrom", "gpu.provenance")


def class_key(name: str) -> str:
    """Convert a field of `ModelSettings` to its key in a node class.

    For example, `f_min_mhz` is `fMinMHz` and `gpu_idle_watts_per_gpu` is `gpu.idleWattsPerGpu`.
    """
    first, *rest = name.removeprefix("gpu_").split("_")
    key = first + "".join("MHz" if word == "mhz" else word.capitalize() for word in rest)
    return f"gpu.{key}" if name.startswith("gpu_") else key


_FIGURES = {class_key(each.name): each for each in fields(ModelSettings)}
KEYS_WITHOUT_EFFECT = (
    *(class_key(name.removeprefix("SIM_").lower()) for name in WITHOUT_EFFECT),
    *("raplHeadW", "noiseStddevW", "gpu.powerModel"),
)
_MODEL_KEYS = (*_FIGURES, _CURVE, *_TEXTS, *KEYS_WITHOUT_EFFECT)


@dataclass(frozen=True)
class SimNodeClass:
    """Figures for the label-based nodes that have all of `match_labels`.

    The file lists up to 1,000 `classes`, each with a `name`, `matchLabels` and a `model`. A node
    takes the first class whose labels it has. If anything in the file is wrong, all of it is
    ignored with a warning. Beside the keys that stand for variables, `model` takes these:

    - `cpuModel`: the CPU, by any name that the catalogue knows.
    - `cpuPowerCurve`: the watts of all sockets by load, as a list of `loadPct` and `powerW`. It
      replaces the fitted curve, `baseIdleW` and `pMaxW`.
    - `cpuProvenance`, `cpuCurveSource`, `cpuProxyFrom`, `gpu.provenance`: notes, which legacy reads
      repeat under `hardwareModel`.

    Thermal throttling is off until a threshold is set. A class must set both thresholds of a
    processor, because a start alone is an error and a full threshold alone throttles from 0 °C.
    """

    name: str
    match_labels: Mapping[str, str] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)  # by field of `ModelSettings`
    cpu_curve: tuple[Watts, ...] | None = None  # of the whole node
    texts: Mapping[str, str] = field(default_factory=dict)  # by class key

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Return whether a node with these labels belongs to the class."""
        return self.match_labels.items() <= labels.items()


def classes_or_none(path: Path | None, base: ModelSettings) -> list[SimNodeClass]:
    """Read the node classes, or warn and return none if the file is absent or broken."""
    try:
        return read_classes(path, base) if path else []
    except InputError as exc:
        log.warning("ignoring every node class: %s", exc)
        return []


def read_classes(path: Path, base: ModelSettings) -> list[SimNodeClass]:
    """Read a file of node classes, checking their ranges together with `base`.

    Raises one `InputError` with all of the file's problems.
    """
    document = read_yaml(path) or {"classes": None}
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a file of node classes, which begins with `classes:`")
    reader = _ClassFileReader(base)
    entries = reader.mapping(document, "", ("classes",)).get("classes") or []
    if not isinstance(entries, list) or len(entries) > MAX_CLASSES:
        raise InputError(f"{path}: classes: write a list of at most {MAX_CLASSES} classes")
    classes = [reader.node_class(entry, f"classes[{i}]") for i, entry in enumerate(entries)]
    if reader.problems:
        shown = "\n".join(f"{path}: {each}" for each in reader.problems[:_MOST_PROBLEMS])
        more = len(reader.problems) - _MOST_PROBLEMS
        raise InputError(shown + (f"\nand {more} more" if more > 0 else ""))
    if reader.ignored:
        log.warning("%s: no effect in this model: %s", path, ", ".join(sorted(reader.ignored)))
    return classes


class _ClassFileReader:
    """Parses node classes, and collects every problem instead of stopping at the first."""

    def __init__(self, base: ModelSettings) -> None:
        self.problems: list[str] = []
        self.ignored: set[str] = set()
        self._base = base

    def node_class(self, entry: object, where: str) -> SimNodeClass:
        """Parse one class. `where` is its place in the file, for messages."""
        parts = self.mapping(entry, where, _CLASS_KEYS)
        if not (name := _text(parts.get("name"))):
            self.problems.append(f"{where}.name: missing; name the class")
        labels = self._labels(parts.get("matchLabels"), f"{where}.matchLabels")
        figures, texts, curve = {}, {}, None
        for key, value in self._model(parts.get("model"), f"{where}.model").items():
            try:
                if key == _CURVE:
                    curve = parse_curve(value)
                elif key in KEYS_WITHOUT_EFFECT:
                    self.ignored.add(key)
                elif isinstance(value, dict | list):
                    raise ValueError("write a single value")
                elif key in _TEXTS:
                    texts[key] = _text(value)
                elif (figure := _FIGURES[key].metadata["env"].parse(_text(value))) is not None:
                    figures[_FIGURES[key].name] = figure
            except ValueError as exc:
                self.problems.append(f"{where}.model.{key}: {exc}")
        conflicts = replace(self._base, **figures).conflicts(class_key)
        self.problems += [f"{where}.model: {each}; set both, in order" for each in conflicts]
        return SimNodeClass(name, labels, figures, curve, texts)

    def mapping(self, value: object, where: str, known: tuple[str, ...]) -> dict[str, Any]:
        """Return the entries that have a value, under the known spelling of their keys."""
        spellings = {key.lower(): key for key in known}
        found: dict[str, Any] = {}
        for stated, item in self._items(value, where):
            place = f"{where}: " if where else ""
            if (key := spellings.get(stated.lower())) is None:
                shown = len(self.problems) < _MOST_PROBLEMS  # a suggestion is slow to find
                remedy = suggestion(stated, known) if shown else ""
                self.problems.append(f"{place}{quoted(stated)} is unknown; {remedy}")
            elif key in found:
                self.problems.append(f"{place}{key} appears twice; keep one")
            elif item is not None:
                found[key] = item
        return found

    def _model(self, value: object, where: str) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, item in self._items(value, where):
            if key.lower() == "gpu":
                flat |= {f"gpu.{inner}": each for inner, each in self._items(item, f"{where}.gpu")}
            else:
                flat[key] = item
        return self.mapping(flat, where, _MODEL_KEYS)

    def _labels(self, value: object, where: str) -> dict[str, str]:
        labels = {}
        for key, item in self._items(value, where):
            labels[key] = _text(item)
            if not is_label_key(key) or not is_label_value(labels[key]):
                label = quoted(f"{key}: {labels[key]}")
                self.problems.append(f"{where}: no Node can have the label {label}; correct it")
        return labels

    def _items(self, value: object, where: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            yield from ((str(key).strip(), item) for key, item in value.items())
        elif value is not None:
            self.problems.append(f"{where}: write a mapping of keys to values")


def _text(value: object) -> str:
    """YAML reads an unquoted `true` or `2` as something else than the label's text."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).strip()
