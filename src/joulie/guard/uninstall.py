"""The chart's pre-delete hook: stops the guards while they still may remove their taints."""

import os
import sys
import time

from joulie.service.init_process import exit_on_sigterm

# Well over a pod's grace period, and within the five minutes that Helm gives a hook.
_TIMEOUT_SECONDS = 120.0
_CHECK_SECONDS = 0.5


async def stop_guards(namespace: str, name: str) -> None:
    """Delete the guards' DaemonSet, wait for its pods to go, and delete the Leases they made."""
    import asyncio
    import logging

    from joulie.api.core import Object
    from joulie.guard.quota import delete_slots
    from joulie.kube.client import KubeClient
    from joulie.kube.credentials import find_credentials
    from joulie.kube.resources import Resource

    log = logging.getLogger(__name__)
    daemon_sets = Resource("apps/v1", "DaemonSet", "daemonsets", Object)
    async with KubeClient(await find_credentials(os.environ), "joulie-guard") as client:
        # In the foreground, the DaemonSet stays until its last pod has gone.
        await client.delete(daemon_sets, name, namespace, {"propagationPolicy": "Foreground"})
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while await client.find(daemon_sets, name, namespace):
            if time.monotonic() > deadline:
                # A pod on a dead node never goes, and must not make the chart permanent.
                log.warning("some guards have not stopped, so their nodes may stay tainted")
                break
            await asyncio.sleep(_CHECK_SECONDS)
        await delete_slots(client, namespace)


if __name__ == "__main__":
    exit_on_sigterm()  # before the imports, which take many seconds on a busy node
    import asyncio

    asyncio.run(stop_guards(*sys.argv[1:]))
