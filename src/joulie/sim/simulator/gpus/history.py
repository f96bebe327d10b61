"""A fleet's series over past time, as the OpenMetrics text that `promtool` turns into blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from joulie.api.errors import InputError, suggestion
from joulie.api.text import quoted
from joulie.sim.simulator.gpus.inventory import CardInventory
from joulie.sim.simulator.gpus.series import ENERGY, LABELS, MEANINGS, label_text

MAX_SAMPLES = 50_000_000


@dataclass(frozen=True)
class SeriesHistory:
    """The samples of a fleet that stays as it is, so that only its energy counters move."""

    inventory: CardInventory
    times: range  # Unix seconds
    names: Sequence[str]
    target_labels: Mapping[str, str]

    def __post_init__(self) -> None:
        for name in self.names:
            if name not in MEANINGS:
                raise InputError(
                    f"--metric: {quoted(name)} is unknown; {suggestion(name, MEANINGS)}"
                )
        for key in self.target_labels:
            if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", key) or key in LABELS:
                raise InputError(
                    f"--label: {quoted(key)} is taken or not a label name; use another"
                )
        if not self.series:
            raise InputError("--metric: the fleet reports none of those; declare them in the pool")
        if (samples := self.series * len(self.times)) > MAX_SAMPLES:
            raise InputError(
                f"that is {samples:,} samples, and {MAX_SAMPLES:,} is the limit; "
                "use fewer --days, a longer --step, or --metric"
            )

    @property
    def series(self) -> int:
        """The number of series."""
        nodes = self.inventory.read(0)
        return sum(
            len(each.samples(name, metered)) for name in self.names for each, metered in nodes
        )

    def text(self) -> Iterator[str]:
        """Yield the OpenMetrics text, one series at a time."""
        extra = label_text(self.target_labels)
        stamps = [f" {time}\n" for time in self.times]
        for name in self.names:
            # OpenMetrics lets a counter's name end only in _total.
            kind = "unknown" if name == ENERGY else "gauge"
            head = f"# HELP {name} {MEANINGS[name]}\n# TYPE {name} {kind}\n"
            for series, metered in self.inventory.read(0):
                for index, (labels, value) in enumerate(series.samples(name, metered)):
                    start = f"{name}{{{labels}{',' * bool(extra)}{extra}}} "
                    if name == ENERGY:
                        per_step = metered[index].watts * 1000 * self.times.step
                        lines = (f"{start}{n * per_step:.0f}{at}" for n, at in enumerate(stamps))
                    else:
                        lines = (start + value + at for at in stamps)
                    yield head + "".join(lines)
                    head = ""
        yield "# EOF\n"
