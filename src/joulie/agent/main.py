"""`joulie agent`: sets the parts up, and gives the hardware back before it exits."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping
from functools import partial

import aiohttp

from joulie.agent.controls import Outfitter
from joulie.agent.host import Host
from joulie.agent.journal import JournalFile
from joulie.agent.meter import as_otlp
from joulie.agent.metrics import Metrics
from joulie.agent.node import NodeAgent, Shared
from joulie.agent.pool import Pool
from joulie.agent.settings import Settings
from joulie.agent.view import ClusterView
from joulie.api.units import clamp
from joulie.config.catalog import catalog_or_builtin
from joulie.devices.remote import Transport
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.nodecontrol.orders import shard_of
from joulie.service.http import listening, new_registry, operations_app
from joulie.service.lifecycle import Work, in_background
from joulie.telemetry.otlp import NODE_NAME
from joulie.telemetry.push import Pusher

log = logging.getLogger(__name__)

# Within Kubernetes' default grace period of 30 s.
_GIVE_BACK_SECONDS = 25.0
_SAMPLE_SECONDS = (1.0, 5.0)


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    registry = new_registry()
    metrics = Metrics(registry)
    catalog = catalog_or_builtin(settings.catalog_path)
    credentials = await find_credentials(environ)
    agent: NodeAgent | Pool | None = None

    def notice(node: str | None) -> None:
        if isinstance(agent, Pool):
            agent.notice(node)
        elif agent:
            outfitter.lost_journal.look(view, settings.node_name, _journal_file(settings))
            agent.notice()

    def in_shard(node: str) -> bool:
        return shard_of(node, settings.pool.shards) == settings.pool.shard

    async with (
        KubeClient(credentials, "joulie-agent", settings.rate_limit) as client,
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
    ):
        pooled = settings.mode == "pool"
        nodes = in_shard if pooled else settings.node_name
        view = ClusterView(client, nodes, settings.spec_read_timeout, notice)
        shared = Shared(settings, client, view, metrics)
        host = None if pooled else Host(settings, environ.get("PATH", os.defpath))
        transport = Transport(session, settings.backends.http_timeout)
        outfitter = Outfitter(settings, catalog, transport, host)
        app = operations_app(registry, lambda: view.known)
        async with listening(app, settings.metrics_address, "METRICS_ADDR"):
            agent = await _own_node(shared, outfitter) if host else Pool(shared, outfitter)
            metering = _metering(host, shared, session) if host else []
            async with in_background(view.run(), *metering):
                await _run_and_give_back(agent)


def _journal_file(settings: Settings) -> JournalFile:
    return JournalFile(settings.state_dir, settings.node_name)


async def _own_node(shared: Shared, outfitter: Outfitter) -> NodeAgent:
    node = shared.settings.node_name
    file = _journal_file(shared.settings)
    if not file.claim():
        log.warning("another agent holds this node's journal; waiting for it to exit")
        while not file.claim():  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    return NodeAgent(node, shared, "node", file, partial(outfitter.controls, node))


def _metering(host: Host, shared: Shared, session: aiohttp.ClientSession) -> list[Work]:
    settings, node = shared.settings, shared.settings.node_name
    meters = [host.cpu_meter] * (settings.backends.cpu_source == "host") + [host.gpu_meter]
    shared.metrics.meters.show(node, meters)
    identity = {NODE_NAME: node, "host.name": node, "service.instance.id": node}
    resource, started = settings.push.resource("joulie-agent", identity), time.time()
    pushing = Pusher(session, settings.push).run(
        lambda: as_otlp(meters, resource, started, time.time()),
        lambda result: shared.metrics.pushes.labels(node, result).inc(),
    )
    period = clamp(settings.reconcile_interval, *_SAMPLE_SECONDS)
    return [pushing, *(meter.run(period) for meter in meters)]


async def _run_and_give_back(agent: NodeAgent | Pool) -> None:
    """A signal cancels this, but not the agent, whose pass must not be cut short."""
    running = asyncio.create_task(agent.run())
    try:
        await asyncio.shield(running)
    finally:
        agent.stop()
        await asyncio.wait([running], timeout=_GIVE_BACK_SECONDS)
        if running.cancel():
            log.warning("out of time while giving back; the journal keeps what is left")
