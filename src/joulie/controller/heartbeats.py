"""Tells when an agent last reported, whatever the clock of its node says."""

from msgspec import field

from joulie.api.core import Model, ObjectMeta
from joulie.api.crds import API_VERSION
from joulie.api.hardware import NodeHardware
from joulie.api.times import parse_time
from joulie.api.units import Seconds
from joulie.kube.resources import Resource


class _Write(Model, frozen=True):
    """An entry of `managedFields`: when the API server last took a change from one writer."""

    subresource: str = ""
    time: str | None = None


class _Metadata(ObjectMeta, frozen=True):
    """An object's metadata with the times of its writes."""

    managed_fields: tuple[_Write, ...] = ()


class TimedHardware(NodeHardware, frozen=True, kw_only=True):
    """A NodeHardware with the times at which it was written."""

    metadata: _Metadata = field(default_factory=_Metadata)

    def silence(self, server_now: float) -> Seconds:
        """How long ago its status arrived, by the API server's clock."""
        writes = (
            each.time for each in self.metadata.managed_fields if each.subresource == "status"
        )
        # Someone may have cleared those entries, and then the node's own word is all there is.
        arrived_at = parse_time(max(filter(None, writes), default=self.status.updated_at))
        return max(0.0, server_now - (arrived_at or 0.0))


TIMED_HARDWARES = Resource(API_VERSION, "NodeHardware", "nodehardwares", TimedHardware)
