"""Lists the EnergyAccounts of one period and grouping, and no others."""

from collections.abc import AsyncIterator
from datetime import date
from typing import get_args

from joulie.api.energy import (
    DAY_LABEL,
    GROUPING_LABEL,
    OTHERS,
    EnergyAccount,
    Grouping,
    accounts_selector,
)
from joulie.api.errors import InputError, JoulieError, suggestion
from joulie.api.text import quoted
from joulie.kube.client import EVERYTHING, KubeClient, Scope, decode
from joulie.kube.errors import KubeError, Malformed, NotFound
from joulie.kube.resources import ENERGY_ACCOUNTS
from joulie.plugin.energy.query import EnergyQuery
from joulie.plugin.energy.report import DatedAccount, EnergyReport, latest_day, parse_day
from joulie.plugin.energy.wording import days_text, reach_text
from joulie.plugin.source import explain

_DAYS_IN_A_PAGE = 10  # each may have a megabyte
_NO_CRD = (
    "this cluster has no EnergyAccount CRD; check the context, or upgrade Joulie with its CRDs: "
    "helm show crds charts/joulie | kubectl apply --server-side --force-conflicts --filename -"
)
_NO_ACCOUNTS = (
    "there are no energy accounts yet; the controller writes the first within minutes, if it "
    "manages a node and ENERGY_ACCOUNTS is not false. Check `kubectl joulie status` and its log"
)


async def read_report(client: KubeClient, query: EnergyQuery) -> EnergyReport:
    """Answer a query, or raise an error that says why there is no answer."""
    try:
        report = await _read(client, query)
    except KubeError as exc:
        cause = _NO_CRD if isinstance(exc, NotFound) else explain(ENERGY_ACCOUNTS, exc)
        raise JoulieError(cause) from exc
    period = days_text(report.first, report.last)
    if report.is_empty:
        raise JoulieError(f"no account by {query.by} for {period}. {reach_text(report.reach)}")
    if query.by == "team" and not any(report.team_labels):
        raise JoulieError(
            f"the accounts for {period} have no teams; set the controller's ENERGY_TEAM_LABEL to "
            "the label that names a pod's or a namespace's team, which counts from then on"
        )
    if query.namespace and not report.rows:
        remedy = suggestion(query.namespace, report.namespaces)
        if not remedy.startswith("did you mean"):
            remedy = "leave out -n to see all rows"
            remedy += f"; it may be in {OTHERS}" * (OTHERS in report.namespaces)
        raise JoulieError(f"no row of namespace {quoted(query.namespace)} for {period}; {remedy}")
    return report


async def _read(client: KubeClient, query: EnergyQuery) -> EnergyReport:
    days, by = await _stored_days(client), query.grouping
    reach = {grouping: (own[0], own[-1]) for grouping, own in days.items()}
    if by not in reach:
        raise JoulieError(f"no account by {by}. {reach_text(reach)}" if reach else _NO_ACCOUNTS)
    report = EnergyReport(query, client.now(), await _newest(client, by, days[by]), reach)
    if report.first > report.today:
        flag = "--month" if query.one_month else "--since"
        raise InputError(f"{flag}: that is yet to come; today is {report.today} in {report.zone}")
    wanted = [day for day in days[by] if report.first <= day <= report.last]
    async for account in _accounts(client, by, wanted):
        if account:
            report.add(account)
        else:
            report.malformed += 1
    return report


async def _stored_days(client: KubeClient) -> dict[Grouping, list[date]]:
    """The days that each grouping has, in order. Only the accounts' labels are read."""
    labels = [each.labels for each in await client.cached_metadata(ENERGY_ACCOUNTS, EVERYTHING)]
    found = {(own.get(GROUPING_LABEL), parse_day(own.get(DAY_LABEL, ""))) for own in labels}
    latest = latest_day(client.now())
    days = {
        by: sorted(day for grouping, day in found if grouping == by and day and day <= latest)
        for by in get_args(Grouping)
    }
    return {by: own for by, own in days.items() if own}


async def _newest(client: KubeClient, by: Grouping, days: list[date]) -> DatedAccount:
    """The account that was written last, whose time zone says what day it is."""
    for day in reversed(days):
        if found := [a async for a in _accounts(client, by, [day]) if a]:
            return max(found, key=lambda account: account.through)
    raise JoulieError(f"every account by {by} is malformed; is the plugin older than Joulie?")


async def _accounts(
    client: KubeClient, by: Grouping, days: list[date]
) -> AsyncIterator[DatedAccount | None]:
    """Yield each account of a run of days, or `None` for one that is malformed.

    A few days at a time come from the server's cache. For a list with `limit` it may go to etcd
    and decode every stored account, however few the selector leaves.
    """
    for start in range(0, len(days), _DAYS_IN_A_PAGE):
        own = days[start : start + _DAYS_IN_A_PAGE]
        scope = Scope(labels=accounts_selector(by, own[0], own[-1]))
        page = await client.cached_list(ENERGY_ACCOUNTS, scope)
        for item in page.items or ():
            try:
                account = DatedAccount.of(decode(item, EnergyAccount).spec)
            except Malformed:
                account = None
            yield account
