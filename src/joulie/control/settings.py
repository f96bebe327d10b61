"""The variables that change a decision. The services and replay load the same classes."""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from joulie.api import labels
from joulie.api.hosts import Host
from joulie.api.pods import parse_slowdown
from joulie.api.selectors import Selector, parse_selector
from joulie.api.units import HOUR, Percent, Seconds, Watts
from joulie.config.hours import DailyWindow, MinAwake, parse_min_awake, parse_windows
from joulie.config.settings import (
    boolean,
    comma_list,
    duration,
    fraction,
    group,
    integer,
    interval,
    label_key,
    number,
    optional,
    percentage,
    setting,
)
from joulie.control.caps import CapSettings
from joulie.control.deferral.settings import DeferralSettings
from joulie.control.presets import GovernorSettings


@dataclass(frozen=True)
class NodeSettings:
    """How nodes and pods are read."""

    profile_label: str = setting(
        "POWER_PROFILE_LABEL",
        labels.POWER_PROFILE,
        label_key,
        "The label that shows a node's profile. The controller and the extender need the same one.",
        fatal=True,
    )
    gpu_product_labels: tuple[str, ...] = setting(
        "GPU_PRODUCT_LABEL_KEYS",
        ",".join(labels.GPU_PRODUCT_KEYS),
        comma_list,
        "Labels that name a node's GPU; the first with a value counts.",
    )
    enforce_selector: Selector = setting(
        "ENFORCE_NODE_SELECTOR",
        "",
        parse_selector,
        "For a pilot: the label selector of the planned nodes that get caps and governor presets. "
        "The others are measured and stay at full power, unless a PowerBudget selects them. While "
        "it is set, standby, sleep, evictions and the suspension of Jobs are off. Unset: no pilot.",
        fatal=True,
    )
    catalog_path: Path | None = setting(
        "HARDWARE_CATALOG_PATH",
        "",
        optional(Path),
        "A hardware catalogue that extends or replaces the built-in one.",
    )
    performance_namespaces: tuple[str, ...] = setting(
        "PERFORMANCE_NAMESPACES",
        "",
        comma_list,
        "The namespaces, like `prod,team-*`, whose pods may be performance pods or state a "
        "slowdown limit. Unset: all.",
    )
    own_namespace: str = setting(
        "POD_NAMESPACE",
        "joulie-system",
        str,
        "Joulie's namespace, which holds the controller's Lease and the BMC Secrets. Its pods pass "
        "a budget that is too tight.",
    )

    def trusts_with_performance(self, namespace: str) -> bool:
        """Whether the namespace is one of `performance_namespaces`, or none are named."""
        patterns = self.performance_namespaces
        return not patterns or any(fnmatchcase(namespace, pattern) for pattern in patterns)


@dataclass(frozen=True)
class PartitionSettings:
    """The size of the performance pool under the policies with fixed caps."""

    static_share: float = setting(
        "STATIC_HP_FRAC",
        "0.5",
        fraction,
        "Share of performance nodes under `static_partition`. Half a node is rounded up.",
    )
    queue_base_share: float = setting(
        "QUEUE_HP_BASE_FRAC",
        "0.6",
        fraction,
        "Least share of performance nodes under `queue_aware_v1`.",
    )
    queue_min_nodes: int = setting(
        "QUEUE_HP_MIN", "1", integer(), "Fewest performance nodes under `queue_aware_v1`."
    )
    queue_max_nodes: int = setting(
        "QUEUE_HP_MAX",
        "1000000",
        integer(),
        "Most performance nodes under `queue_aware_v1`; 0 or less means no limit.",
    )
    queue_pods_per_node: int = setting(
        "QUEUE_PERF_PER_HP_NODE",
        "10",
        integer(),
        "Under `queue_aware_v1`, the pool has one node for every so many unfinished performance "
        "pods.",
    )


def _percent(text: str) -> Percent:
    """The chart has always taken these with a percent sign too."""
    return percentage(text.removesuffix("%"))


@dataclass(frozen=True)
class SleepSettings:
    """The timers and rates of sleep."""

    enabled: bool = setting(
        "ADAPTIVE_SLEEP", "false", boolean, "Power off empty nodes that have opted in."
    )
    after: Seconds = setting(
        "SLEEP_AFTER",
        "10m",
        duration,
        "How long a node is not needed before it goes on standby or, if it is empty, sleeps.",
    )
    recheck: Seconds = setting(
        "SLEEP_RECHECK",
        "30s",
        interval,
        "The time between tainting a node and the last look for pods before its shutdown, or "
        "before its first eviction.",
    )
    spare: float = setting(
        "SLEEP_SPARE",
        "1",
        number(0, 100),
        "Scales the room that is kept awake for pods yet to come; 0 keeps none. At 1, a group of "
        "n similar pods, of which r were created in the last five minutes, gets room for (√n + "
        "r) ÷ 2 more.",
    )
    hold_per_pod: Seconds = setting(
        "SLEEP_HOLD_PER_POD",
        "2h",
        duration,
        "How long room is kept for another batch, for each pod of the last one, up to 26 hours. "
        "For a gang it is twelve times as long, up to three days. Small batches share their "
        "room, and one of nine or more pods gets its own and 30 % more.",
    )
    min_awake: tuple[MinAwake, ...] = setting(
        "SLEEP_MIN_AWAKE",
        "[]",
        parse_min_awake,
        'The fewest nodes to keep awake, like `[{"selector": "pool=gpu", "nodes": 2}]`. An entry '
        "without a selector covers all managed nodes. `start` and `end` make it a daily window, "
        "which may pass midnight and takes effect `SLEEP_TIMEOUT` early. `days` lists the days on "
        "which it starts, and `timeZone` defaults to UTC. There may be up to 64 entries.",
        fatal=True,
    )
    timeout: Seconds = setting(
        "SLEEP_TIMEOUT", "15m", interval, "Time to shut down or to boot before it has failed."
    )
    max_duration: Seconds = setting(
        "SLEEP_MAX_DURATION",
        "336h",
        duration,
        "The longest sleep, after which a node is woken so that its kubelet can renew its "
        "certificates. Keep it below a tenth of their lifetime; 0 sets no limit. Nodes wake at "
        "different times in its last quarter, and may sleep again after `SLEEP_TIMEOUT` and 15 "
        "minutes more.",
    )
    cycles_per_day: int = setting(
        "SLEEP_MAX_CYCLES_PER_DAY", "6", integer(1), "Most power-offs of one node in 24 hours."
    )
    sleep_pct_per_minute: Percent = setting(
        "SLEEP_MAX_PCT_PER_MINUTE", "5", _percent, "Most nodes that start to sleep in a minute."
    )
    wake_pct_per_minute: Percent = setting(
        "WAKE_MAX_PCT_PER_MINUTE", "20", _percent, "Most nodes that are powered on in a minute."
    )


class CountOrPercent(NamedTuple):
    """A number of things, or a percentage of them that is rounded up, as in a disruption budget."""

    amount: float
    is_percent: bool

    def of(self, total: int) -> int:
        """The number among so many."""
        return math.ceil(self.amount * total / 100 if self.is_percent else self.amount)


def _count_or_percent(text: str) -> CountOrPercent:
    if text.endswith("%"):
        return CountOrPercent(number(0, 1000)(text[:-1].strip()), True)
    return CountOrPercent(integer(0)(text), False)


@dataclass(frozen=True)
class ConsolidationSettings:
    """The switch and the limits of consolidation.

    A bad limit stops the controller, since its default might allow more evictions.
    """

    enabled: bool = setting(
        "ADAPTIVE_CONSOLIDATE",
        "false",
        boolean,
        "Empty nodes that have opted in by evicting their pods, where that saves energy.",
    )
    dry_run: bool = setting(
        "CONSOLIDATE_DRY_RUN",
        "false",
        boolean,
        "Only show what consolidation would move and gain, whether or not it is on.",
        fatal=True,
    )
    min_gain: Watts = setting(
        "CONSOLIDATE_MIN_GAIN",
        "50",
        number(low=0),
        "The fewest watts that emptying a node must be expected to save.",
        fatal=True,
    )
    min_gain_per_pod: Watts = setting(
        "CONSOLIDATE_MIN_GAIN_PER_POD",
        "3",
        number(low=0),
        "The fewest watts that emptying a node must be expected to save for each pod moved.",
        fatal=True,
    )
    max_nodes: CountOrPercent = setting(
        "CONSOLIDATE_MAX_NODES",
        "5%",
        _count_or_percent,
        "Most nodes that are being emptied at once: a number, or a share of the managed nodes, "
        "which is rounded up. 0 pauses consolidation.",
        fatal=True,
    )
    moves_per_day: CountOrPercent = setting(
        "CONSOLIDATE_MAX_MOVES_PER_DAY",
        "100%",
        _count_or_percent,
        "Most evictions of one workload in 24 hours: a number, or a share of its replicas.",
        fatal=True,
    )
    hours: tuple[DailyWindow, ...] = setting(
        "CONSOLIDATE_HOURS",
        "[]",
        parse_windows,
        'When pods may be evicted, like `[{"start": "22:00", "end": "06:00"}]`. An entry may also '
        "have `days` and `timeZone`. Without entries, at any time.",
        fatal=True,
    )
    timeout: Seconds = setting(
        "CONSOLIDATE_TIMEOUT",
        "15m",
        interval,
        "Time for an evicted pod's replacement to become Ready, after which the node is given up.",
    )

    @property
    def plans(self) -> bool:
        """Whether moves are looked for, if only to be shown."""
        return self.enabled or self.dry_run


@dataclass(frozen=True)
class AdaptiveSettings:
    """The slowdown limit of the adaptive policy, and a switch for each of its levers."""

    pool: bool = setting(
        "ADAPTIVE_POOL",
        "true",
        boolean,
        "Size the performance pool by demand. Off, it is `STATIC_HP_FRAC` of the nodes.",
    )
    pool_hold: Seconds = setting(
        "ADAPTIVE_POOL_HOLD", "5m", duration, "How long a node stays in the pool once not needed."
    )
    caps: bool = setting(
        "ADAPTIVE_CAPS",
        "true",
        boolean,
        "Limit the eco nodes, as far as the allowed slowdown permits. Off, the policy limits no "
        "node.",
    )
    per_gpu: bool = setting(
        "ADAPTIVE_PER_GPU",
        "true",
        boolean,
        "Limit each GPU by the pods that hold it, where the agent knows them. Off, all of a "
        "node's GPUs get the limit of its strictest pod.",
    )
    max_slowdown: float = setting(
        "ADAPTIVE_MAX_SLOWDOWN",
        "10%",
        parse_slowdown,
        "The slowdown that standard work may suffer, like `10%` or `0.1`.",
    )
    gpu_usage: bool = setting(
        "ADAPTIVE_GPU_USAGE",
        "true",
        boolean,
        "Read from dcgm-exporter's series in Prometheus how busy each GPU service is. Without "
        "that, a service that has no signal is not limited.",
    )
    signals: bool = setting(
        "ADAPTIVE_SIGNALS",
        "true",
        boolean,
        "Measure the workloads whose WorkloadPolicy names a signal, and limit them by the result.",
    )
    signal_window: Seconds = setting(
        "ADAPTIVE_SIGNAL_WINDOW",
        "4m",
        interval,
        "The length of a probe at full speed, and the age at which a signal is stale. The other "
        "times of measuring scale with it. Make it at least four times the longer of the scrape "
        "interval and `RECONCILE_INTERVAL`.",
    )
    placement: bool = setting(
        "ADAPTIVE_PLACEMENT",
        "true",
        boolean,
        "Score nodes by marginal energy. Off, the extender only filters.",
    )
    spread_nodes: int = setting(
        "ADAPTIVE_SPREAD_NODES",
        "3",
        integer(0, 100),
        "The fewest nodes to keep awake and open for the replicas of a workload, and at least "
        "one in each zone. 0 keeps none.",
    )
    standby: bool = setting(
        "ADAPTIVE_STANDBY",
        "false",
        boolean,
        "Steer any scheduler by tainting the nodes that should empty out.",
    )
    standby_per_minute: int = setting(
        "ADAPTIVE_STANDBY_PER_MINUTE",
        "120",
        integer(1),
        "Most nodes that gain soft taints in a minute.",
    )
    sleep: SleepSettings = group(SleepSettings)
    consolidation: ConsolidationSettings = group(ConsolidationSettings)

    @property
    def confines_to_pool(self) -> bool:
        """Whether performance pods can have no node outside a fixed pool."""
        return not (self.pool or self.standby)

    def in_pilot(self) -> "AdaptiveSettings":
        """These settings without the levers that would touch nodes outside a pilot."""
        moves = replace(self.consolidation, enabled=False, dry_run=self.consolidation.plans)
        sleep = replace(self.sleep, enabled=False)
        return replace(self, standby=False, sleep=sleep, consolidation=moves)


def _budget_lead(text: str) -> Seconds:
    if (seconds := duration(text)) > HOUR:
        raise ValueError("a budget is lowered at most 1h ahead")
    return seconds


@dataclass(frozen=True)
class PlanSettings:
    """Everything that the planners decide by."""

    interval: Seconds = setting(
        "RECONCILE_INTERVAL",
        "1m",
        interval,
        "Time between measurements of node power (a minute at most), and the length of a "
        "`rule_swap_v1` phase. Changes in the cluster are acted on at once.",
    )
    node_selector: Selector = setting(
        "NODE_SELECTOR",
        "node-role.kubernetes.io/worker",
        parse_selector,
        "Label selector of the nodes to plan.",
        fatal=True,
    )
    reserved_label: str = setting(
        "RESERVED_LABEL_KEY",
        labels.RESERVED,
        label_key,
        "A node with this label set to `true` is not planned.",
        fatal=True,
    )
    nodes: NodeSettings = group(NodeSettings)
    partition: PartitionSettings = group(PartitionSettings)
    adaptive: AdaptiveSettings = group(AdaptiveSettings)
    caps: CapSettings = group(CapSettings)
    governors: GovernorSettings = group(GovernorSettings)
    rack_capacity_watts: Watts = setting(
        "RACK_CAPACITY_WATTS",
        "50000",
        number(above=0),
        "The power of a rack at which its nodes' PSU stress is 100. A rack without a meter "
        "counts as the sum of its nodes' caps. A node without a rack label goes by the "
        "facility's IT power, or else by the caps of the whole cluster.",
    )
    budget_lead: Seconds = setting(
        "BUDGET_LEAD", "1m", _budget_lead, "How long before a window its lower limit is applied."
    )
    suspends_jobs: bool = setting(
        "DEMAND_RESPONSE_SUSPEND_JOBS",
        "false",
        boolean,
        "Let a DemandResponse suspend the Jobs that have `joulie.io/suspendable: true`.",
    )
    deferral: DeferralSettings = group(DeferralSettings)

    def __post_init__(self) -> None:
        if self.nodes.enforce_selector.text:
            object.__setattr__(self, "adaptive", self.adaptive.in_pilot())
            object.__setattr__(self, "suspends_jobs", False)

    def exclusion(self, node: Host) -> str:
        """Why the controller does not manage this node; empty if it does."""
        metadata = node.metadata
        if not metadata.name or metadata.deletion_timestamp:
            return "the node is deleted"
        if not self.node_selector.matches(metadata.labels):
            return "the node does not match NODE_SELECTOR"
        if metadata.labels.get(self.reserved_label, "").lower() == "true":
            return "the node is reserved"
        return "the node is cordoned or malformed" if node.spec.unschedulable else ""


@dataclass(frozen=True)
class ScoreSettings:
    """Everything that the scorers decide by."""

    staleness_threshold: Seconds = setting(
        "TWIN_STALENESS_THRESHOLD",
        "5m",
        interval,
        "A node whose twin was last updated longer ago scores neutral.",
    )
    burst_window: Seconds = setting(
        "BURST_WINDOW",
        "5m",
        duration,
        "How long measured power takes to show a new pod in full; until then its expected watts "
        "count against the node. Match the controller's `PROMETHEUS_RATE_WINDOW`. `0` is off.",
    )
    cpu_coefficient: float = setting(
        "MARGINAL_CPU_UTIL_COEFF",
        "0.7",
        number(low=0),
        "Share of their rated power that a pod's cores are expected to draw.",
    )
    gpu_standard_coefficient: float = setting(
        "MARGINAL_GPU_UTIL_COEFF_STANDARD",
        "0.65",
        number(low=0),
        "Share of their rated power that a standard pod's GPUs are expected to draw.",
    )
    gpu_performance_coefficient: float = setting(
        "MARGINAL_GPU_UTIL_COEFF_PERFORMANCE",
        "0.85",
        number(low=0),
        "Share of their rated power that a performance pod's GPUs are expected to draw.",
    )
    nodes: NodeSettings = group(NodeSettings)
    adaptive: AdaptiveSettings = group(AdaptiveSettings)

    def __post_init__(self) -> None:
        if self.nodes.enforce_selector.text:
            object.__setattr__(self, "adaptive", self.adaptive.in_pilot())
