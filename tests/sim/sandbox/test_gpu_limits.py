"""A performance pod and a standard pod on one emulated node, under the real services."""

import json

import pytest

from tests.support.cluster import pod_manifest
from tests.support.specs import pool, write_profile, write_spec
from tests.support.waiting import eventually

PATIENCE = 120
RATED_WATTS = 700
SMALL = 'src: "assumed:a test"\ncpu: {coresPerSocket: 4}\n'


def start_pod(sandbox, name, gpus, *, performance=False):
    requests = {"cpu": "1", "nvidia.com/gpu": str(gpus)}
    pod = pod_manifest(name, performance=performance, requests=requests, nodeName="n-0")
    sandbox.kubectl("create", "-f", "-", manifest={"apiVersion": "v1", "kind": "Pod"} | pod)
    eventually(lambda: sandbox.objects("pods")[name]["status"]["phase"] == "Running", PATIENCE)


def cards(sandbox):
    """Whether each card is busy, and whether it is capped."""
    (node,) = json.loads(sandbox.get("simulator", "/debug/emulate"))["nodes"]
    return [(g["utilization"] > 0, g["limit"]["enforcedW"] < RATED_WATTS) for g in node["gpus"]]


@pytest.mark.timeout(600)
def test_only_the_standard_pods_cards_are_limited_until_the_release(sandbox):
    directory = sandbox.directory.parent
    profiles = write_profile(directory / "profiles", "small", "nvidia-h100-sxm-4gpu", SMALL)
    spec = write_spec(directory, pool("small"))
    settings = ("--set=POLICY_TYPE=adaptive", "--set=GPU_TOOL_TIMEOUT=60s")
    up = sandbox.run("up", "--spec", spec, "--profiles-dir", profiles, *settings)
    assert up.returncode == 0, up.stderr

    start_pod(sandbox, "fast", 1, performance=True)
    start_pod(sandbox, "batch", 2)
    fast, limited, free = (True, False), (True, True), (False, False)
    eventually(lambda: cards(sandbox) == [fast, limited, limited, free], PATIENCE)
    twin = sandbox.objects("nodetwins")["n-0"]
    assert len(twin["spec"]["gpu"]["standardPods"]) == 1

    sandbox.joulie("release")
    eventually(lambda: cards(sandbox) == [fast, fast, fast, free], PATIENCE)
