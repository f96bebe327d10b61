"""Pods that hold GPUs through DRA, as the extender's cache and verbs see them."""

import json
from contextlib import asynccontextmanager

from joulie.api.labels import POWER_PROFILE
from joulie.config.settings import load
from joulie.extender.cache import ExtenderCache
from joulie.extender.settings import Settings
from joulie.extender.verbs import Verbs
from joulie.extender.wire import ArgsParser, ExtenderArgs
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.roles import ROLES
from tests.support.extender import twin_status
from tests.support.waiting import eventually_async

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
SETTINGS = load(Settings, {"POLICY_TYPE": "adaptive"})


@asynccontextmanager
async def watching(cluster, account, rules):
    kubeconfig = cluster.plane.add_account(account, rules)
    async with KubeClient(await from_kubeconfig(str(kubeconfig)), "tests") as client:
        cache = ExtenderCache(client, SETTINGS)
        async with in_background(*cache.watches()):
            await eventually_async(lambda: cache.can_answer)
            yield cache


async def test_a_claims_gpus_count_once_for_a_pod_on_its_way(cluster):
    cluster.add_node("n1", resources={"nvidia.com/gpu": "4"})
    cluster.add_twin("n1", status=twin_status())
    pod = cluster.add_pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "two"}])
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    claim = {"metadata": {"name": "two"}, "spec": {"devices": {"requests": [request]}}}
    asked = ArgsParser(POWER_PROFILE).parse(json.dumps({"Pod": pod, "NodeNames": []}).encode()).pod

    async with watching(cluster, "joulie-extender", ROLES["extender"]) as cache:
        state = cache.state
        cluster.post(CLAIMS, claim)
        await eventually_async(lambda: state.admit(asked).demand.gpus == 2)
        Verbs(cache, SETTINGS).filter(ExtenderArgs(state.admit(asked), ["n1"]), 0)
        assert state.pods.on("n1").requested[2] == 2
    cluster.delete(CLAIMS)


async def test_it_is_ready_without_the_right_to_read_claims(cluster):
    rules = [rule for rule in ROLES["extender"] if "resourceclaims" not in rule["resources"]]
    async with watching(cluster, "extender-without-claims", rules) as cache:
        assert cache.is_ready(float("inf"))
