"""The consistent read of the pods on the nodes that are about to be powered off."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from joulie.controller.sleep.bound_pods import BoundPods
from joulie.kube import client as kube_client
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.errors import Forbidden
from joulie.service.lifecycle import in_background
from tests.controller.harness import account
from tests.support.cluster import PODS, pod_manifest

NODES = [f"n{number}" for number in range(100)]
OCCUPIED = {"n7": "default/a", "n99": "default/z"}


class Recorder(KubeClient):
    """A real client that keeps each request's query. `answered` may act before it returns."""

    def __init__(self, credentials):
        super().__init__(credentials, "tests")
        self.queries, self.at_once, self._open_now = [], 0, 0
        self.answered = lambda: None

    async def request(self, method, path, body=None, *, query=None, **options):
        self.queries.append(dict(query))
        self._open_now += 1
        self.at_once = max(self.at_once, self._open_now)
        try:
            answer = await super().request(method, path, body, query=query, **options)
        finally:
            self._open_now -= 1
        self.answered()
        return answer

    @property
    def consistent_lists(self):
        return sum(not query.keys() & {"resourceVersion", "continue"} for query in self.queries)


@asynccontextmanager
async def reading(kubeconfig):
    async with Recorder(await from_kubeconfig(str(kubeconfig))) as client:
        pods = BoundPods(client)
        async with in_background(pods.run()):
            yield client, pods


async def occupants(pods):
    found = await asyncio.gather(*map(pods.occupant, NODES))
    return {node: pod for node, pod in zip(NODES, found, strict=True) if pod}


@pytest.fixture
def workloads(cluster):
    for name, node in ("a", "n7"), ("done", "n1"), ("elsewhere", "other"), ("z", "n99"):
        cluster.add_pod(name, nodeName=node)
    cluster.patch(f"{PODS}/done/status", {"status": {"phase": "Succeeded"}})
    daemon = pod_manifest("logs", nodeName="n2")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1"}
    daemon["metadata"]["ownerReferences"] = [owner]
    cluster.post(PODS, daemon)


async def test_a_hundred_nodes_share_one_list(cluster, workloads):
    async with reading(cluster.kubeconfig) as (client, pods):
        assert await occupants(pods) == OCCUPIED
    assert len(client.queries) == client.consistent_lists == 1


async def test_a_long_list_is_left_to_the_servers_cache(cluster, workloads, monkeypatch):
    monkeypatch.setattr(kube_client, "_PAGE_SIZE", 2)
    async with reading(cluster.kubeconfig) as (client, pods):

        def change_a_pod():
            if len(client.queries) == 1:
                cluster.add_pod("late", nodeName="n50")

        client.answered = change_a_pod
        found = await occupants(pods)
    assert OCCUPIED.items() <= found.items() <= (OCCUPIED | {"n50": "default/late"}).items()
    assert client.consistent_lists == client.at_once == 1
    assert not any("continue" in query for query in client.queries)


async def test_no_pod_is_missed_while_the_servers_cache_is_behind(cluster, workloads, monkeypatch):
    monkeypatch.setattr(kube_client, "_PAGE_SIZE", 2)
    cluster.add_node("newer-than-every-pod")
    async with reading(cluster.kubeconfig) as (client, pods):
        assert await occupants(pods) == OCCUPIED
    assert client.consistent_lists == client.at_once == 1


async def test_a_node_that_asks_during_a_list_gets_a_later_one(cluster):
    async with reading(cluster.kubeconfig) as (client, pods):
        bound = asyncio.Event()
        plain = client.request

        async def held_up(*args, **options):
            answer = await plain(*args, **options)
            if not bound.is_set():
                cluster.add_pod("late", nodeName="b")
                bound.set()
                await asyncio.sleep(0.05)
            return answer

        client.request = held_up
        first = asyncio.create_task(pods.occupant("a"))
        await bound.wait()
        assert (await pods.occupant("b"), await first) == ("default/late", "")


async def test_a_refused_list_clears_no_node(cluster):
    async with reading(account(cluster, "blind-to-pods", without="pods")) as (_, pods):
        answers = await asyncio.gather(*map(pods.occupant, "ab"), return_exceptions=True)
    assert [type(answer) for answer in answers] == [Forbidden, Forbidden]
