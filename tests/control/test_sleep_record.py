import pytest

from joulie.api.core import NodeSystemInfo
from joulie.api.hosts import Host, HostStatus, NodeCondition, is_up
from joulie.api.times import format_time
from joulie.api.twin import SleepStatus
from joulie.control.sleep_record import handed_back, needs_power_on, observed

TIMEOUT = 900


def host(boot="old", ready="True"):
    conditions = (NodeCondition("Ready", ready),)
    return Host(status=HostStatus(node_info=NodeSystemInfo(boot_id=boot), conditions=conditions))


def record(phase, power):
    return SleepStatus(phase, format_time(1000), power, "old")


@pytest.mark.parametrize(
    ("before", "boot", "off", "after"),
    [
        (("stopping", "shutdownRequested"), "old", False, ("stopping", "shutdownRequested")),
        (("stopping", "shutdownRequested"), "old", True, ("asleep", "off")),
        (("stopping", "shutdownRequested"), "new", None, ("waking", "restored")),
        (("failed", "shutdownRequested"), "old", True, ("failed", "off")),
        (("asleep", "off"), "old", None, ("asleep", "off")),
        (("asleep", "off"), "old", False, ("waking", "restored")),
        (("asleep", "off"), "new", True, ("waking", "restored")),
        (("failed", "restored"), "old", True, ("failed", "restored")),
    ],
)
def test_power_is_owed_only_for_our_own_shutdown(before, boot, off, after):
    seen = observed(record(*before), host(boot), off, now=2000)
    assert (seen.phase, seen.power) == after


def test_ready_from_the_boot_that_was_ended_does_not_count():
    waking = record("waking", "restored")
    assert not is_up(waking, host("old"))
    assert not is_up(waking, host("new", ready="False"))
    assert is_up(waking, host("new"))


@pytest.mark.parametrize(("ready", "end"), [("True", "awake"), ("Unknown", "failed")])
def test_a_shutdown_under_way_is_waited_for_before_the_marks_go(ready, end):
    stopping, node = record("stopping", "shutdownRequested"), host(ready=ready)
    assert handed_back(stopping, node, TIMEOUT, now=999 + TIMEOUT) == stopping
    overdue = handed_back(stopping, node, TIMEOUT, now=1000 + TIMEOUT)
    assert overdue.phase == "failed"
    assert handed_back(overdue, node, TIMEOUT, now=1001 + TIMEOUT).phase == end


@pytest.mark.parametrize(
    ("state", "ready", "sent_on"),
    [
        (("waking", "off"), "True", {True, None}),
        (("failed", "off"), "Unknown", {True, None}),
        (("failed", "shutdownRequested"), "Unknown", {None}),
        (("failed", "shutdownRequested"), "True", set()),
        (("stopping", "shutdownRequested"), "Unknown", set()),
        (("asleep", "off"), "Unknown", set()),
        (("failed", "restored"), "Unknown", set()),
    ],
)
def test_a_bmc_that_says_neither_on_nor_off_holds_no_power_on_back(state, ready, sent_on):
    sleep, node = record(*state), host(ready=ready)
    assert {off for off in (True, False, None) if needs_power_on(sleep, node, off)} == sent_on
