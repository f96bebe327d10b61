"""The metrics of the energy accounts, and of the error of the nodes' power models.

A sum that can fall, such as a cost under negative prices, is a pair of counters. Their difference
survives a restart in `increase()`, which a gauge would not.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from heapq import nlargest

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.api.energy import JOULES_PER_KWH, OTHERS, AccountTerms
from joulie.api.units import HOUR, Joules
from joulie.control.energy.totals import EnergyInterval, Rates, Totals
from joulie.control.planner import Plan

MOST_NAMESPACES = 500

# Each counter's label, if it has one, and its meaning. A scrape takes `namespace` for its own.
_COUNTERS = {
    "joules": ("", "Energy of the managed nodes at the wall, measured or estimated."),
    "namespace_joules": (
        "workload_namespace",
        f"The part of it that went to pods. The {MOST_NAMESPACES} namespaces that used most in "
        f"the last hour have a series, and the rest are `{OTHERS}`.",
    ),
    "idle_joules": ("", "The part that no pod reserved or used."),
    "estimated_joules": ("", "The part that no meter read."),
    "unpriced_joules": ("", "The part that had no price."),
    "facility_joules": ("", "The whole, multiplied by the PUE."),
    "node_seconds": ("", "Time that was accounted for, summed over the nodes."),
    "gap_node_seconds": ("", "The part of that time in which a node gave no reading."),
    "cost": ("currency", "What the facility's energy cost while the price was positive."),
    "credit": ("currency", "What it earned while the price was negative. Subtract it."),
    "carbon_grams": ("kind", "CO2e of the facility's energy, by the kind of the intensity."),
    "saving_gain_joules": (
        "part",
        "Estimate of the facility's energy that `sleep`, `limits` and `placement` saved, or under "
        "`observeOnly` would have saved.",
    ),
    "saving_loss_joules": ("part", "Estimate of the energy that they added. Subtract it."),
    "saving_margin_joules": (
        "side",
        "How far `below` and `above` that estimate the saving may lie.",
    ),
}
_PERCENTILES = {"median": 50, "p90": 90, "max": 100}


class EnergyMetrics(Collector):
    """Adds up the intervals that this replica accounts for. It has no series before the first."""

    def __init__(self, registry: CollectorRegistry, plan: Callable[[], Plan]) -> None:
        self.terms = AccountTerms()
        self.is_withdrawn = False  # after a term as leader, until the next
        self.failures = Counter(
            "joulie_energy_account_failures",
            "Attempts that failed to work out, read or write the energy accounts.",
            registry=registry,
        )
        self._plan = plan
        self._lock = threading.Lock()  # scrapes run in a thread
        self._sums = {name: dict[str, float]() for name in _COUNTERS}
        self._namespaces = _NamespaceSums(self._sums["namespace_joules"])
        self._price, self._priced_until = math.nan, -math.inf
        registry.register(self)

    def count(self, interval: EnergyInterval, rates: Rates) -> None:
        """Add an interval at its rates."""
        totals = Totals("node", what_if=self.terms.what_if)
        totals.add(interval._replace(rows={}), rates)
        with self._lock:
            for name, label, amount in _amounts(interval, totals, self.terms):
                self._sums[name][label] = self._sums[name].get(label, 0.0) + max(0.0, amount)
            self._namespaces.add(interval.rows.get("namespace", {}), interval.end)
            if interval.end >= self._priced_until:
                self._price, self._priced_until = rates.price, interval.end

    def collect(self) -> Iterator[Metric]:
        """The sums so far, the latest price, and the models' error."""
        with self._lock:
            sums = {} if self.is_withdrawn else {n: own.copy() for n, own in self._sums.items()}
        for name, (label, meaning) in _COUNTERS.items():
            family = CounterMetricFamily(
                f"joulie_energy_{name}", meaning, labels=[label] if label else []
            )
            for value, amount in sums.get(name, {}).items():
                family.add_metric([value] if label else [], amount)
            yield family
        price = GaugeMetricFamily(
            "joulie_energy_price",
            "The price of a kWh in the latest interval; absent while unknown.",
            labels=["currency"],
        )
        if sums and not math.isnan(latest := self._price):
            price.add_metric([self.terms.currency], latest)
        yield price
        yield from _model_series(self._plan())


class _NamespaceSums:
    """Keeps in `sums` the joules of a bounded number of namespaces, and of all others together.

    A free place is taken at once. Once an hour the places go to those that used most in it.
    """

    def __init__(self, sums: dict[str, Joules]) -> None:
        self._sums = sums
        self._recent: defaultdict[str, Joules] = defaultdict(float)
        self._review_at: float | None = None

    def add(self, joules: Mapping[str, Joules], now: float) -> None:
        """Add the energy of an interval that ends now."""
        sums, recent = self._sums, self._recent
        sums.setdefault(OTHERS, 0.0)
        for name, own in joules.items():
            recent[name] += own
        if self._review_at is None:
            self._review_at = now + HOUR
        if now >= self._review_at:
            largest = nlargest(MOST_NAMESPACES, recent, key=recent.__getitem__)
            for name in sums.keys() - {OTHERS, *largest}:
                del sums[name]
            sums |= {name: 0.0 for name in largest if name not in sums}
            recent.clear()
            self._review_at = now + HOUR
        free = MOST_NAMESPACES + 1 - len(sums)
        sums |= dict.fromkeys(nlargest(free, joules.keys() - sums, key=joules.__getitem__), 0.0)
        for name, own in joules.items():
            sums[name if name in sums else OTHERS] += max(0.0, own)


def _amounts(
    interval: EnergyInterval, totals: Totals, terms: AccountTerms
) -> Iterator[tuple[str, str, float]]:
    """The counter, the label and the amount of each figure. A negative amount counts as none."""
    yield "joules", "", interval.total_j
    yield "idle_joules", "", interval.idle_j
    yield "estimated_joules", "", interval.estimated_j
    yield "unpriced_joules", "", totals.coverage.unpriced_kwh * JOULES_PER_KWH
    yield "facility_joules", "", totals.facility_kwh * JOULES_PER_KWH
    yield "node_seconds", "", interval.node_s
    yield "gap_node_seconds", "", interval.gap_node_s
    if terms.currency:
        yield "cost", terms.currency, totals.total.cost
        yield "credit", terms.currency, -totals.total.cost
    if terms.carbon_kind:
        yield "carbon_grams", terms.carbon_kind, totals.total.carbon_kg * 1000
    saved = totals.saved
    parts = {"sleep": saved.sleep_kwh, "limits": saved.limits_kwh, "placement": saved.placement_kwh}
    for part, kwh in parts.items():
        yield "saving_gain_joules", part, kwh * JOULES_PER_KWH
        yield "saving_loss_joules", part, -kwh * JOULES_PER_KWH
    yield "saving_margin_joules", "below", (saved.kwh - saved.low_kwh) * JOULES_PER_KWH
    yield "saving_margin_joules", "above", (saved.high_kwh - saved.kwh) * JOULES_PER_KWH


def _model_series(plan: Plan) -> Iterator[Metric]:
    models = (planned.power_model for planned in plan.nodes.values())
    errors = [model.error_pct / 100 for model in models if model]
    error = GaugeMetricFamily(
        "joulie_twin_power_model_error_ratio",
        "The `median`, `p90` and `max` of the twins' `powerModel.errorPct`, as a fraction.",
        labels=["statistic"],
    )
    for statistic, percentile in _PERCENTILES.items() if errors else ():
        error.add_metric([statistic], float(np.percentile(errors, percentile)))
    yield error
    nodes = GaugeMetricFamily(
        "joulie_twin_power_model_nodes",
        "Planned nodes that have a `powerModel`, which takes an hour of readings.",
        labels=[],
    )
    if plan.nodes:
        nodes.add_metric([], len(errors))
    yield nodes
