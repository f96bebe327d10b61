"""The record of one variant's run, and the statistics that checks take from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from joulie.api.units import Seconds
from joulie.sim.simulator.runs.records import JobRecord, RunRecord

Ending: TypeAlias = Literal["finished", "timed_out", "aborted"]


class LoggedEvent(NamedTuple):
    """An event that the simulator logged."""

    name: str
    attributes: Mapping[str, str]


class TwinError(NamedTuple):
    """The relative error of one NodeTwin's measured power, at one moment."""

    elapsed_s: Seconds
    node: str
    error: float


@dataclass(frozen=True)
class VariantOutcome:
    """Everything that was recorded while one variant ran."""

    record: RunRecord
    ending: Ending
    events: Sequence[LoggedEvent] = ()
    objects: Mapping[str, int] = field(default_factory=dict)
    twin_errors: Sequence[TwinError] = ()
    answers: Mapping[str, float | None] = field(default_factory=dict)  # by PromQL query

    @property
    def all_completed(self) -> bool:
        """Whether every job completed."""
        return all(job.state == "completed" for job in self.record.jobs)

    def of_class(self, name: str) -> list[JobRecord]:
        """Return the jobs of one workload class."""
        return [job for job in self.record.jobs if job.workload_class == name]


def quantile(values: Sequence[float], share: float) -> float | None:
    """Return a quantile of the values, or `None` if there are none."""
    return float(np.quantile(values, share)) if values else None


def latency(jobs: Sequence[JobRecord], metric: str, share: float) -> float | None:
    """Return a quantile of a latency metric, over the jobs that have it."""
    return quantile([v for job in jobs if (v := job.latency(metric)) is not None], share)


def ratio(figure: float | None, reference: float | None) -> float | None:
    """Divide a figure by a reference, or return `None` if that is not possible."""
    return figure / reference if figure is not None and reference else None
