"""What the keeper makes of the controller's caches, which are filled by hand here."""

import time

import msgspec
import pytest

from joulie.api import labels
from joulie.api.hardware import NodeHardware
from joulie.api.hosts import Host, sleep_annotation
from joulie.api.times import format_time
from joulie.api.twin import SleepStatus
from joulie.config.settings import load
from joulie.control.budgets.ratings import NodeLiveness
from joulie.controller.budgets.survey import Survey
from joulie.controller.cluster import ClusterCache
from joulie.controller.settings import Settings
from tests.budgets.site import budget


def member(policy="static_partition", boot="first", sleep=None):
    settings = load(Settings, {"POLICY_TYPE": policy})
    caches = ClusterCache(None, settings)
    notes = {labels.SLEEP_RECORD: sleep_annotation(sleep)} if sleep else {}
    metadata = {"name": "n1", "resourceVersion": "1", "annotations": notes}
    node = {"metadata": metadata, "status": {"nodeInfo": {"bootID": boot}}}
    caches.wrote(msgspec.convert(node, Host))
    cpu = {"sockets": 2, "ceiling": {"id": "1", "devices": 2, "nodeBootId": "first"}}
    status = {"cpu": cpu, "updatedAt": format_time(time.time())}
    hardware = {"metadata": {"name": "n1"}, "spec": {"nodeName": "n1"}, "status": status}
    caches.hardware.items["n1"] = msgspec.convert(hardware, NodeHardware)
    return Survey(caches, settings).members({"n1": [budget(1000)]}, {}, time.time())[0]


@pytest.mark.parametrize("policy", ["static_partition", "adaptive"])
def test_a_confirmation_counts_until_the_next_boot(policy):
    assert member(policy).rating.cpu.held
    assert not member(policy, boot="second").rating.cpu.held


@pytest.mark.parametrize(
    ("phase", "liveness"), [("asleep", NodeLiveness.OFF), ("waking", NodeLiveness.DORMANT)]
)
def test_a_node_sleeps_on_without_its_twin(phase, liveness):
    assert member(sleep=SleepStatus(phase, power="off", boot_id="first")).liveness is liveness
