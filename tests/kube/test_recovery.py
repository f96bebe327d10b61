"""What a throttled or interrupted client asks of the real API server."""

import asyncio
import time

import pytest

from joulie.kube import client, informer
from joulie.kube.errors import Throttled
from joulie.kube.informer import Informer, keep_all
from joulie.kube.resources import NODES
from joulie.service.lifecycle import in_background
from tests.support.api_relay import api_relay
from tests.support.waiting import eventually_async

DATED = {"Date": "Mon, 02 Mar 2020 09:00:00 GMT", "Retry-After": "Mon, 02 Mar 2020 09:00:20 GMT"}


@pytest.fixture
async def relay(cluster):
    async with api_relay(cluster) as relay:
        yield relay


@pytest.fixture
async def nodes(cluster, relay, monkeypatch):
    """An informer whose watch is running."""
    monkeypatch.setattr(informer, "_SHORTEST_PAUSE_SECONDS", 0.005)
    nodes = Informer(relay.client, NODES, keep_all)
    async with in_background(nodes.run()):
        await nodes.synced.wait()
        cluster.add_node("before")
        await eventually_async(lambda: nodes.items)
        relay.requests.clear()
        yield nodes


async def catches_up(cluster, nodes):
    cluster.add_node("missed")
    await eventually_async(lambda: "missed" in nodes.items and nodes.current, timeout=20)


async def test_a_throttled_watch_resumes_after_the_pause_asked_for(cluster, relay, nodes):
    relay.refusals["watch"] = [(429, {}), (429, {"Retry-After": "1"})]
    relay.end_watch()
    await eventually_async(lambda: nodes.failure)
    await catches_up(cluster, nodes)
    assert relay.kinds == ["watch"] * 3
    assert relay.requests[2][1] - relay.requests[1][1] >= 1


async def test_a_cut_watch_resumes_once_the_server_confirms_its_version(cluster, relay, nodes):
    relay.refusals["check"] = [(503, {}), (429, {})]
    relay.cut_watch()
    await catches_up(cluster, nodes)
    assert relay.kinds == ["check", "check", "check", "watch"]


async def test_a_long_outage_ends_with_a_list(cluster, relay, nodes, monkeypatch):
    monkeypatch.setattr(informer, "_LONGEST_RESUMED_OUTAGE_SECONDS", 0)
    relay.cut_watch()
    await catches_up(cluster, nodes)
    assert relay.kinds == ["list", "watch"]


async def test_a_server_whose_versions_went_back_is_listed_again(cluster, relay, nodes):
    nodes._version = str(10**12)  # as if etcd had been restored from long before
    relay.cut_watch()
    await catches_up(cluster, nodes)
    assert relay.kinds == ["check", "list", "watch"]


async def test_a_throttled_page_does_not_restart_its_list(cluster, relay, monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", 1)
    cluster.add_node("a")
    cluster.add_node("b")
    relay.refusals["page"] = [(429, {"Retry-After": "7"})]
    pauses, sleep = [], asyncio.sleep
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", lambda seconds: sleep(pauses.append(seconds) or 0))
        assert len(await relay.client.list_all(NODES)) == 2
        assert (relay.kinds, pauses) == (["list", "page", "page"], [7])

        relay.refusals["page"] = [(429, {"Retry-After": "7"})] * 2
        with pytest.raises(Throttled):
            await relay.client.list_all(NODES)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "4"}, 4), (DATED, 20), ({"Retry-After": "86400"}, 60), ({}, 0)],
)
async def test_a_writer_is_told_how_long_to_wait(relay, headers, seconds):
    relay.refusals["list"] = [(429, headers)]
    with pytest.raises(Throttled) as refusal:
        await relay.client.patch(NODES, "a", {})
    assert (refusal.value.retry_after, len(relay.requests)) == (seconds, 1)


async def test_the_client_tells_the_servers_time(relay):
    relay.skew = 1200
    await relay.client.list_all(NODES)
    assert relay.client.now() - time.time() == pytest.approx(1200, abs=5)
