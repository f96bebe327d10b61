"""`joulie agent`: sets the parts up, and gives the hardware back before it exits."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping

import aiohttp

from joulie.agent.controls import ControlFactory
from joulie.agent.host import HostDevices
from joulie.agent.journal import JournalFile
from joulie.agent.meter import as_otlp
from joulie.agent.metrics import Metrics
from joulie.agent.node import AgentContext, NodeAgent
from joulie.agent.pool import AgentPool
from joulie.agent.restart import RestartTrigger
from joulie.agent.selftest_lock import SelftestLock
from joulie.agent.settings import Settings
from joulie.agent.view import ClusterView
from joulie.api.errors import JoulieError
from joulie.api.units import clamp
from joulie.config.catalog import catalog_or_builtin
from joulie.devices.remote import HttpTransport
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.nodecontrol.desired_state import shard_of
from joulie.service.http import listening, new_registry, operations_app
from joulie.service.lifecycle import Work, in_background
from joulie.telemetry.otlp import NODE_NAME
from joulie.telemetry.push import Pusher

log = logging.getLogger(__name__)

# Within Kubernetes' default grace period of 30 s.
_GIVE_BACK_SECONDS = 25.0
_SAMPLE_SECONDS = (1.0, 5.0)


class _RestartNeeded(JoulieError):
    """Only a new container can reach the GPUs again."""


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    """Run the agent of one node, or of a pool, until it is cancelled."""
    registry = new_registry()
    metrics = Metrics(registry)
    catalog = catalog_or_builtin(settings.catalog_path)
    credentials = await find_credentials(environ)
    agent: NodeAgent | AgentPool | None = None

    def handle_change(node: str | None) -> None:
        if isinstance(agent, AgentPool):
            agent.handle_change(node)
        elif agent:
            factory.lost_journal.check(view, settings.node_name, _journal_file(settings))
            agent.handle_change()

    def in_shard(node: str) -> bool:
        return shard_of(node, settings.pool.shards) == settings.pool.shard

    async with (
        KubeClient(credentials, "joulie-agent", settings.rate_limit) as client,
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
    ):
        pooled = settings.mode == "pool"
        nodes = in_shard if pooled else settings.node_name
        view = ClusterView(client, nodes, settings.spec_read_timeout, handle_change)
        context = AgentContext(settings, client, view, metrics)
        host = None if pooled else HostDevices(settings, environ.get("PATH", os.defpath))
        transport = HttpTransport(session, settings.backends.http_timeout)
        factory = ControlFactory(settings, catalog, transport, host)
        app = operations_app(registry, view.is_ready)
        async with listening(app, settings.metrics_address, "METRICS_ADDR"):
            agent = await _own_node(context, factory) if host else AgentPool(context, factory)
            metering = _metering(host, context, session) if host else []
            async with in_background(view.run(), *metering):
                await _run_and_give_back(agent, host.restart if host else None)


def _journal_file(settings: Settings) -> JournalFile:
    return JournalFile(settings.state_dir, settings.node_name)


async def _own_node(context: AgentContext, factory: ControlFactory) -> NodeAgent:
    node = context.settings.node_name
    file = _journal_file(context.settings)
    selftest = SelftestLock(context.settings)
    if not file.claim():
        log.warning("another agent holds this node's journal; waiting for it to exit")
        while not file.claim():  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    return NodeAgent(
        node,
        context,
        "node",
        file,
        lambda journal, metrics: selftest.around(factory.controls(node, journal, metrics), journal),
        factory.host.boot_id if factory.host else "",
    )


def _metering(
    host: HostDevices, context: AgentContext, session: aiohttp.ClientSession
) -> list[Work]:
    settings, node = context.settings, context.settings.node_name
    meters = [host.cpu_meter] * (settings.backends.cpu_source == "host") + [host.gpu_meter]
    finding: list[Work] = []
    if settings.host_meter:
        meters.append(host.host_meter)
        finding.append(host.keep_finding_host_meter())
    context.metrics.meters.attach(node, meters)
    identity = {NODE_NAME: node, "host.name": node, "service.instance.id": node}
    resource, started = settings.push.resource("joulie-agent", identity), time.time()
    pushing = Pusher(session, settings.push).run(
        lambda: as_otlp(meters, resource, started, time.time()),
        lambda result: context.metrics.pushes.labels(node, result).inc(),
    )
    period = clamp(settings.reconcile_interval, *_SAMPLE_SECONDS)
    return [pushing, *finding, *(meter.run(period) for meter in meters)]


async def _run_and_give_back(agent: NodeAgent | AgentPool, restart: RestartTrigger | None) -> None:
    """Run the agent, and on cancellation stop it gently, so that no pass is cut short.

    For a restart it gives nothing back: the next agent goes on from the journal, as after a kill.
    """
    running = asyncio.create_task(agent.run())
    try:
        async with in_background(*([_fail_when_due(restart)] if restart else [])):
            await asyncio.shield(running)
    except _RestartNeeded:
        running.cancel()
        raise
    except BaseException:
        agent.stop()
        raise
    finally:
        await asyncio.wait([running], timeout=_GIVE_BACK_SECONDS)
        if running.cancel():
            log.warning("out of time while giving back; the journal keeps what is left")


async def _fail_when_due(restart: RestartTrigger) -> None:
    await restart.due.wait()
    raise _RestartNeeded(
        f"{restart.cause}; exiting to be restarted in a new container, with all limits in force"
    )
