"""The scheduler extender: keeps performance pods off eco nodes, and scores nodes by power."""

import asyncio
from collections.abc import Mapping

from joulie.extender.cache import ExtenderCache
from joulie.extender.routes import Routes
from joulie.extender.settings import Settings
from joulie.extender.tls import renewing_context
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.service.clock import Clock
from joulie.service.http import listening
from joulie.service.lifecycle import in_background


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    """Run the extender until cancelled."""
    cert_file, key_file = settings.tls_cert_file, settings.tls_key_file
    tls = renewing_context(cert_file, key_file) if cert_file and key_file else None
    async with KubeClient(await find_credentials(environ), "joulie-scheduler-extender") as client:
        cache = ExtenderCache(client, settings)
        routes = Routes(cache, settings, Clock())
        async with (
            listening(routes.scheduler_app(), settings.address, "EXTENDER_ADDR", tls),
            listening(routes.operations_app(), settings.metrics_address, "METRICS_ADDR"),
            in_background(*cache.watches()),
        ):
            await asyncio.Event().wait()
