"""Serves the CPU time of the pods on fake nodes, as a kubelet's cAdvisor does."""

from aiohttp import web

from joulie.service.http import METRICS_CONTENT_TYPE
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.gpus.series import label_text
from joulie.sim.simulator.kubelet import FakeKubelet

_CPU = "container_cpu_usage_seconds_total"


def cadvisor_route(fleet: SimFleet, kubelet: FakeKubelet) -> web.RouteDef:
    """Make the route that stands in for the fake nodes' cAdvisor.

    - `GET /metrics/cadvisor` gives `container_cpu_usage_seconds_total` of the pods on fake nodes. A
      pod's first container does all its work.
    """

    async def scrape(_: web.Request) -> web.Response:
        lines = [f"# HELP {_CPU} Simulated CPU time, in seconds.\n# TYPE {_CPU} counter\n"]
        stamp, cpu_seconds = round(1000 * fleet.now), fleet.account.pods.cpu_seconds
        for each in kubelet.pods.values():
            pod, seconds = each.pod, cpu_seconds.get(each.task)
            if seconds is None or not fleet.nodes[pod.node].description.fake:
                continue
            own = label_text({"namespace": pod.namespace, "pod": pod.name, "node": pod.node})
            # The series without a container is the pod's own cgroup, which holds the sum.
            names = "", *(container.name for container in (pod.source.spec.containers or ())[:1])
            lines += (f'{_CPU}{{container="{n}",{own}}} {seconds:.6f} {stamp}\n' for n in names)
        body = "".join(lines).encode()
        return web.Response(body=body, headers={"Content-Type": METRICS_CONTENT_TYPE})

    return web.get("/metrics/cadvisor", scrape)
