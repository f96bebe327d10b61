"""Writes and pushes the emulator's snapshots and events. A tick only hands them over."""

import asyncio
import logging
import socket
import time
from collections import deque
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from joulie.service.lifecycle import in_background
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, SimEvent
from joulie.sim.simulator.export.points import OtlpResources, count_points
from joulie.sim.simulator.export.records import resource_logs
from joulie.sim.simulator.export.settings import ExportSettings
from joulie.sim.simulator.files import LogFile
from joulie.sim.simulator.metrics import Metrics
from joulie.telemetry.otlp import MetricsRequest
from joulie.telemetry.push import RESOURCES_PER_REQUEST, Pusher

log = logging.getLogger(__name__)

MAX_WAITING_RECORDS = 2048
_RECORDS_PER_REQUEST = 512
_GATHER_SECONDS = 0.2
_NO_RECEIVER = 404


class OtlpSender:
    """Sends snapshots as OTLP metrics and events as OTLP logs, to files and to endpoints.

    Metrics are never queued. Events wait for the logs endpoint, and the oldest are dropped first. A
    404 from it, which is what Prometheus answers, turns the push of logs off.
    """

    def __init__(
        self, settings: ExportSettings, directory: Path | None, cluster: str, metrics: Metrics
    ) -> None:
        self.resources = OtlpResources(settings.push, cluster)
        self._own_resource = self.resources.of_instance(settings.instance or socket.gethostname())
        self._push, self._log_push = settings.push, settings.logs.over(settings.push)
        self._logs_url = self._log_push.url
        self._metrics = metrics
        self._event_file = self._metric_file = None
        if directory:
            self._event_file = LogFile(directory / "events.jsonl")
            if settings.file_metrics:
                self._metric_file = LogFile(directory / "metrics.jsonl")
        self._snapshots: asyncio.Queue[EmulatorSnapshot] = asyncio.Queue(maxsize=1)
        self._records: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING_RECORDS)
        self._to_write, self._to_push = asyncio.Event(), asyncio.Event()

    def take_snapshot(self, snapshot: EmulatorSnapshot) -> None:
        """Offer a snapshot for the next export, in place of one that still waits."""
        self._discard_snapshot()
        self._snapshots.put_nowait(snapshot)

    def take_event(self, event: SimEvent) -> None:
        """Count an event, and queue it for the file and the logs endpoint."""
        self._metrics.events.labels(event.name).inc()
        resource = self.resources.of_node(event.node) if event.node else self._own_resource
        record = resource_logs(event, resource)
        if self._event_file:
            self._event_file.add(msgspec.json.encode({"resourceLogs": [record]}))
            self._to_write.set()
        if self._logs_url:
            if len(self._records) == MAX_WAITING_RECORDS:
                self._metrics.otlp_dropped_points.labels("logs").inc()
            self._records.append(record)
            self._to_push.set()

    async def run(self) -> None:
        """Write and push until cancelled."""
        async with (
            aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
            in_background(
                self._export_metrics(Pusher(session, self._push)),
                self._push_logs(Pusher(session, self._log_push)),
            ),
        ):
            await self._write_events()

    async def _write_events(self) -> None:
        try:
            while True:
                await _gather(self._to_write)
                if self._event_file:
                    await self._event_file.flush()
        finally:
            if self._event_file:
                await self._event_file.flush()

    async def _export_metrics(self, pusher: Pusher) -> None:
        while self._push.url or self._metric_file:
            # Wait for a new step: a counter stamped later than it was read would distort rates.
            self._discard_snapshot()
            snapshot = await self._snapshots.get()
            next_due = time.monotonic() + self._push.interval
            await self._export(snapshot, pusher, next_due)
            await asyncio.sleep(next_due - time.monotonic())

    async def _export(self, snapshot: EmulatorSnapshot, pusher: Pusher, next_due: float) -> None:
        failing = False
        for start in range(0, len(snapshot.nodes), RESOURCES_PER_REQUEST):
            batch = [] if start else [self.resources.facility_metrics(snapshot)]
            for node in snapshot.nodes[start : start + RESOURCES_PER_REQUEST]:
                batch.append(self.resources.node_metrics(node, snapshot))
                await asyncio.sleep(0)
            body, points = msgspec.json.encode(MetricsRequest(batch)), sum(map(count_points, batch))
            if self._metric_file:
                self._metric_file.add(body)
                await self._metric_file.flush()
            if failing and time.monotonic() > next_due:
                self._count("metrics", "dropped", 0, points)  # the next export replaces it
            elif url := self._push.url:
                failing = not await self._send(pusher, "metrics", url, body, points)

    async def _push_logs(self, pusher: Pusher) -> None:
        while url := self._logs_url:
            if not self._records:
                await _gather(self._to_push)
                continue
            count = min(len(self._records), _RECORDS_PER_REQUEST)
            batch = [self._records.popleft() for _ in range(count)]
            await self._send(
                pusher, "logs", url, msgspec.json.encode({"resourceLogs": batch}), count
            )
            if pusher.status == _NO_RECEIVER:
                log.warning("the OTLP endpoint has no logs receiver, so logs are not pushed")
                self._logs_url = None
                self._metrics.otlp_dropped_points.labels("logs").inc(len(self._records))
                self._records.clear()

    async def _send(self, pusher: Pusher, signal: str, url: str, body: bytes, points: int) -> bool:
        result = await pusher.send(url, body, [_NO_RECEIVER] if signal == "logs" else [])
        lost = points if result == "error" else min(points, pusher.rejected)
        self._count(signal, result, points - lost, lost)
        return result != "error"

    def _count(self, signal: str, result: str, accepted: int, lost: int) -> None:
        self._metrics.otlp_requests.labels(signal, result).inc()
        self._metrics.otlp_points.labels(signal).inc(accepted)
        self._metrics.otlp_dropped_points.labels(signal).inc(lost)

    def _discard_snapshot(self) -> None:
        if self._snapshots.full():
            self._snapshots.get_nowait()


async def _gather(arrived: asyncio.Event) -> None:
    """Wait for something to arrive, and a moment longer for what follows it."""
    await arrived.wait()
    await asyncio.sleep(_GATHER_SECONDS)
    arrived.clear()
