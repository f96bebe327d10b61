"""The stored accounts, on the real API server and with times that the tests choose."""

import asyncio
import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from joulie.api.energy import JOULES_PER_KWH, OTHERS, AccountTerms
from joulie.api.times import format_time
from joulie.control.energy.totals import EnergyInterval, Rates
from joulie.controller.energy.store import AccountStore
from joulie.kube.errors import Unavailable
from tests.controller.energy.accounts import DAY, HOUR, NOON, stored
from tests.support.cluster import ACCOUNTS

TERMS = AccountTerms(currency="EUR")
RATES = Rates(price=0.25, carbon_g=400.0)


def used(start, end, by="namespace", kw=None, idle_kw=1.0, teams=None):
    """An interval in which each name draws so many kW. By default 4 kW are drawn in all."""
    kw, joules = kw or {"a": 2.0, "b": 1.0}, (end - start) / HOUR * JOULES_PER_KWH
    return EnergyInterval(
        start,
        end,
        total_j=(sum(kw.values()) + idle_kw) * joules,
        idle_j=idle_kw * joules,
        rows={by: {name: own * joules for name, own in kw.items()}},
        teams={name: own * joules for name, own in (teams or {}).items()},
        node_s=end - start,
    )


def totals(cluster):
    return [spec["total"]["kWh"] for spec in stored(cluster).values()]


async def keep(store, *intervals):
    for interval in intervals:
        store.add(interval, RATES)
    await store.write()


@pytest.fixture
def store(kube):
    return AccountStore(kube, "namespace", TERMS)


async def test_a_day_is_one_labelled_account_that_a_successor_continues(cluster, kube, store):
    assert await store.resume(NOON) is None
    await keep(store, used(NOON, NOON + HOUR))
    stored(cluster)
    successor = AccountStore(kube, "namespace", TERMS)
    assert await successor.resume(NOON + 2 * HOUR) == NOON + HOUR
    await keep(successor, used(NOON, NOON + 2 * HOUR))

    [account] = cluster.get(ACCOUNTS)["items"]
    # The digest is part of the stored format: with another, an upgrade would split the day.
    assert account["metadata"]["name"] == "2026-06-10-namespace-f2fd0a82"
    assert account["metadata"]["labels"] == {
        "joulie.io/day": "20260610",
        "joulie.io/by": "namespace",
    }
    spec = account["spec"]
    assert (spec["since"], spec["through"]) == ("2026-06-10T12:00:00Z", "2026-06-10T14:00:00Z")
    assert spec["total"] == {"kWh": 8, "cost": 2, "carbonKg": 3.2}
    assert [(row["name"], row["kWh"]) for row in spec["rows"]] == [("a", 4), ("b", 2)]


async def test_two_leaders_that_write_at_once_count_each_second_once(cluster, kube):
    leaders = [AccountStore(kube, "namespace", TERMS) for _ in range(2)]
    for hour in range(4):
        start = NOON + hour * HOUR
        # One is always a little ahead, and not always the same one.
        ends = start + HOUR + 900 * (hour % 2), start + HOUR + 900 * (1 - hour % 2)
        await asyncio.gather(
            *(keep(one, used(start, end)) for one, end in zip(leaders, ends, strict=True))
        )
        assert totals(cluster) == [4 * (hour + 1.25)]


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_write_without_an_answer_is_neither_lost_nor_doubled(
    cluster, kube, store, monkeypatch, arrives
):
    await keep(store, used(NOON, NOON + HOUR))
    stored(cluster)
    patch = kube.patch

    async def unanswered(*args):
        if arrives:
            await patch(*args)
        raise Unavailable("timed out")

    with monkeypatch.context() as during, pytest.raises(Unavailable):  # noqa: PT012
        during.setattr(kube, "patch", unanswered)
        await keep(store, used(NOON + HOUR, NOON + 2 * HOUR, kw={"a": 10.0}))
    await keep(store, used(NOON + 2 * HOUR, NOON + 3 * HOUR, kw={"c": 7.0}))
    [spec] = stored(cluster).values()
    assert {row["name"]: row["kWh"] for row in spec["rows"]} == {"a": 12, "b": 1, "c": 7}


async def test_a_clock_that_is_set_back_over_midnight_adds_nothing_twice(cluster, kube, store):
    await keep(store, used(NOON, NOON + 13 * HOUR))
    assert totals(cluster) == [48, 4]
    await keep(AccountStore(kube, "namespace", TERMS), used(NOON + 10 * HOUR, NOON + 14 * HOUR))
    assert totals(cluster) == [48, 8]


async def test_an_account_from_a_clock_far_ahead_holds_nothing_up(cluster, kube, store):
    await keep(store, used(NOON + 900 * DAY, NOON + 900 * DAY + HOUR))
    stored(cluster)
    assert await store.resume(NOON) is None
    await keep(store, used(NOON, NOON + 2 * HOUR))
    assert totals(cluster) == [8, 4]


@pytest.mark.parametrize(("absent_days", "resumes"), [(3, True), (8, False)])
async def test_an_account_is_continued_for_a_week(cluster, store, absent_days, resumes):
    await keep(store, used(NOON - HOUR, NOON))
    stored(cluster)
    assert await store.resume(NOON + absent_days * DAY) == (NOON if resumes else None)


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # it has no midnight
        ("Pacific/Kiritimati", "2026-06-10", 24),
    ],
)
async def test_an_interval_is_split_at_local_midnights(cluster, kube, zone, day, hours):
    midnight = int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp())
    store = AccountStore(kube, "namespace", AccountTerms(time_zone=zone))
    await keep(store, used(midnight - HOUR, midnight + (hours + 2) * HOUR))
    before, whole, after = stored(cluster).values()
    assert totals(cluster) == [4, 4 * hours, 8]
    assert (whole["day"], whole["coverage"]["nodeHours"]) == (day, hours)
    assert before["through"] == whole["since"] == format_time(midnight)
    assert whole["through"] == after["since"]


async def test_other_terms_begin_another_account_where_the_last_one_ends(cluster, kube, store):
    await keep(store, used(NOON, NOON + HOUR))
    stored(cluster)
    other = AccountStore(kube, "namespace", AccountTerms("Pacific/Auckland", "NZD"))
    assert await other.resume(NOON + HOUR) == NOON + HOUR
    await keep(store, used(NOON + HOUR, NOON + 2 * HOUR))  # as the old pod stops
    stored(cluster)
    await keep(other, used(NOON + HOUR, NOON + 5 * HOUR))
    assert [
        (spec["day"], spec["terms"]["currency"], spec["total"]["kWh"])
        for spec in stored(cluster).values()
    ] == [("2026-06-10", "EUR", 8), ("2026-06-11", "NZD", 12)]


async def test_rounding_does_not_build_up_and_the_rows_add_up(cluster, store):
    kw = {f"n{index}": 0.0012 for index in range(30)}  # a third of the last digit in a second
    for second in range(12):
        await keep(store, used(NOON + second, NOON + second + 1, kw=kw, teams={"t": 0.036}))
    [spec] = stored(cluster).values()
    assert {row["kWh"] for row in spec["rows"]} == {0.000004}
    for figure in ("kWh", "cost", "carbonKg"):
        for rows in (spec["rows"], spec["teams"]):
            parts = sum(each.get(figure, 0) for each in (spec["idle"], *rows))
            assert parts == pytest.approx(spec["total"][figure], abs=1e-12)


def longest_workloads(count, namespaces):
    return [f"{index % namespaces:063}/{'K' * 63}/{index:0253}" for index in range(count)]


@pytest.mark.parametrize("namespaces", [10, 3000])
async def test_the_smallest_of_too_many_workloads_are_added_up(cluster, kube, namespaces):
    names = longest_workloads(6000, namespaces)
    kw = {name: 1000.0 + index / 7 for index, name in enumerate(names)}
    kw |= {f"odd/Job/{'<' * 300_000}": 9e6, 'odd/Job/"\n': 9e6}
    store = AccountStore(kube, "workload", TERMS)
    await keep(store, used(NOON, NOON + HOUR, "workload", kw))
    [spec] = stored(cluster).values()
    rows = {row["name"]: row["kWh"] for row in spec["rows"]}
    assert len(json.dumps(spec)) < 750_000
    assert rows[names[-1]] == pytest.approx(kw[names[-1]])
    assert names[0] not in rows
    assert rows[f"odd/{OTHERS}"] == pytest.approx(18e6)
    assert sum(rows.values()) == pytest.approx(sum(kw.values()), abs=1e-5)
    assert (OTHERS in rows) == (namespaces == 3000)
    if namespaces == 10:
        first = f"{0:063}/"
        kept, true = (sum(v for k, v in d.items() if k.startswith(first)) for d in (rows, kw))
        assert kept == pytest.approx(true)


async def test_namespaces_and_teams_of_the_longest_names_fit_together(cluster, store):
    kw = {f"{index:063}": 1000.0 + index / 7 for index in range(6000)}
    await keep(store, used(NOON, NOON + HOUR, kw=kw, teams=kw))
    [spec] = stored(cluster).values()
    assert len(json.dumps(spec)) < 900_000
    for rows in (spec["rows"], spec["teams"]):
        assert rows[-1]["name"] == OTHERS
        assert sum(row["kWh"] for row in rows) == pytest.approx(sum(kw.values()), abs=1e-5)


async def test_a_long_outage_keeps_only_the_last_days(cluster, kube, store, monkeypatch, caplog):
    async def unanswered(*_):
        raise Unavailable("timed out")

    with monkeypatch.context() as during:
        during.setattr(kube, "cached_list", unanswered)
        for start in range(NOON - 12 * HOUR, NOON - 12 * HOUR + 10 * DAY, 4 * HOUR):
            with pytest.raises(Unavailable):
                await keep(store, used(start, start + 4 * HOUR))
    await store.write()
    assert totals(cluster) == [96] * 8
    assert next(iter(stored(cluster))).startswith("2026-06-12")
    assert "dropping the account of 2026-06-10" in caplog.text


async def test_expired_days_go_one_at_a_time_and_not_after_a_leap_of_the_clock(cluster, kube):
    stores = [AccountStore(kube, by, TERMS) for by in ("namespace", "node")]
    for store in stores:
        for age in (12, 11, 10, 4, 0):
            await keep(store, used(NOON - age * DAY, NOON - age * DAY + HOUR))

    def ages(by):
        days = (spec["day"] for spec in stored(cluster).values() if spec["by"] == by)
        return [(datetime(2026, 6, 10) - datetime.fromisoformat(d)) / timedelta(1) for d in days]  # noqa: DTZ001

    for leap in (20, 365, 30_000):
        await stores[0].expire(NOON + leap * DAY, 10)
    assert ages("namespace") == [12, 11, 10, 4, 0]
    for left in ([11, 10, 4, 0], [10, 4, 0], [10, 4, 0]):
        await stores[0].expire(NOON, 10)
        assert ages("namespace") == left
    assert ages("node") == [12, 11, 10, 4, 0]
