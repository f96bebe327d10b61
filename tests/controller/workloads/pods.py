import msgspec

from joulie.api.labels import POWER_PROFILE
from joulie.api.pod_details import DetailedPod
from joulie.control.pods import PodInfo
from tests.support.cluster import pod_manifest


def add_gpu_pod(state, key, gpus=1, **details):
    """A service's pod on a node, with its name as the label `app`."""
    namespace, name = key.split("/")
    requests, details = {"nvidia.com/gpu": str(gpus)}, {"restartPolicy": "Always"} | details
    pod = pod_manifest(name, requests=requests, **{"nodeName": "n"} | details)
    pod["metadata"] |= {"namespace": namespace, "labels": {"app": name}}
    state.set_pod(key, PodInfo.of(msgspec.convert(pod, DetailedPod), POWER_PROFILE))
