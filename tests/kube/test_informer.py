import asyncio

from joulie.kube.client import Scope
from joulie.kube.informer import Informer, keep_all
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import NODES
from joulie.service.lifecycle import in_background
from tests.support.waiting import eventually_async


def rack_number(node):
    return int(node.metadata.labels["rack"])


async def test_the_cache_follows_changes_and_reports_only_those_that_it_keeps(cluster, kube):
    cluster.add_node("a", {"rack": "1"})
    changes = []
    nodes = Informer(kube, NODES, rack_number, Scope(labels="rack"), lambda *c: changes.append(c))
    async with in_background(nodes.run()):
        await nodes.synced.wait()
        cluster.add_node("unselected")
        await kube.patch(NODES, "a", {"metadata": {"annotations": {"big": "x" * 200_000}}})
        await kube.patch(NODES, "a", {"metadata": {"labels": {"rack": "2"}}})
        await kube.delete(NODES, "a")
        await eventually_async(lambda: not nodes.items)
    assert changes == [("a", None, 1), ("a", 1, 2), ("a", 2, None)]


async def test_a_malformed_object_is_skipped_and_counted(cluster, kube):
    cluster.add_node("bad", {"rack": "left"})
    cluster.add_node("good", {"rack": "7"})
    nodes = Informer(kube, NODES, rack_number)
    async with in_background(nodes.run()):
        await nodes.synced.wait()
    assert (nodes.items, nodes.malformed) == ({"good": 7}, 1)


async def test_the_cache_outlives_the_api_server_and_catches_up(cluster, kube):
    cluster.add_node("before")
    nodes = Informer(kube, NODES, keep_all)
    async with in_background(nodes.run()):
        await nodes.synced.wait()
        cluster.stop_apiserver()
        await eventually_async(lambda: nodes.failing_since)
        assert (nodes.current, list(nodes.items)) == (False, ["before"])

        cluster.plane.start_apiserver()  # blocks the loop, so the changes fall into the gap
        cluster.delete("/api/v1/nodes/before")
        cluster.add_node("after")
        await eventually_async(lambda: nodes.current)
        assert list(nodes.items) == ["after"]


async def test_the_release_marker_is_seen_to_come_and_go(cluster, kube):
    changed = asyncio.Event()
    watch = ReleaseWatch(kube, changed.set)
    async with in_background(watch.run()):
        await eventually_async(lambda: watch.known)
        marker = cluster.set_release_marker()
        await changed.wait()
        assert watch.release_id == marker["metadata"]["uid"]
        cluster.clear_release_marker()
        await eventually_async(lambda: watch.release_id is None)
