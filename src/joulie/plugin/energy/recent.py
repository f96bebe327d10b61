"""The last days' energy, for `status`. Without accounts there is nothing, whatever the cause."""

from datetime import timedelta

from msgspec.structs import replace

from joulie.api.energy import DAY_LABEL, GROUPING_LABEL
from joulie.kube.client import Scope
from joulie.kube.resources import ENERGY_ACCOUNTS
from joulie.plugin.energy.query import EnergyQuery
from joulie.plugin.energy.report import DatedAccount, EnergyReport, latest_day
from joulie.plugin.energy.wording import local_time, money, number, share
from joulie.plugin.layout import Line, span
from joulie.plugin.snapshot import ClusterSnapshot

_QUERY = EnergyQuery()


def recent_scope(now: float) -> Scope:
    """The accounts that `status` may need, in any time zone. A watch gets the days to come too."""
    before_first, _ = _QUERY.period(latest_day(now) - timedelta(3))
    return Scope(labels=f"{GROUPING_LABEL}={_QUERY.grouping},{DAY_LABEL}>{before_first:%Y%m%d}")


def recent_report(snapshot: ClusterSnapshot) -> EnergyReport | None:
    """The totals that `kubectl joulie energy` has by default, without the rows."""
    specs = (replace(each.spec, rows=()) for each in snapshot.objects.of(ENERGY_ACCOUNTS))
    latest = latest_day(snapshot.now)
    accounts = [each for each in map(DatedAccount.of, specs) if each and each.day <= latest]
    if not accounts:
        return None
    report = EnergyReport(_QUERY, snapshot.now, max(accounts, key=lambda a: a.through), {})
    for account in accounts:
        report.add(account)
    return None if report.is_empty else report


def recent_parts(snapshot: ClusterSnapshot) -> list[Line]:
    """The parts of the line in `status`."""
    if (report := recent_report(snapshot)) is None:
        return []
    total, coverage = report.sums.total, report.sums.coverage
    since = local_time(report, report.since).removesuffix(" 00:00")
    parts = [span(f"{number(total.kwh)} kWh", "bold") + span(f" since {since}")]
    if coverage.estimated_kwh:
        parts.append(span(f"{share(coverage.estimated_kwh, total.kwh)} estimated"))
    begun = report.local_day(report.since)
    is_short = any(day.is_short for day in report.days if day.day > begun)
    if coverage.gap_node_hours or report.is_behind or is_short:
        parts.append(span("with gaps", "yellow"))
    if total.cost:
        parts.append(span(money(total.cost) + " for a part" * bool(coverage.unpriced_kwh)))
    for saving in report.sums.savings:
        kwh, verb = saving.amount.kwh, "would have saved" if saving.what_if else "saved"
        percent = share(kwh, saving.parts.baseline_kwh)
        parts.append(span(f"{verb} an estimated {number(kwh)} kWh ({percent})"))
    return parts
