"""EnergyAccount: one day's energy, cost and carbon, by namespace, by workload or by node.

The totals are in the spec, since nothing could work them out again and backups leave a status out.
The CRD is generated from these classes, their docstrings included.
"""

from datetime import date
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.core import Model, Object, Time

DAY_LABEL = "joulie.io/day"
"""EnergyAccount label: The controller sets it to the account's day, as a number like `20261231`, so
that a selector can compare it.
"""
GROUPING_LABEL = "joulie.io/by"
"""EnergyAccount label: The controller sets it to `namespace`, `workload` or `node`."""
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
    """The namespace, workload, node or team that used the energy. The totals have no name."""
    kwh: float = field(default=0.0, name="kWh")
    """The energy at the servers' power supplies."""
    cost: float = 0.0
    """The cost, in the currency of the account's terms."""
    carbon_kg: float = 0.0
    """The kilograms of CO2e."""


class SavingEstimate(Model, frozen=True):
    """An estimate of the facility's energy that was saved. It is never a measurement.

    The saving is the sum of the parts for sleep, limits and placement.
    """

    baseline_kwh: float = field(default=0.0, name="baselineKWh")
    """The energy of the same work with every node on, no limits, and pods spread as kube-scheduler
    does by default.
    """
    sleep_kwh: float = field(default=0.0, name="sleepKWh")
    """The part that sleeping nodes saved."""
    limits_kwh: float = field(default=0.0, name="limitsKWh")
    """The part that power caps and clock ceilings saved."""
    placement_kwh: float = field(default=0.0, name="placementKWh")
    """The part that the choice of nodes saved."""
    low_kwh: float = field(default=0.0, name="lowKWh")
    """The lower end of the estimate's range."""
    high_kwh: float = field(default=0.0, name="highKWh")
    """The upper end of the estimate's range."""
    cost: float = 0.0
    """The cost that was saved."""
    carbon_kg: float = 0.0
    """The kilograms of CO2e that were saved."""

    @property
    def kwh(self) -> float:
        """The three parts together."""
        return self.sleep_kwh + self.limits_kwh + self.placement_kwh


class ShedEnergy(Model, frozen=True):
    """The hours within the windows of DemandResponses, and the energy below their baselines.

    That energy is the servers'. It is put off and not saved, since most of the work is done later.
    A dry run does not count, and neither does time in which nothing is enforced.
    """

    hours: float = 0.0
    """The time within the windows of DemandResponses."""
    kwh: float = field(default=0.0, name="kWh")
    """The energy below their baselines."""


class DeferredEnergy(Model, frozen=True):
    """The servers' energy for Jobs that were held, and an estimate of what holding them avoided.

    The cost and the carbon include the facility's share, and may be negative. A Job counts if it
    was held for a minute or more.
    """

    kwh: float = field(default=0.0, name="kWh")
    """The energy that those Jobs used."""
    avoided_cost: float = 0.0
    """The cost had each Job started when it was created, less the cost when it ran."""
    avoided_carbon_kg: float = 0.0
    """The same difference in kilograms of CO2e."""
    unpriced_kwh: float = field(default=0.0, name="unpricedKWh")
    """The energy that adds nothing to avoidedCost, because the price was unknown at one of the two
    times.
    """
    no_carbon_kwh: float = field(default=0.0, name="noCarbonKWh")
    """The energy that adds nothing to avoidedCarbonKg, because the intensity was unknown at one of
    the two times.
    """


class Coverage(Model, frozen=True):
    """How much of the total is known in which way."""

    node_hours: float = 0.0
    """The time that the account covers, added up over its nodes."""
    gap_node_hours: float = 0.0
    """The time in which a node gave no reading, added up over the nodes."""
    gap_kwh: float = field(default=0.0, name="gapKWh")
    """A guess at the energy of those gaps. It is in no total."""
    estimated_kwh: float = field(default=0.0, name="estimatedKWh")
    """The energy that no meter read, such as the rest of a host beside its processors."""
    by_requests_kwh: float = field(default=0.0, name="byRequestsKWh")
    """The energy that went to pods by their requests, for want of a reading of their use."""
    unpriced_kwh: float = field(default=0.0, name="unpricedKWh")
    """The energy that adds nothing to the cost, because no price was known."""
    no_carbon_kwh: float = field(default=0.0, name="noCarbonKWh")
    """The energy that adds nothing to the carbon, because no intensity was known."""


class AccountTerms(Model, frozen=True):
    """The settings under which an account is kept. When they change, another account begins."""

    time_zone: str = "UTC"
    """The time zone of the day."""
    currency: str = ""
    """The currency of every cost."""
    carbon_kind: CarbonKind | None = None
    """The kind of factor behind every carbon figure."""
    team_label: str = ""
    """The label that names a team."""
    what_if: bool = False
    """Whether nothing was enforced, so that the saving is what would have been saved."""


class AccountSpec(Model, frozen=True, kw_only=True):
    """The totals of a time that lies within one day.

    By namespace or workload, the rows and idle add up to the total, and so do the teams and idle.
    By node, the rows include the idle energy.
    """

    day: Annotated[str, Meta(pattern="^[0-9]{4}-[0-9]{2}-[0-9]{2}$")]
    """The day, like 2026-12-31."""
    by: Grouping
    """What the rows are."""
    since: Time
    """The beginning of the time that is counted."""
    through: Time
    """The end of the time that is counted."""
    suspended: bool = False
    """Whether the cluster was released, or had no managed node, after that time."""
    terms: AccountTerms = AccountTerms()
    total: Charge = Charge()
    """All the energy of the managed nodes."""
    idle: Charge = Charge()
    """The energy that is charged to no pod."""
    facility_kwh: float = field(default=0.0, name="facilityKWh")
    """The total with the facility's share, by the PUE."""
    coverage: Coverage = Coverage()
    saved: SavingEstimate = SavingEstimate()
    shed: ShedEnergy = ShedEnergy()
    deferred: DeferredEnergy = DeferredEnergy()
    rows: tuple[Charge, ...] = ()
    """Each namespace, workload or node. A workload's name is namespace/Kind/name. There is room for
    at least 1,000 rows, and beyond that the smallest are added up as (others).
    """
    teams: tuple[Charge, ...] = ()
    """Each team. Pods without one are in the team (none)."""


class EnergyAccount(Object, frozen=True, kw_only=True):
    """The energy that the managed nodes used on one day, and who used it."""

    spec: AccountSpec


def accounts_selector(by: Grouping, first: date, last: date) -> str:
    """The label selector of one grouping's accounts, from the first day to the last."""
    after, before = int(f"{first:%Y%m%d}") - 1, int(f"{last:%Y%m%d}") + 1
    return f"{GROUPING_LABEL}={by},{DAY_LABEL}>{after},{DAY_LABEL}<{before}"
