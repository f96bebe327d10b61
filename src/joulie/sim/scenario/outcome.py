"""What one variant's run left to be judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from joulie.api.units import Seconds
from joulie.sim.simulator.runs.records import JobRecord, RunRecord

Ending: TypeAlias = Literal["finished", "timed_out", "aborted"]


class LoggedEvent(NamedTuple):
    name: str
    attributes: Mapping[str, str]


class TwinError(NamedTuple):
    """How far a twin's measured power was from the simulator's, as a share of that."""

    elapsed_s: Seconds
    node: str
    error: float


@dataclass(frozen=True)
class VariantOutcome:
    record: RunRecord
    ending: Ending
    events: Sequence[LoggedEvent] = ()
    objects: Mapping[str, int] = field(default_factory=dict)
    twin_errors: Sequence[TwinError] = ()
    answers: Mapping[str, float | None] = field(default_factory=dict)  # by PromQL query

    @property
    def all_completed(self) -> bool:
        return all(job.state == "completed" for job in self.record.jobs)

    def of_class(self, name: str) -> list[JobRecord]:
        return [job for job in self.record.jobs if job.workload_class == name]


def quantile(values: Sequence[float], share: float) -> float | None:
    return float(np.quantile(values, share)) if values else None


def latency(jobs: Sequence[JobRecord], metric: str, share: float) -> float | None:
    return quantile([v for job in jobs if (v := job.latency(metric)) is not None], share)


def ratio(figure: float | None, reference: float | None) -> float | None:
    return figure / reference if figure is not None and reference else None
