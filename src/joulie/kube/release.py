"""The release marker. While it exists, every component undoes its changes and makes no more.

It is a ConfigMap in `kube-system`: that exists in every cluster, needs no CRD, outlives an
uninstall, and can be granted by name.
"""

from collections.abc import Callable

from joulie.api.core import ConfigMap
from joulie.kube.client import KubeClient, Scope
from joulie.kube.errors import Conflict
from joulie.kube.informer import Informer
from joulie.kube.resources import CONFIG_MAPS

MARKER_NAMESPACE = "kube-system"
MARKER_NAME = "joulie-release"

_NOTE = "While this exists, Joulie undoes its changes and makes no more. Run `joulie resume`."


class ReleaseWatch:
    """Watches the release marker, and calls `on_change` when it comes or goes."""

    def __init__(self, client: KubeClient, on_change: Callable[[], None]) -> None:
        self._informer: Informer[ConfigMap, str] = Informer(
            client,
            CONFIG_MAPS,
            lambda marker: marker.metadata.uid,
            Scope.named(MARKER_NAME, MARKER_NAMESPACE),
            lambda *_: on_change(),
        )

    async def run(self) -> None:
        """Watch until cancelled."""
        await self._informer.run()

    @property
    def known(self) -> bool:
        """Whether the marker has been looked for. A role that may not read it carries on."""
        return self._informer.synced.is_set() or self._informer.ever_forbidden

    @property
    def release_id(self) -> str | None:
        """The uid of the marker in force, which a confirmation cites; `None` without one."""
        return self._informer.items.get(f"{MARKER_NAMESPACE}/{MARKER_NAME}")


async def set_marker(client: KubeClient) -> str:
    """Create the marker and return its uid. One that exists is kept, with its confirmations."""
    body = {"metadata": {"name": MARKER_NAME}, "data": {"version": "1", "note": _NOTE}}
    try:
        marker = await client.create(CONFIG_MAPS, body, MARKER_NAMESPACE)
    except Conflict:
        marker = await client.get(CONFIG_MAPS, MARKER_NAME, MARKER_NAMESPACE)
    return marker.metadata.uid


async def marker_uid(client: KubeClient) -> str | None:
    """Read the marker's uid, or return `None` if the cluster is not released."""
    marker = await client.find(CONFIG_MAPS, MARKER_NAME, MARKER_NAMESPACE)
    return marker.metadata.uid if marker else None


async def clear_marker(client: KubeClient) -> bool:
    """Delete the marker, and say whether there was one."""
    found = await marker_uid(client) is not None
    await client.delete(CONFIG_MAPS, MARKER_NAME, MARKER_NAMESPACE)
    return found
