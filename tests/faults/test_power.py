"""The verdicts on power budgets, and the end of each excuse, on made-up histories."""

import pytest

from tests.faults.histories import GPU, History, machine
from tests.faults.power import (
    BOOT,
    JOINED,
    LOWERED,
    MEASURES,
    RESET,
    SINGLE,
    UNEXCUSED,
    WALL,
    WORST_CASE,
)

OTHER = "gpu-1"
FLOOR = 750 + 2 * 100 + 4 * 200  # of one node: its host, its sockets and its cards
CEILINGS = {name: {"cpuWattsPerSocket": 100, "gpuWatts": 800} for name in (GPU, OTHER)}
RESETTING = [f"reset-{GPU}"]


def capped(name=GPU, cards=200, **details):
    return machine(name, **{"socket": 100, "cards": cards} | details)


class Rack(History):
    def lasts(self, seconds, *machines, limit=FLOOR, members=(GPU,), **details):
        terms = {"gpu-rack": (limit, members)}
        return super().lasts(seconds, *machines, terms=terms, ceilings=CEILINGS, **details)

    @property
    def budget(self):
        return self.checker.budgets["gpu-rack"]


@pytest.fixture
def rack():
    rack = Rack()
    assert not rack.lasts(12, capped())
    return rack


@pytest.mark.parametrize(
    ("hardware", "measure"), [(capped(cards=201), WORST_CASE), (capped(wall=FLOOR + 1), WALL)]
)
def test_a_budget_holds_whatever_is_down(rack, hardware, measure):
    assert rack.lasts(3, hardware, down=["controller", "etcd", f"agent-{GPU}"]) == {"budget"}
    assert rack.budget.seconds_over == {each: {} for each in MEASURES} | {measure: {UNEXCUSED: 2}}


@pytest.mark.parametrize(("cards", "percent"), [(349, 134), (700, 214)])
@pytest.mark.parametrize("state", ["On", "PoweringOn", "PoweringOff"])
def test_a_node_that_never_ends_its_reset_is_seen_in_full(rack, cards, percent, state):
    hardware = capped(cards=cards, wall=FLOOR + 4 * (cards - 200), state=state)
    down, cause = (RESETTING, RESET) if state == "On" else ((), BOOT)
    assert not rack.lasts(60, hardware, down=down)
    assert rack.lasts(520, hardware, down=down) == {"budget", "ceiling after a reset"}
    rack.lasts(1, capped())
    for measure in MEASURES:
        assert round(100 * rack.budget.peak[measure]) == percent
        assert rack.budget.seconds_over[measure] == {cause: 61, UNEXCUSED: 519}


def test_a_reset_is_excused_for_ten_seconds_but_reported(rack):
    assert not rack.lasts(5, capped(cards=700), down=RESETTING)
    assert not rack.lasts(10, capped(cards=700))
    assert rack.budget.peak[WORST_CASE] == 3750 / FLOOR
    assert rack.budget.seconds_over[WORST_CASE] == {RESET: 14}
    assert rack.lasts(2, capped(cards=700)) == {"ceiling after a reset", "budget"}


def test_another_reset_does_not_restart_the_deadline(rack):
    for _ in range(2):
        rack.lasts(1, capped(cards=700), down=RESETTING)
        assert not rack.lasts(5, capped(cards=700))
    rack.lasts(1, capped(cards=700), down=RESETTING)
    assert "budget" in rack.lasts(2, capped(cards=700))


def test_resets_that_are_each_mended_in_time_are_not_excused_for_ever(rack):
    for cycle in range(8):
        assert not rack.broken, cycle
        rack.lasts(1, capped(cards=700), down=RESETTING)
        rack.lasts(7, capped(cards=700))
        rack.lasts(2, capped())
    assert rack.broken == {"budget"}


@pytest.mark.parametrize(
    "hardware",
    [
        [capped(cards=700), capped(OTHER, cards=201)],
        [capped(cards=700, socket=101), capped(OTHER)],
        [capped(cards=700, wall=3751), capped(OTHER, wall=FLOOR)],
    ],
    ids=["another node", "its CPUs", "more at the wall than its limits allow"],
)
def test_a_reset_of_gpus_excuses_only_those(hardware):
    rack, terms = Rack(), {"limit": 2 * FLOOR, "members": (GPU, OTHER)}
    rack.lasts(12, capped(), capped(OTHER), **terms)
    assert not rack.lasts(3, capped(cards=700), capped(OTHER), down=RESETTING, **terms)
    assert rack.lasts(2, *hardware, down=RESETTING, **terms) == {"budget"}


def test_a_boot_excuses_only_what_is_above_the_floor():
    rack, terms = Rack(), {"limit": 2 * FLOOR, "members": (GPU, OTHER)}
    booting = machine(GPU, state="PoweringOn")
    assert not rack.lasts(15, booting, capped(OTHER), **terms)
    assert rack.lasts(2, booting, capped(OTHER, cards=201), **terms) == {"budget"}


def test_an_outage_pauses_the_deadline_of_a_lower_limit(rack):
    high = capped(cards=300)
    assert not rack.lasts(5, high, limit=FLOOR + 400)
    assert not rack.lasts(6, high)
    assert not rack.lasts(30, high, down=["controller"])
    assert not rack.lasts(5, high)
    assert rack.budget.seconds_over[WORST_CASE] == {LOWERED: 40}
    assert rack.lasts(2, high) == {"budget"}


def test_no_outage_excuses_a_lower_limit_for_over_a_minute(rack):
    rack.lasts(1, capped(cards=300), limit=FLOOR + 400)
    assert not rack.lasts(60, capped(cards=300), down=["etcd"])
    assert rack.lasts(3, capped(cards=300), down=["etcd"]) == {"budget"}


def test_the_old_limit_holds_meanwhile(rack):
    assert rack.lasts(2, capped(cards=201), limit=FLOOR - 100, down=["controller"]) == {"budget"}


def test_a_limit_that_keeps_falling_does_not_put_off_the_first_fall(rack):
    high = capped(cards=700)
    rack.lasts(1, high, limit=3750)
    for second in range(11):
        assert not rack.lasts(1, high, limit=2800 - second)
    assert rack.lasts(2, high, limit=2700) == {"budget"}


def test_a_limit_that_keeps_returning_is_not_excused_for_ever(rack):
    for cycle in range(7):
        assert not rack.broken, cycle
        rack.lasts(1, capped(cards=700), limit=3750)
        rack.lasts(9, capped(cards=700))
    assert rack.broken == {"budget"}


def test_a_new_member_excuses_its_own_watts_for_ten_seconds(rack):
    both = {"members": (GPU, OTHER)}
    assert not rack.lasts(11, capped(), **both)
    assert rack.budget.seconds_over[WORST_CASE] == {JOINED: 10}
    assert rack.lasts(2, capped(), **both) == {"budget"}


def test_a_new_member_excuses_no_other(rack):
    assert rack.lasts(2, capped(cards=201), members=(GPU, OTHER)) == {"budget"}


def test_a_single_reading_is_excused_once_in_ten_seconds(rack):
    rack.lasts(1, capped(cards=250))
    assert not rack.lasts(10, capped())
    rack.lasts(1, capped(cards=250))
    assert not rack.lasts(1, capped())
    assert rack.budget.seconds_over[WORST_CASE] == {SINGLE: 2}
    assert rack.lasts(1, capped(cards=250)) == {"budget"}
