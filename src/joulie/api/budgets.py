"""PowerBudget: the most that a set of nodes may draw. The controller writes its status.

The CRD is generated from these classes, their docstrings included.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.core import Model, Object, Time
from joulie.api.selectors import KEY_PATTERN, VALUE_PATTERN, Requirement, Selector
from joulie.api.twin import Conditions

# True while the worst case is within the limit; unknown where the worst case is.
GUARANTEED = "Guaranteed"
# False while the limit is below what the nodes may draw with every cap at its lowest.
FEASIBLE = "Feasible"

Day: TypeAlias = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
LimitWatts: TypeAlias = Annotated[float, Meta(gt=0, le=10**10)]
NodeWatts: TypeAlias = Annotated[float, Meta(gt=0, le=10**6)]
TimeOfDay: TypeAlias = Annotated[
    str, Meta(pattern="^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$", max_length=5)
]
_Key: TypeAlias = Annotated[str, Meta(pattern=f"^{KEY_PATTERN}$", max_length=317)]
_Value: TypeAlias = Annotated[str, Meta(pattern=f"^({VALUE_PATTERN})?$", max_length=63)]


def validations(*rules: tuple[str, str]) -> Meta:
    """Rules that the API server checks, each in CEL and with its message."""
    checks: Any = [{"rule": rule, "message": message} for rule, message in rules]
    return Meta(extra_json_schema={"x-kubernetes-validations": checks})


class Expression(Model, frozen=True):
    """One test of a label, as in a Kubernetes label selector."""

    key: _Key
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: Annotated[tuple[_Value, ...], Meta(max_length=1000)] = ()
    """The values for In or NotIn."""


_CheckedExpression: TypeAlias = Annotated[
    Expression,
    validations(
        (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
        )
    ),
]


class BudgetSelector(Model, frozen=True):
    """The nodes behind the limit. An empty selector takes all.

    Unmanaged, reserved and cordoned nodes count too, and are capped if they run an agent.
    """

    match_labels: dict[str, _Value] = field(default_factory=dict)
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[_CheckedExpression, ...], Meta(max_length=32)] = ()
    """Tests of labels that must all pass."""

    def compiled(self) -> Selector:
        """This selector in the form that can be matched against labels."""
        equalities = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        others = (Requirement(e.key, e.operator, e.values) for e in self.match_expressions)
        return Selector("", (*equalities, *others))


class Window(Model, frozen=True):
    """Another limit for a time: daily from start to end, or once from notBefore to notAfter.

    With both pairs it recurs between the two dates. Of windows that overlap, the lowest limit
    holds. A lower limit is applied BUDGET_LEAD early.
    """

    limit_watts: LimitWatts
    """The limit during the window."""
    name: Annotated[str, Meta(max_length=63)] = ""
    """The name by which the status refers to the window."""
    days: Annotated[tuple[Day, ...], Meta(max_length=7)] = ()
    """The days on which the window starts. Without any, it starts every day."""
    start: TimeOfDay | None = None
    """The time of day at which the window starts, like 17:00, in the budget's timeZone."""
    end: TimeOfDay | None = None
    """The time of day at which it ends. An end before the start is on the next day."""
    not_before: Time | None = None
    """The window does not apply before this time."""
    not_after: Time | None = None
    """The window does not apply after this time."""


_CheckedWindow: TypeAlias = Annotated[
    Window,
    validations(
        ("has(self.start) == has(self.end)", "give both start and end, or neither"),
        (
            "has(self.start) || has(self.notBefore) || has(self.notAfter)",
            "give start and end, or notBefore and notAfter",
        ),
        ("has(self.start) || !has(self.days)", "days needs start and end, like 00:00 and 24:00"),
        (
            "!has(self.start) || !has(self.end) || self.start != self.end && self.start != '24:00'",
            "the window is empty; for a whole day write 00:00 to 24:00",
        ),
        (
            "!has(self.notBefore) || !has(self.notAfter) || self.notBefore < self.notAfter",
            "notAfter must be later than notBefore",
        ),
    ),
]
_TimeZone: TypeAlias = Annotated[
    str,
    Meta(pattern="^[A-Z][-A-Za-z0-9_+/]*$", max_length=64),
    validations(
        (
            "self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
            "name a zone like Europe/Zurich",
        )
    ),
]


class CarbonStep(Model, frozen=True):
    """A lower limit while the grid's carbon intensity is above a level.

    The intensity comes from FACILITY_CARBON_INTENSITY_QUERY, with ENABLE_FACILITY_METRICS. A step
    ends once that is 5% below its level. While the intensity is unknown, the lowest limit holds.
    """

    above_grams_per_kwh: Annotated[float, Meta(ge=0)] = field(name="aboveGramsPerKWh")
    """The intensity above which the step applies, in grams of CO2e for a kWh."""
    limit_watts: LimitWatts
    """The limit while the step applies."""


class BudgetSpec(Model, frozen=True):
    """The nodes of a budget and their limit.

    The last three fields describe each selected node. Without them the hardware catalogue is used,
    whose figures are assumed.
    """

    node_selector: BudgetSelector
    limit_watts: LimitWatts
    """The most that the nodes may draw together, at the wall. Leave out whatever is not a node,
    such as switches.
    """
    time_zone: _TimeZone = "UTC"
    """The time zone of the windows, like Europe/Zurich. If the controller does not know the zone,
    the lowest limit holds at all times.
    """
    windows: Annotated[tuple[_CheckedWindow, ...], Meta(max_length=64)] = ()
    carbon_steps: Annotated[tuple[CarbonStep, ...], Meta(max_length=16)] = ()
    host_watts: Annotated[float, Meta(ge=0, le=10**6)] | None = None
    """The most that one node draws beside its CPUs and GPUs, for its memory, drives, cards, fans
    and power supply loss.
    """
    min_cpu_cap_watts: NodeWatts | None = None
    """The lowest cap that one CPU package really keeps to. RAPL accepts lower ones without meeting
    them.
    """
    unknown_node_watts: NodeWatts | None = None
    """The most that a whole node draws if its processors are unknown, as when it has no agent."""


class BudgetStatus(Model, frozen=True):
    """The controller's report on the budget. An absent figure is unknown.

    Conditions are written at once, but with hundreds of budgets the watts can be half a minute old.
    """

    observed_generation: int = 0
    """The generation of the spec that this status answers."""
    nodes: int | None = None
    """The number of nodes that the budget selects."""
    limit_watts: float | None = None
    """The limit that is in force."""
    limit_source: str = ""
    """What sets that limit: the spec's limitWatts, a window or a carbon step."""
    allocated_watts: float | None = None
    """The most that the nodes can draw under the ceilings that may be in force."""
    floor_watts: float | None = None
    """The most that the nodes can draw with every cap at its lowest."""
    measured_watts: float | None = None
    """The sum of the nodes' readings, which by default cover only CPUs and GPUs. It is absent
    unless every node that is on is managed and has a reading.
    """
    conditions: Conditions = ()
    """Guaranteed is true while allocatedWatts is known and within the limit. Feasible is false
    while the limit is below floorWatts.
    """


class PowerBudget(Object, frozen=True, kw_only=True):
    """The most power that a rack, row or site may draw. Budgets may nest and overlap."""

    spec: BudgetSpec
    status: BudgetStatus = field(default_factory=BudgetStatus)

    @property
    def too_tight(self) -> bool:
        """Whether the status says that the nodes can exceed the limit even at their lowest caps."""
        return any(c.type == FEASIBLE and c.status == "False" for c in self.status.conditions)
