import pytest

from joulie.api.units import WattRange
from joulie.control.facts import NodeFacts


@pytest.fixture
def gpu_node():
    """Two 360 W sockets and four 400 W GPUs."""
    return NodeFacts(
        reported=True,
        cpu_model="AMD_EPYC_9654",
        sockets=2,
        cores=192,
        socket_range=WattRange(0, 360),
        cpu_cap_per_socket=True,
        gpu_model="NVIDIA_H100_NVL",
        gpu_count=4,
        gpu_domains=4,
        gpu_range=WattRange(200, 400),
        gpu_controllable=True,
    )
