"""Finds hardware profiles by name: the builtin ones, and those of a local directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joulie.api.errors import InputError, suggestion
from joulie.api.text import quoted
from joulie.config.files import MIB, parse_yaml, read_text
from joulie.sim.world.profiles import provenance
from joulie.sim.world.profiles.checks import check_hardware
from joulie.sim.world.profiles.schema import HardwareSchema, ProfileHeader, ProfileSource
from joulie.sim.world.validation import Problems, raise_problems, validate

MAX_PROFILE_BYTES = MIB
MAX_ANCESTORS = 16

_BUILTIN = Path(__file__).with_name("builtin")
_HEADER_KEYS = ("schemaVersion", "name", "description", "extends", "sources")
# Keys of the format that mean nothing in our physics or our trees: accepted, with a warning.
WITHOUT_EFFECT = {
    "cpufreq": "uncore",
    "gpus": "transfer ppt1",
    "gpus.clocks.supported": "smMaxByMem",
    "gpus.dpm": "pstate pmPolicy autoHoldS unprivilegedSetIsNoop",
    "physics": "rapl hsmp",
    "physics.cpu": "model alphaUtil knee freqRampMS idleGovernorDeltaW eppGain",
    "physics.gpu": "computeGamma memoryEpsilon memoryGamma capSettleTauMS telemetryWindowMS "
    "clockBeta memoryKneeFrac memoryKneeGamma dataPathHoldW gatingOffIdleW dataPathGamma",
}


@dataclass(frozen=True)
class HardwareProfile:
    """A validated hardware profile, merged with the profiles that it extends."""

    name: str
    description: str
    hardware: HardwareSchema
    sourced_values: Any  # the merged tree, with each value's source
    sources: Mapping[str, ProfileSource]
    unused_keys: tuple[str, ...]


class ProfileLibrary:
    """The hardware profiles that can be named: the builtin ones, and those of a local directory.

    Every local profile is checked at once; a builtin is read when it is first asked for.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._paths = {path.stem: path for path in sorted(_BUILTIN.glob("*.yaml"))}
        self._loaded: dict[str, HardwareProfile | None] = {}
        self._errors: list[str] = []
        self.local_names = self._add_directory(directory) if directory else []
        for name in self.local_names:
            self._load(name, ())
        raise_problems(self._errors)

    @property
    def names(self) -> list[str]:
        """The names of all the profiles, builtin ones first."""
        return list(self._paths)

    def get(self, name: str) -> HardwareProfile:
        """Return the profile of this name. Raises `ValueError` if there is none."""
        if name not in self._paths:
            raise ValueError(f"profile {quoted(name)} is unknown; {suggestion(name, self._paths)}")
        if (profile := self._load(name, ())) is None:
            raise InputError("\n".join(self._errors))
        return profile

    def _add_directory(self, directory: Path) -> list[str]:
        try:
            paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
        except OSError as exc:
            raise InputError(f"{directory}: {exc.strerror}; check the profiles directory") from exc
        names = []
        for path in paths:
            if path.suffix.lower() not in (".yaml", ".yml") or path.is_dir():
                continue
            if path.suffix != ".yaml":
                self._errors.append(f"{path}: a profile's file ends in .yaml; rename it")
            elif path.stem in self._paths:
                remedy = "give it a new name, and extend the builtin"
                self._errors.append(f"{path}: a builtin profile has this name; {remedy}")
            else:
                self._paths[path.stem] = path
                names.append(path.stem)
        return names

    def _load(self, name: str, descendants: tuple[str, ...]) -> HardwareProfile | None:
        if name not in self._loaded:
            problems = Problems(self._paths[name])
            try:
                profile = self._read(name, descendants, problems)
            except InputError as exc:
                profile = None
                self._errors.append(str(exc))
            self._errors += problems.lines()
            self._loaded[name] = None if problems else profile
        return self._loaded[name]

    def _read(
        self, name: str, descendants: tuple[str, ...], problems: Problems
    ) -> HardwareProfile | None:
        path = self._paths[name]
        document = parse_yaml(read_text(path, MAX_PROFILE_BYTES), str(path))
        if not isinstance(document, dict):
            raise InputError(f"{path}: not a profile, which is a mapping with schemaVersion: 1")
        header = validate(
            {key: document.pop(key, None) for key in _HEADER_KEYS}, ProfileHeader, problems
        )
        if header.name != name:
            problems.add("name", f"must be the file's name, {quoted(name)}; rename one of them")
        # Kept apart, so that a value without a source is still checked for its type and range.
        unsourced = Problems(path)
        sourced_values, sources = (
            provenance.attach_sources(document, unsourced),
            dict(header.sources),
        )
        if header.extends:
            if (parent := self._parent(header.extends, (*descendants, name), problems)) is None:
                self._errors += unsourced.lines()
                return None
            sourced_values, sources = (
                provenance.merge(parent.sourced_values, sourced_values),
                {**parent.sources, **sources},
            )
        provenance.check_citations(sourced_values, sources, unsourced)
        self._errors += unsourced.lines()
        values = provenance.strip_sources(sourced_values)
        unused = _drop_unused(values)
        hardware = validate(values, HardwareSchema, problems)
        check_hardware(hardware, problems)
        profile = HardwareProfile(
            name, header.description.strip(), hardware, sourced_values, sources, unused
        )
        return None if unsourced else profile

    def _parent(
        self, name: str, descendants: tuple[str, ...], problems: Problems
    ) -> HardwareProfile | None:
        if name not in self._paths:
            problems.add("extends", f"{quoted(name)} is unknown; {suggestion(name, self._paths)}")
        elif name in descendants:
            circle = " extends ".join((*descendants[descendants.index(name) :], name))
            problems.add("extends", f"{circle}; break the circle")
        elif len(descendants) > MAX_ANCESTORS:
            problems.add("extends", f"more than {MAX_ANCESTORS} profiles in a chain; shorten it")
        else:
            return self._load(name, descendants)
        return None


def _drop_unused(values: Any) -> tuple[str, ...]:
    dropped = []
    for path, keys in WITHOUT_EFFECT.items():
        block = values
        for step in path.split("."):
            block = block.get(step) if isinstance(block, dict) else None
        if isinstance(block, dict):
            dropped += [f"{path}.{key}" for key in keys.split() if block.pop(key, None) is not None]
    return tuple(dropped)
