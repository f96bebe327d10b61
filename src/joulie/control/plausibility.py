"""The most power that a node can be believed to draw. Exporters do report megawatts."""

from joulie.api.units import Watts
from joulie.control.facts import NodeFacts

_TIMES_RATED = 2
# Assumed, and generous: they stand in only where the rating is unknown.
_LARGEST_SOCKET: Watts = 500.0
_LARGEST_GPU: Watts = 1500.0
_LARGEST_NODE: Watts = 25_000.0
_REST_OF_HOST: Watts = 500.0


def most_believable(facts: NodeFacts, *, whole_host: bool) -> Watts:
    if not facts.reported:
        return _LARGEST_NODE
    cpus = facts.cpu_tdp
    if facts.socket_range is None:
        cpus = max(cpus, _LARGEST_SOCKET * facts.sockets)
    gpus = facts.gpu_tdp or _LARGEST_GPU * facts.gpu_domains
    return _TIMES_RATED * (cpus + gpus) + _REST_OF_HOST * whole_host
