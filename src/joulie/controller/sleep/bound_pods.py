"""Asks the API server which pods are on the nodes that are about to be powered off.

Design. The answer must be no older than the question, which a watch cannot promise. But a
consistent list of one node's pods may cost the server a scan of every pod in etcd. So all nodes
that ask together share one consistent list, and only one request is under way at a time.

The first page of that list fixes a resource version. The server's cache, which has an index of
pods by node, is then asked for each node's pods as of that version or later. With an old etcd the
cache reaches the version only when some pod changes. If none does, the list is read to its end.
"""

import asyncio
from collections.abc import Iterable

import msgspec

from joulie.api.core import Model, Object
from joulie.api.pod_details import UNFINISHED_PODS, DetailedPod
from joulie.kube.client import KubeClient, ListPage, Scope, decode
from joulie.kube.errors import Expired, KubeError, Malformed
from joulie.kube.resources import PODS


class _Spec(Model, frozen=True):
    """The one field of a pod's spec that says where it is."""

    node_name: str = ""


class _Placement(Model, frozen=True):
    """As little of a pod as tells its node."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


_Questions = dict[str, asyncio.Future[str]]  # by node


class BoundPods:
    """Consistent reads of the pods on nodes. They are made while `run` runs."""

    def __init__(self, client: KubeClient) -> None:
        self.waiting = 0  # the callers that have no answer yet
        self._client = client
        self._next: _Questions = {}
        self._asked = asyncio.Event()

    async def occupant(self, node: str) -> str:
        """The key of a pod on the node, or else an empty string. Raises `KubeError`.

        DaemonSet, static and finished pods do not count.
        """
        answer = self._next.setdefault(node, asyncio.get_running_loop().create_future())
        self._asked.set()
        self.waiting += 1
        try:
            return await answer
        finally:
            self.waiting -= 1

    async def run(self) -> None:
        """Work until cancelled."""
        while True:
            await self._asked.wait()
            self._asked.clear()
            # Whoever asks from now on waits for the next list, since this one is too old for them.
            questions, self._next = self._next, {}
            try:
                await self._answer(questions)
            except KubeError as exc:
                for answer in questions.values():
                    if not answer.done():
                        answer.set_exception(exc)

    async def _answer(self, questions: _Questions) -> None:
        cache_tried = False
        async for page in self._client.pages(PODS, Scope(fields=UNFINISHED_PODS)):
            _name_occupants(questions, page.items or ())
            if page.metadata.continue_token and not cache_tried:
                cache_tried = True
                if await self._answer_from_cache(questions, page.metadata.resource_version):
                    return
        for answer in questions.values():
            _settle(answer, "")

    async def _answer_from_cache(self, questions: _Questions, version: str) -> bool:
        """Returns false if the server's cache has not reached the version."""
        fresh = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        for node, answer in questions.items():
            # With a `limit`, some servers would read etcd after all.
            query = Scope(fields=f"spec.nodeName={node},{UNFINISHED_PODS}").query | fresh
            try:
                body = await self._client.request("GET", PODS.path(), query=query)
            except Expired:
                return False
            _name_occupants(questions, decode(body, ListPage).items or ())
            _settle(answer, "")
        return True


def _name_occupants(questions: _Questions, pods: Iterable[msgspec.Raw]) -> None:
    for pod in pods:
        answer = questions.get(decode(pod, _Placement).spec.node_name)
        if answer is not None and not _is_daemon_or_static(pod):
            _settle(answer, decode(pod, Object).metadata.key)


def _is_daemon_or_static(pod: msgspec.Raw) -> bool:
    try:
        return decode(pod, DetailedPod).is_daemon_or_static
    except Malformed:
        return False  # it keeps its own node awake, and no other


def _settle(answer: asyncio.Future[str], occupant: str) -> None:
    if not answer.done():
        answer.set_result(occupant)
