"""A short campaign. Its deadlines only bound a failure; `make faults` holds the real ones."""

import pytest

from tests.faults.campaign import open_campaign
from tests.faults.power import WORST_CASE
from tests.support.scratch import scratch_directory


def outdate_the_first_deletion(people):
    """Others write to a Node at any time, so also between its reading and its deletion."""

    def delete_node(node):
        del people.delete_node
        people.relabel(node["metadata"]["name"], {"example.com/written": "meanwhile"})
        people.delete_node(node)

    people.delete_node = delete_node


@pytest.mark.usefixtures("binaries")
@pytest.mark.timeout(900)
def test_every_promise_holds_through_a_burst_of_faults_and_a_release():
    burst = [
        ("kill a service", "controller"),
        ("kill a service", "agent-gpu-0"),
        ("pause a service", "guard-web-0"),
        ("expire watches", "nodehardwares"),
        ("reload a driver", "gpu-1"),
        ("delete a twin", "gpu-0"),
        ("delete a node", "web-0"),
        ("cordon a node", "gpu-2"),
        ("change a limit", "gpu-rack"),
        ("skew a clock", "clock-agent-gpu-1"),
        ("fill a disk", "disk-gpu-1"),
    ]
    with scratch_directory() as directory, open_campaign(directory, 1, print, 60) as campaign:
        campaign.converge()
        outdate_the_first_deletion(campaign.people)
        campaign.burst_of(*burst)
        campaign.release()
    assert campaign.failures == []
    assert campaign.done.total() == len(burst)
    assert campaign.checker.budgets["gpu-rack"].peak[WORST_CASE] > 0.9
