"""The extender's two HTTP apps: one for kube-scheduler, one for Prometheus."""

import logging
from collections.abc import Callable
from dataclasses import replace

from aiohttp import web
from prometheus_client import generate_latest

from joulie.api.errors import InputError
from joulie.extender import wire
from joulie.extender.bodies import BODY_SECONDS, Bodies, Busy
from joulie.extender.cache import ExtenderCache
from joulie.extender.debug import scoring_report
from joulie.extender.metrics import Metrics, NodeGauges, VerbMetrics
from joulie.extender.settings import Settings
from joulie.extender.verbs import Verbs
from joulie.service.clock import Clock
from joulie.service.http import METRICS_CONTENT_TYPE, new_registry, probe_routes

log = logging.getLogger(__name__)

# kube-scheduler compresses nothing, and a few compressed bytes can stand for very many.
_NO_DECOMPRESSION = {"auto_decompress": False}
_NOT_SYNCED = "the caches have not synced with the API server yet; try again"


class Routes:
    """The handlers of both apps."""

    def __init__(self, cache: ExtenderCache, settings: Settings, clock: Clock) -> None:
        self._cache = cache
        self._clock = clock
        self._parser = wire.ArgsParser(settings.scoring.nodes.profile_label)
        self._bodies = Bodies()
        self._verbs = Verbs(cache, settings)
        self._gauges = NodeGauges(cache.state, settings.scoring.staleness_threshold)
        self._registry = new_registry()
        self._metrics = Metrics(self._registry)

    def scheduler_app(self) -> web.Application:
        """The app that kube-scheduler calls."""
        app = web.Application(handler_args=_NO_DECOMPRESSION)
        app.router.add_post("/filter", self._filter)
        app.router.add_post("/prioritize", self._prioritize)
        app.router.add_post("/preempt", self._preempt)
        app.router.add_get("/debug/scoring", self._scoring)
        app.add_routes(probe_routes(self._is_ready))
        return app

    def operations_app(self) -> web.Application:
        """The app that serves metrics and probes."""
        app = web.Application(handler_args=_NO_DECOMPRESSION)
        app.router.add_get("/metrics", self._scrape)
        app.add_routes(probe_routes(self._is_ready))
        return app

    def _is_ready(self) -> bool:
        return self._cache.is_ready(self._clock.monotonic())

    async def _filter(self, request: web.Request) -> web.StreamResponse:
        def answer(args: wire.ExtenderArgs) -> bytes:
            return wire.filter_answer(args, self._verbs.filter(args, self._clock.now()))

        return await self._serve(request, self._parser.parse, answer, self._metrics.filter)

    async def _prioritize(self, request: web.Request) -> web.StreamResponse:
        def answer(args: wire.ExtenderArgs) -> bytes:
            scores = self._verbs.prioritize(args, self._clock.now())
            self._gauges.note(args, scores)
            return wire.priority_answer(args, scores.priorities.tolist())

        return await self._serve(request, self._parser.parse, answer, self._metrics.prioritize)

    async def _preempt(self, request: web.Request) -> web.StreamResponse:
        def answer(args: wire.ExtenderArgs) -> bytes:
            # A pod's age is told by the clock that stamped it.
            allowed = self._verbs.preempt(args, self._cache.server_time())
            return wire.preemption_answer(args, allowed)

        parse = self._parser.parse_preemption
        return await self._serve(request, parse, answer, self._metrics.preempt)

    async def _serve(
        self,
        request: web.Request,
        parse: Callable[[bytearray], wire.ExtenderArgs],
        answer: Callable[[wire.ExtenderArgs], bytes],
        metrics: VerbMetrics,
    ) -> web.StreamResponse:
        began = self._clock.monotonic()
        try:
            args = parse(await self._bodies.receive(request))
        except TimeoutError:
            return self._refuse(408, f"the request did not arrive within {BODY_SECONDS:g} s")
        except Busy as exc:
            return self._refuse(503, str(exc))
        except InputError as exc:
            return self._refuse(413 if isinstance(exc, wire.TooLarge) else 400, str(exc))
        if not self._cache.can_answer:
            return self._refuse(503, _NOT_SYNCED)
        if (pod := self._cache.state.admit(args.pod)) is not args.pod:
            args = replace(args, pod=pod)
        body = answer(args)
        metrics.observe(args.pod.demand.performance, self._clock.monotonic() - began)
        del args  # it holds the request's body, and sending may take long
        return await self._bodies.send(request, body)

    async def _scoring(self, request: web.Request) -> web.StreamResponse:
        cache, now = self._cache, self._clock.now()
        if not cache.can_answer:
            return self._refuse(503, _NOT_SYNCED)
        self._verbs.assumed.expire(now)
        report = scoring_report(self._verbs.plugin.scorer, now)
        return await self._bodies.send(request, report)

    async def _scrape(self, _: web.Request) -> web.Response:
        cache = self._cache
        self._metrics.released.set(cache.state.released)
        for informer in cache.informers:
            self._metrics.note_cache(informer)
        body = generate_latest(self._registry)
        if cache.can_answer:
            body += await self._gauges.text(self._clock.now())
        return web.Response(body=body, headers={"Content-Type": METRICS_CONTENT_TYPE})

    def _refuse(self, status: int, cause: str) -> web.Response:
        self._metrics.refused.labels(status).inc()
        log.debug("refused a request: %s", cause, extra={"status": status})
        return web.json_response({"error": cause}, status=status)
