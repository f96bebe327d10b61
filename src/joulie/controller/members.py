"""A planned node: what is known of it, and what a policy says of it."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from joulie.api import labels
from joulie.api.catalog import Catalog
from joulie.api.hardware import HardwareStatus
from joulie.api.hosts import Host
from joulie.api.times import parse_time
from joulie.api.twin import AdaptiveStatus
from joulie.control.adaptive_limits import Limit
from joulie.control.columns import NodeClass
from joulie.control.conditions import Finding
from joulie.control.facts import NodeFacts, describe
from joulie.control.presets import Governors, governors_of
from joulie.control.topology import Place


class Member(NamedTuple):
    """Described once, for as long as its two objects stay the same."""

    node: Host
    hardware: HardwareStatus | None
    facts: NodeFacts
    governors: Governors
    heard_at: float | None
    place: Place

    @classmethod
    def of(
        cls, node: Host, hardware: HardwareStatus | None, catalog: Catalog, products: Sequence[str]
    ) -> "Member":
        name, tags = node.metadata.name, node.metadata.labels
        return cls(
            node,
            hardware,
            describe(node, hardware, catalog, products),
            governors_of(hardware),
            parse_time(hardware.updated_at) if hardware else None,
            Place(name, tags.get(labels.RACK, ""), tags.get(labels.COOLING_ZONE, "")),
        )


class Verdict(NamedTuple):
    node_class: NodeClass
    reason: Enum
    # From the adaptive policy only.
    limit: Limit | None = None
    sleep_allowed: Finding | None = None
    status: AdaptiveStatus | None = None
