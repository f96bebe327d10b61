"""Talks to a running sandbox: its simulator, its API server and its Prometheus."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from msgspec import field

from joulie.api.core import Condition, Model, Object
from joulie.api.errors import JoulieError
from joulie.api.pods import is_active
from joulie.api.twin import NodeTwin
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict
from joulie.kube.resources import NODE_HARDWARES, NODE_TWINS, PODS, Resource
from joulie.sim.scenario.outcome import TwinError
from joulie.sim.simulator.runs.routes import RUNS
from joulie.telemetry.fetch import FetchError
from joulie.telemetry.power_documents import PowerDocuments
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings, SeriesSample

_SETTLING_S = 30.0


class _BatchJobStatus(Model, frozen=True):
    """The part of a Kubernetes Job's status that says whether it is complete."""

    conditions: tuple[Condition, ...] = ()


class _BatchJob(Object, frozen=True):
    """A Kubernetes Job, with only the fields that are read here."""

    status: _BatchJobStatus = field(default_factory=_BatchJobStatus)


_JOBS = Resource("batch/v1", "Job", "jobs", _BatchJob)
_NAMESPACES = Resource("v1", "Namespace", "namespaces", Object)
_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts", Object)


class SandboxClient:
    """The requests that the scenario runner makes of one sandbox."""

    def __init__(
        self, session: aiohttp.ClientSession, kube: KubeClient, endpoints: Mapping[str, str]
    ) -> None:
        self._session, self._kube = session, kube
        self._simulator = endpoints["simulator"]
        self._prometheus = Prometheus(session, endpoints["prometheus"], PrometheusSettings())

    async def make_namespaces(self, names: Iterable[str]) -> None:
        """Create each namespace with its default service account, unless it exists."""
        for name in names:
            with suppress(Conflict):
                await self._kube.create(_NAMESPACES, {"metadata": {"name": name}})
            with suppress(Conflict):
                await self._kube.create(_ACCOUNTS, {"metadata": {"name": "default"}}, name)

    async def run_api(self, method: str, path: str, body: object = None) -> Any:
        """Call the simulator's run API and return its answer."""
        async with self._session.request(method, self._simulator + RUNS + path, json=body) as reply:
            answer = await reply.json()
        if not reply.ok:
            raise JoulieError(f"the simulator refused the run: {answer['error']}")
        return answer

    async def samples(self, query: str) -> list[SeriesSample]:
        """Run a PromQL query and return its finite samples."""
        try:
            samples, _ = await self._prometheus.samples(query)
        except FetchError as exc:
            raise JoulieError(f"Prometheus did not answer {query}: {exc}") from exc
        return [sample for sample in samples if math.isfinite(sample.value)]

    async def twin_errors(self, elapsed_s: float) -> list[TwinError]:
        """Compare each NodeTwin's power with the simulator's.

        A twin without a measurement has an error of 100 %.
        """
        errors = []
        for twin in await self._kube.list_all(NODE_TWINS):
            node, measurement = twin.spec.node_name, twin.status.power_measurement
            async with self._session.get(f"{self._simulator}/telemetry/{node}") as reply:
                body = await reply.read()
            if reply.ok and (watts := PowerDocuments(node, ("cpu", "gpu")).watts(body)):
                measured = measurement and measurement.measured_node_power_w
                errors.append(TwinError(elapsed_s, node, abs((measured or 0) / watts - 1)))
        return errors

    async def objects(self, *, settle: bool) -> dict[str, int]:
        """Count the objects that an `objects` assertion can bound.

        With `settle`, the kubelet and the Job controller first get a while to catch up.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLING_S):
                while settle and any((await self._leftovers()).values()):  # noqa: ASYNC110
                    await asyncio.sleep(0.25)
        return {
            **await self._leftovers(),
            "nodeHardwares": len(await self._kube.list_all(NODE_HARDWARES)),
            "controlBlocked": sum(map(_is_blocked, await self._kube.list_all(NODE_TWINS))),
        }

    async def _leftovers(self) -> dict[str, int]:
        jobs, pods = await self._kube.list_all(_JOBS), await self._kube.list_all(PODS)
        return {
            "jobsNotComplete": sum(
                not any((c.type, c.status) == ("Complete", "True") for c in job.status.conditions)
                for job in jobs
            ),
            "strayPodsOnFakeNodes": sum(bool(p.spec.node_name) and is_active(p) for p in pods),
        }


def _is_blocked(twin: NodeTwin) -> bool:
    status = twin.status.control_status
    return status is not None and any(each.result == "blocked" for each in status.results)
