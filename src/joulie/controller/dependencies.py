"""What the controller's loops share."""

from dataclasses import dataclass

from joulie.controller.cache import ClusterCache
from joulie.controller.metrics import Metrics
from joulie.controller.settings import Settings
from joulie.service.clock import Clock


@dataclass(frozen=True)
class Dependencies:
    """The parts that outlast a term as leader."""

    settings: Settings
    clock: Clock
    cache: ClusterCache
    metrics: Metrics
