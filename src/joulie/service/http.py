"""The HTTP side of a service: `/healthz`, `/readyz` and `/metrics`."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from joulie.api.errors import JoulieError
from joulie.config.settings import Address

log = logging.getLogger(__name__)

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SHUTDOWN_SECONDS = 2.0


def new_registry() -> CollectorRegistry:
    """Make a metrics registry that already reports the process's CPU and memory."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def probe_routes(is_ready: Callable[[], bool]) -> list[web.RouteDef]:
    """Make the routes `/healthz`, which always succeeds, and `/readyz`."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_ready() else web.Response(status=503, text="not ready")

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


def metrics_route(registry: CollectorRegistry) -> web.RouteDef:
    """Make the route `/metrics`. Collectors run in a thread, to keep the event loop free."""

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": METRICS_CONTENT_TYPE})

    return web.get("/metrics", metrics)


def operations_app(registry: CollectorRegistry, is_ready: Callable[[], bool]) -> web.Application:
    """Make an application that serves the probes and the metrics."""
    app = web.Application()
    app.add_routes([*probe_routes(is_ready), metrics_route(registry)])
    return app


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, variable: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve the app during the block. `variable` is the setting to name if the port is taken."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=tls).start()
        except OSError as exc:
            raise JoulieError(f"cannot listen: {exc.strerror}; set {variable} otherwise") from exc
        log.info("listening", extra={"setting": variable, "addresses": runner.addresses})
        yield
    finally:
        await runner.cleanup()
