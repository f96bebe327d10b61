"""Finds out what the API server keeps of a ResourceSlice, by a dry run that stores nothing."""

from joulie.kube.client import KubeClient, decode
from joulie.kube.errors import Forbidden, KubeError, NotFound, Unavailable
from joulie.sim.simulator.gpus.kinds import SLICES
from joulie.sim.simulator.gpus.slices import (
    DRIVER,
    DeviceTaint,
    ResourceSlice,
    SliceDevice,
    SliceFeatures,
    SliceSpec,
)

_POOL = {"name": "probe", "generation": 1, "resourceSliceCount": 1}
_COUNTERS = {"slices": {"value": "1"}}


async def probe_features(client: KubeClient) -> SliceFeatures:
    tainted = SliceDevice("gpu-0", taints=[DeviceTaint("probe", "NoSchedule")])
    kept = await _dry_run(client, SliceSpec(DRIVER, _POOL, "probe", [tainted]))
    taints = any(device.taints for device in kept.devices or ())

    consumer = SliceDevice(
        "gpu-0", consumes_counters=[{"counterSet": "gpu-0", "counters": _COUNTERS}]
    )
    counter_set = {"name": "gpu-0", "counters": _COUNTERS}
    try:
        kept = await _dry_run(client, SliceSpec(DRIVER, _POOL, "probe", [consumer], [counter_set]))
    except (Forbidden, NotFound, Unavailable):
        raise
    except KubeError:
        return SliceFeatures("apart", taints)
    return SliceFeatures("beside" if kept.shared_counters else "dropped", taints)


async def _dry_run(client: KubeClient, spec: SliceSpec) -> SliceSpec:
    head = {"apiVersion": SLICES.api_version, "kind": SLICES.kind}
    body = head | {"metadata": {"generateName": "joulie-probe-"}, "spec": spec}
    answer = await client.request("POST", SLICES.path(), body, query={"dryRun": "All"})
    kept = decode(answer, ResourceSlice).spec
    assert kept is not None
    return kept
