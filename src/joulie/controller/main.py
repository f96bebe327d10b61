"""Wires the controller together, and lets it work only while it leads."""

import logging
import socket
import time
import uuid
from collections.abc import Callable, Mapping

import aiohttp

from joulie.controller.budgets.controller import BudgetController, Dependencies, watch_budgets
from joulie.controller.budgets.metrics import Metrics as BudgetMetrics
from joulie.controller.cluster import MANAGER, ClusterCache
from joulie.controller.facility import FacilityMeter
from joulie.controller.inputs import InputLog
from joulie.controller.metrics import Metrics
from joulie.controller.power import PowerMeter
from joulie.controller.power_sources import choose_source
from joulie.controller.reconciler import Meters, Reconciler
from joulie.controller.settings import Settings
from joulie.controller.sleep.controller import NodePowerController
from joulie.controller.writer import Writer
from joulie.controller.writes import WriteExecutor
from joulie.devices.redfish import Redfish
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.kube.events import EventRecorder
from joulie.kube.lease import Election
from joulie.kube.throttle import RateLimit
from joulie.service.http import listening, new_registry, operations_app
from joulie.service.lifecycle import Work, in_background

log = logging.getLogger(__name__)

# Events have a limit of their own, so that they never take a cap's turn.
_EVENT_LIMIT = RateLimit(qps=2, burst=25)


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    credentials = await find_credentials(environ)
    registry = new_registry()
    metrics = Metrics(registry)
    async with (
        KubeClient(credentials, MANAGER) as client,  # the writer applies the rate limit
        KubeClient(credentials, MANAGER, _EVENT_LIMIT) as event_client,
        KubeClient(credentials, MANAGER, settings.rate_limit) as sleep_client,
        aiohttp.ClientSession() as session,
    ):
        meters = _meters(session, settings, metrics)
        cluster = ClusterCache(client, settings)
        budgets = watch_budgets(client)
        around = Dependencies(settings, client, cluster, budgets, meters, BudgetMetrics(registry))
        metrics.malformed = lambda: {i.resource.kind: i.malformed for i in cluster.informers}

        async def lead(still_leading: Callable[[], bool]) -> None:
            events = EventRecorder(event_client)
            keeper = BudgetController(around, events, still_leading)

            def may_write() -> bool:
                return still_leading() and cluster.can_plan(time.monotonic())

            writes = WriteExecutor(client, cluster, events, metrics, settings.profile_label)
            writer = Writer(cluster, writes, metrics, settings.rate_limit, may_write)
            sleeper = NodePowerController(
                sleep_client, Redfish(session), cluster, settings, events, may_write
            )
            async with in_background(events.run(), keeper.run()):
                await Reconciler(settings, cluster, meters, writer, sleeper, metrics).run()

        app = operations_app(registry, cluster.synced)
        async with (
            listening(app, settings.metrics_address, "METRICS_ADDR"),
            # A standby watches too, so that it is ready to lead.
            in_background(*cluster.watches(), budgets.informer.run()),
        ):
            if settings.leader_elect:
                identity = f"{socket.gethostname()}_{uuid.uuid4()}"
                await _campaign(Election(client, settings.namespace, MANAGER, identity), lead)
            else:
                await lead(lambda: True)


async def _campaign(election: Election, lead: Callable[[Callable[[], bool]], Work]) -> None:
    try:
        while True:
            log.info("standing by")
            await election.acquire()
            log.info("leading")
            async with in_background(lead(election.held)):
                await election.keep()
            log.warning("the Lease is lost, and writing has stopped")
    finally:
        await election.resign()


def _meters(session: aiohttp.ClientSession, settings: Settings, metrics: Metrics) -> Meters:
    source = choose_source(session, settings.node_power, settings.prometheus, InputLog(metrics))
    power = PowerMeter(source, metrics, whole_host=settings.node_power.scope == "host")
    if not settings.facility.enabled:
        return Meters(power, None)
    return Meters(power, FacilityMeter(session, settings.facility, settings.prometheus, metrics))
