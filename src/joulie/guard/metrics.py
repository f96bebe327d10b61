"""The guard's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    """The guard's readings, and counts of its taints and errors."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.reading = Gauge(
            "joulie_guard_reading",
            "Load per CPU, or pressure in percent, for each reading that has a threshold. "
            "NaN while it is unknown.",
            ["reading"],
            registry=registry,
        )
        self.threshold = Gauge(
            "joulie_guard_threshold",
            "The value above which the reading taints the node.",
            ["reading"],
            registry=registry,
        )
        self.tainted = Gauge(
            "joulie_guard_tainted",
            "1 while the node has the guard's taint, or in a dry run would have it.",
            ["dry_run"],
            registry=registry,
        )
        self.held_back = Gauge(
            "joulie_guard_held_back",
            "1 while `maxTaintedNodes` keeps the taint off an overloaded node.",
            registry=registry,
        )
        self.taints = Counter(
            "joulie_guard_taints_total",
            "Taints added, by the reading that was furthest above its threshold.",
            ["reading", "threshold", "dry_run"],
            registry=registry,
        )
        self.removals = Counter(
            "joulie_guard_removals_total",
            "Taints removed, by the reading that had caused them. `cause` is `cooldown`, "
            "`shutdown`, `release`, `ceiling`, `reconfigured`, `node_filter`, `external` or "
            "`silent_guard`.",
            ["reading", "threshold", "cause", "dry_run"],
            registry=registry,
        )
        self.api_errors = Counter(
            "joulie_guard_api_errors_total",
            "Passes that the API server failed or refused. Each is retried at the next poll.",
            registry=registry,
        )
