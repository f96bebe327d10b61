"""The extender's two HTTP apps: one for kube-scheduler, one for Prometheus."""

import asyncio
import logging
import time
from collections.abc import Callable

from aiohttp import web
from prometheus_client import generate_latest

from joulie.api.errors import InputError
from joulie.extender import wire
from joulie.extender.advice import Advisor
from joulie.extender.caches import Caches
from joulie.extender.debug import scoring_report
from joulie.extender.metrics import Metrics, VerbMetrics, node_gauges
from joulie.extender.settings import Settings
from joulie.service.http import METRICS_CONTENT_TYPE, new_registry, probe_routes

log = logging.getLogger(__name__)

BODY_SECONDS = 10.0
_TOO_LARGE = (
    f"the request is larger than {wire.MAX_BODY_BYTES >> 20} MiB; "
    "set nodeCacheCapable: true in the scheduler's configuration"
)
_NOT_SYNCED = "the caches have not synced with the API server yet; try again"


class Routes:
    def __init__(self, caches: Caches, settings: Settings) -> None:
        self._caches = caches
        self._settings = settings
        self._parser = wire.ArgsParser(settings.profile_label)
        self._advisor = Advisor(caches, settings)
        self._registry = new_registry()
        self._metrics = Metrics(self._registry)

    def scheduler_app(self) -> web.Application:
        app = web.Application(client_max_size=wire.MAX_BODY_BYTES)
        app.router.add_post("/filter", self._filter)
        app.router.add_post("/prioritize", self._prioritize)
        app.router.add_get("/debug/scoring", self._scoring)
        app.add_routes(probe_routes(self._is_ready))
        return app

    def operations_app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", self._scrape)
        app.add_routes(probe_routes(self._is_ready))
        return app

    def _is_ready(self) -> bool:
        return self._caches.is_ready(time.monotonic())

    async def _filter(self, request: web.Request) -> web.Response:
        def answer(question: wire.ExtenderArgs) -> bytes:
            return wire.filter_answer(question, self._advisor.refusals(question))

        return await self._serve(request, answer, self._metrics.filter)

    async def _prioritize(self, request: web.Request) -> web.Response:
        def answer(question: wire.ExtenderArgs) -> bytes:
            return wire.priority_answer(question, self._advisor.priorities(question, time.time()))

        return await self._serve(request, answer, self._metrics.prioritize)

    async def _serve(
        self,
        request: web.Request,
        answer: Callable[[wire.ExtenderArgs], bytes],
        metrics: VerbMetrics,
    ) -> web.Response:
        began = time.perf_counter()
        try:
            question = self._parser.parse(await _body(request))
        except TimeoutError:
            return self._refuse(408, f"the request did not arrive within {BODY_SECONDS:g} s")
        except InputError as exc:
            return self._refuse(413 if isinstance(exc, wire.TooLarge) else 400, str(exc))
        if not self._caches.can_answer:
            return self._refuse(503, _NOT_SYNCED)
        body = answer(question)
        metrics.observe(question.pod.performance, time.perf_counter() - began)
        return web.Response(body=body, content_type="application/json")

    async def _scoring(self, _: web.Request) -> web.Response:
        caches, now = self._caches, time.time()
        if not caches.can_answer:
            return self._refuse(503, _NOT_SYNCED)
        caches.holds.expire(now)
        report = scoring_report(caches.fleet, self._settings.score, caches.released, now)
        return web.Response(body=report, content_type="application/json")

    async def _scrape(self, _: web.Request) -> web.Response:
        caches = self._caches
        self._metrics.released.set(caches.released)
        for informer in caches.informers:
            self._metrics.note_cache(informer)
        body = generate_latest(self._registry)
        if caches.can_answer:
            body += await node_gauges(caches.fleet, time.time())
        return web.Response(body=body, headers={"Content-Type": METRICS_CONTENT_TYPE})

    def _refuse(self, status: int, cause: str) -> web.Response:
        self._metrics.refused.labels(status).inc()
        log.debug("refused a request: %s", cause, extra={"status": status})
        return web.json_response({"error": cause}, status=status)


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > wire.MAX_BODY_BYTES:
        raise wire.TooLarge(_TOO_LARGE)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge as exc:
        raise wire.TooLarge(_TOO_LARGE) from exc
    except (web.RequestPayloadError, ConnectionError) as exc:
        raise InputError("the request's body is cut short or wrongly encoded; resend it") from exc
