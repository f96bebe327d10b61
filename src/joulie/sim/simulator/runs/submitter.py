"""Makes a run's writes to the cluster. One that gets no answer waits for the next round."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from joulie.api.core import Object
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, Forbidden, KubeError, NotFound, Unavailable
from joulie.kube.resources import PODS, Resource
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.sim.simulator.pod_jobs import COMPLETE, COMPLETED_AT, RUN_TAG
from joulie.sim.simulator.runs.groups import SubmissionGroup, manifest
from joulie.sim.simulator.runs.options import UNLIMITED
from joulie.sim.simulator.runs.records import JobRecord
from joulie.sim.simulator.runs.run import WorkloadRun

log = logging.getLogger(__name__)

JOBS = Resource("batch/v1", "Job", "jobs", Object)
_RESOURCES = {"job": JOBS, "pod": Resource("v1", "Pod", "pods", Object)}
_LONGEST_ROUND_S = 1.0  # so that a burst of jobs does not hold up those that end


class RunSubmitter:
    """Creates, completes and deletes a run's pods and Jobs, within a rate limit."""

    def __init__(self, client: KubeClient, limit: RateLimit) -> None:
        self._client, self._bucket = client, TokenBucket(limit)
        self._last_warning = ""

    async def submit_due(self, run: WorkloadRun) -> None:
        """Create the objects of the groups that are due, as many as one round allows."""
        record, created, until = run.record, 0, time.monotonic() + _LONGEST_ROUND_S
        while not (run.over or run.all_submitted or created == record.options.max_creates_per_tick):
            group = run.groups[record.groups_submitted]
            if group.jobs[0].submit_s > record.elapsed_seconds or time.monotonic() > until:
                return
            try:
                await self._submit(run, group)
            except KubeError as exc:
                self._warn_once(exc)
                return
            created += 1

    async def release(
        self, run: WorkloadRun, ended: Sequence[tuple[SubmissionGroup, list[JobRecord]]]
    ) -> None:
        """End the pods of these jobs."""
        options = run.record.options
        deleting = options.completion == "delete"
        if deleting and options.max_deletes_per_tick != UNLIMITED:
            ended = ended[: options.max_deletes_per_tick]
        try:
            for group, jobs in ended:
                if deleting:
                    await self._delete(run, group)
                for job in jobs:
                    if not deleting:
                        await self._annotate(run, job)
                    run.release(job)
        except KubeError as exc:
            if isinstance(exc, Forbidden) and not deleting and options.owner == "pod":
                log.info("pods may not be annotated, so the finished ones will be deleted")
                run.record.options = replace(options, completion="delete")
            else:
                self._warn_once(exc)

    async def clean_up(self, run: WorkloadRun) -> None:
        """Delete every object that a run has created."""
        for group in (group for group in run.groups if run.jobs[group.jobs[0].name].created):
            try:
                await self._delete(run, group)
            except KubeError as exc:
                self._warn_once(exc)

    async def _submit(self, run: WorkloadRun, group: SubmissionGroup) -> None:
        options = run.record.options
        body = manifest(group, options, run.record.run_id)
        await self._bucket.wait()
        try:
            await self._client.create(_RESOURCES[options.owner], body, group.namespace)
        except Unavailable:
            raise
        except KubeError as exc:
            if isinstance(exc, Conflict) and await self._is_ours(run, group):
                run.submit(group, adopted=True)
            else:
                run.submit(group, refusal=str(exc))
        else:
            run.submit(group)

    async def _is_ours(self, run: WorkloadRun, group: SubmissionGroup) -> bool:
        """A Job's name holds the run's tag, but a legacy pod's may be anyone's."""
        if run.record.options.owner == "job":
            return True
        pod = await self._client.find(PODS, group.name, group.namespace)
        return pod is not None and pod.metadata.labels.get(RUN_TAG) == run.tag

    async def _annotate(self, run: WorkloadRun, job: JobRecord) -> None:
        pod = run.pods.get(job.id)
        if pod is None or pod.complete:
            return
        annotations = {COMPLETE: "true", COMPLETED_AT: format_time(time.time())}
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        await self._bucket.wait()
        with suppress(NotFound):
            await self._client.patch(PODS, pod.name, patch, namespace=pod.namespace)

    async def _delete(self, run: WorkloadRun, group: SubmissionGroup) -> None:
        resource = _RESOURCES[run.record.options.owner]
        await self._bucket.wait()
        options = {"propagationPolicy": "Background"}
        await self._client.delete(resource, group.name, group.namespace, options)

    def _warn_once(self, failure: KubeError) -> None:
        if str(failure) != self._last_warning:
            log.warning("a run's write failed: %s", failure)
        self._last_warning = str(failure)
