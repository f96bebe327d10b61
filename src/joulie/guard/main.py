"""Wires the guard to the cluster, the host and its metrics port."""

import logging
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack

from joulie.api.errors import JoulieError
from joulie.guard.config import GuardConfig
from joulie.guard.loop import Guard
from joulie.guard.metrics import Metrics
from joulie.guard.settings import Settings
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.service.http import listening, new_registry, operations_app

log = logging.getLogger(__name__)


async def serve(config: GuardConfig, settings: Settings, environ: Mapping[str, str]) -> None:
    """Run the guard until it is cancelled."""
    log.info("configured", extra=vars(config))
    credentials = await find_credentials(environ, config.kubeconfig_path)
    registry = new_registry()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(KubeClient(credentials, "joulie-guard"))
        guard = Guard(client, config, settings, Metrics(registry), time.monotonic)
        app = operations_app(registry, guard.is_ready)
        try:
            await stack.enter_async_context(
                listening(app, settings.metrics_address, "METRICS_ADDR")
            )
        except JoulieError as exc:
            # A deployment made for kube-dethrottler has set no port aside, and needs none.
            if environ.get("METRICS_ADDR", "").strip():
                raise
            log.warning("running without metrics and probes: %s", exc)
        await guard.run()
