"""A loopback relay in front of the real API server, which can refuse requests and cut watches."""

import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.kubeconfig import ConfigOverrides


def kind_of(query):
    if "watch" in query:
        return "watch"
    if "resourceVersionMatch" in query:
        return "check"
    return "page" if "continue" in query else "list"


class ApiRelay:
    """`refusals` holds, by kind of request, the status and headers of its next answers."""

    def __init__(self, credentials, session):
        self.refusals = {}
        self.requests = []  # the kind and monotonic time of each
        self.skew = 0
        self.url = self.client = None
        self._credentials, self._session = credentials, session
        self._transport = self._upstream = None  # of the latest watch

    @property
    def kinds(self):
        return [kind for kind, _ in self.requests]

    def cut_watch(self):
        self._transport.abort()

    def end_watch(self):
        """As the server does when its time is up."""
        self._upstream.close()

    async def handle(self, request):
        kind, credentials = kind_of(request.query), self._credentials
        self.requests.append((kind, time.monotonic()))
        if refusals := self.refusals.get(kind):
            status, headers = refusals.pop(0)
            return web.Response(status=status, headers=headers)
        async with self._session.get(
            credentials.server + request.path_qs,
            headers={"Authorization": await credentials.authorization()},
            ssl=credentials.tls,
        ) as answer:
            date = formatdate(time.time() + self.skew, usegmt=True)
            response = web.StreamResponse(status=answer.status, headers={"Date": date})
            await response.prepare(request)
            if kind == "watch":
                self._transport, self._upstream = request.transport, answer
            with suppress(aiohttp.ClientError):
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response


@asynccontextmanager
async def api_relay(cluster):
    """Gives the relay. Its `client` is the product's own, as administrator."""
    kubeconfig = str(cluster.kubeconfig)
    async with aiohttp.ClientSession() as session:
        relay = ApiRelay(await from_kubeconfig(kubeconfig), session)
        async with RawTestServer(relay.handle) as server:
            relay.url = str(server.make_url(""))
            credentials = await from_kubeconfig(kubeconfig, ConfigOverrides(server=relay.url))
            async with KubeClient(credentials, "tests") as relay.client:
                yield relay
