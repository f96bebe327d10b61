"""EnergyAccount: one day's energy, cost and carbon, by namespace, by workload or by node.

The totals are in the spec, since nothing could work them out again and backups leave a status out.
The CRD is generated from these classes, their docstrings included.
"""

from datetime import date
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.core import Model, Object, Time

# The labels by which accounts are listed. A day is a number like 20261231, so `<` can select it.
DAY_LABEL = "joulie.io/day"
GROUPING_LABEL = "joulie.io/by"
# The row of what has no row of its own. No Kubernetes name or label value looks like these.
OTHERS, NO_TEAM = "(others)", "(none)"

JOULES_PER_KWH = 3.6e6

Grouping: TypeAlias = Literal["namespace", "workload", "node"]
CarbonKind: TypeAlias = Literal["location-based", "market-based", "life-cycle", "marginal"]
CARBON_FACTORS = {  # each kind, in words
    "location-based": "a location-based factor, the average of the local grid",
    "market-based": "a market-based factor, that of the electricity contract",
    "life-cycle": "a life-cycle factor, which includes building and fuelling the power plants",
    "marginal": "a marginal factor, that of the plants that follow demand",
}


class Charge(Model, frozen=True):
    """Energy at the servers' power supplies. Its cost and carbon include the facility's share."""

    name: str = ""
    kwh: float = field(default=0.0, name="kWh")
    cost: float = 0.0
    carbon_kg: float = 0.0


class SavingEstimate(Model, frozen=True):
    """An estimate of the facility's energy that was saved. It is never a measurement.

    The baseline is the same work with every node on, no limits, and pods spread as kube-scheduler
    does by default. The saving is the sum of the three parts, and lies from lowKWh to highKWh.
    """

    baseline_kwh: float = field(default=0.0, name="baselineKWh")
    sleep_kwh: float = field(default=0.0, name="sleepKWh")
    limits_kwh: float = field(default=0.0, name="limitsKWh")
    placement_kwh: float = field(default=0.0, name="placementKWh")
    low_kwh: float = field(default=0.0, name="lowKWh")
    high_kwh: float = field(default=0.0, name="highKWh")
    cost: float = 0.0
    carbon_kg: float = 0.0

    @property
    def kwh(self) -> float:
        """The three parts together."""
        return self.sleep_kwh + self.limits_kwh + self.placement_kwh


class ShedEnergy(Model, frozen=True):
    """The hours within the windows of DemandResponses, and the energy below their baselines.

    That energy is the servers'. It is put off and not saved, since most of the work is done later.
    """

    hours: float = 0.0
    kwh: float = field(default=0.0, name="kWh")


class DeferredEnergy(Model, frozen=True):
    """The servers' energy for Jobs that were held, and an estimate of what holding them avoided.

    That is its cost and carbon had each Job started when it was created, less those when it ran.
    Both include the facility's share, and may be negative. unpricedKWh and noCarbonKWh add nothing
    to them, since a rate was unknown at one of the two times.
    """

    kwh: float = field(default=0.0, name="kWh")
    avoided_cost: float = 0.0
    avoided_carbon_kg: float = 0.0
    unpriced_kwh: float = field(default=0.0, name="unpricedKWh")
    no_carbon_kwh: float = field(default=0.0, name="noCarbonKWh")


class Coverage(Model, frozen=True):
    """How much of the total is known in which way.

    estimatedKWh is the part that no meter read, such as the rest of a host beside its processors.
    byRequestsKWh went to pods by their requests, for want of a reading of their use. unpricedKWh
    and noCarbonKWh add nothing to the cost and the carbon. A gap is time in which a node gave no
    reading; gapKWh is a guess at its energy, and is in no total.
    """

    node_hours: float = 0.0
    gap_node_hours: float = 0.0
    gap_kwh: float = field(default=0.0, name="gapKWh")
    estimated_kwh: float = field(default=0.0, name="estimatedKWh")
    by_requests_kwh: float = field(default=0.0, name="byRequestsKWh")
    unpriced_kwh: float = field(default=0.0, name="unpricedKWh")
    no_carbon_kwh: float = field(default=0.0, name="noCarbonKWh")


class AccountTerms(Model, frozen=True):
    """The settings under which an account is kept. When they change, another account begins.

    With whatIf, nothing was enforced, and the saving is what would have been saved.
    """

    time_zone: str = "UTC"
    currency: str = ""
    carbon_kind: CarbonKind | None = None
    team_label: str = ""
    what_if: bool = False


class AccountSpec(Model, frozen=True, kw_only=True):
    """The totals of the time from since to through, which lies within one day.

    By namespace or workload, the rows and idle add up to the total, and so do the teams and idle.
    By node, the rows include the idle energy. A workload's name is namespace/Kind/name.
    With suspended, the cluster was released or had no managed node after through.
    """

    day: Annotated[str, Meta(pattern="^[0-9]{4}-[0-9]{2}-[0-9]{2}$")]
    by: Grouping
    since: Time
    through: Time
    suspended: bool = False
    terms: AccountTerms = AccountTerms()
    total: Charge = Charge()
    idle: Charge = Charge()
    facility_kwh: float = field(default=0.0, name="facilityKWh")
    coverage: Coverage = Coverage()
    saved: SavingEstimate = SavingEstimate()
    shed: ShedEnergy = ShedEnergy()
    deferred: DeferredEnergy = DeferredEnergy()
    rows: tuple[Charge, ...] = ()
    teams: tuple[Charge, ...] = ()


class EnergyAccount(Object, frozen=True, kw_only=True):
    """The energy that the managed nodes used on one day, and who used it."""

    spec: AccountSpec


def accounts_selector(by: Grouping, first: date, last: date) -> str:
    """The label selector of one grouping's accounts, from the first day to the last."""
    after, before = int(f"{first:%Y%m%d}") - 1, int(f"{last:%Y%m%d}") + 1
    return f"{GROUPING_LABEL}={by},{DAY_LABEL}>{after},{DAY_LABEL}<{before}"
