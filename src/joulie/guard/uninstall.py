"""The chart's pre-delete hook: stops the guards while they still may remove their taints."""

import asyncio
import logging
import os
import sys
import time

from joulie.api.core import Object
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.kube.resources import Resource

log = logging.getLogger(__name__)

_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", Object)
# Well over a pod's grace period, and within the five minutes that Helm gives a hook.
_TIMEOUT_SECONDS = 120.0
_CHECK_SECONDS = 0.5


async def stop_guards(namespace: str, name: str) -> None:
    """Delete the guards' DaemonSet, and wait for its pods to go."""
    async with KubeClient(await find_credentials(os.environ), "joulie-guard") as client:
        # In the foreground, the DaemonSet stays until its last pod has gone.
        await client.delete(_DAEMON_SETS, name, namespace, {"propagationPolicy": "Foreground"})
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while await client.find(_DAEMON_SETS, name, namespace):
            if time.monotonic() > deadline:
                # A pod on a dead node never goes, and must not make the chart permanent.
                log.warning("some guards have not stopped, so their nodes may stay tainted")
                return
            await asyncio.sleep(_CHECK_SECONDS)


if __name__ == "__main__":
    asyncio.run(stop_guards(*sys.argv[1:]))
