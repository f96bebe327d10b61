"""How one node's GPU ceiling is divided among its cards."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.nodecontrol.gpu_shares import GpuCeilingDivider, GpuDemand, GpuReading, share_out


@pytest.mark.parametrize(
    ("ceiling", "limits"),
    [(100, [200, 200, 200]), (800, [300, 300, 200]), (1100, [400, 400, 300]), (5000, [400] * 3)],
)
def test_busy_cards_are_served_first(ceiling, limits):
    cards = {index: GpuDemand(200, 400 if index < 2 else 200, 400) for index in range(3)}
    assert list(share_out(ceiling, cards).values()) == limits


def test_a_heavy_job_that_follows_a_light_one_on_a_squeezed_node_is_not_starved():
    divider, limits = GpuCeilingDivider(), dict.fromkeys("abcd", 700)
    for now in range(0, 120, 20):
        draws = dict.fromkeys("abcd", 650) | ({} if now else {"a": 210})
        cards = {k: GpuReading(200, 700, w, min(draws[k], w), None) for k, w in limits.items()}
        limits, _ = divider.divide(2000, cards, now)
    assert list(limits.values()) == [500] * 4


@given(
    st.lists(st.tuples(*[st.integers(50, 700)] * 3).map(sorted)),
    st.sets(st.integers(0, 5)),
    st.floats(0, 6000),
)
def test_cards_stay_in_their_range_and_use_their_ceiling_to_the_watt(figures, standard, ceiling):
    cards = {index: GpuDemand(*own, index in standard) for index, own in enumerate(figures)}
    limits = share_out(ceiling, cards)
    if any(limits[i] < card.wanted for i, card in cards.items() if not card.standard):
        assert all(limits[i] == card.least for i, card in cards.items() if card.standard)
    assert all(card.least <= limits[index] <= card.most for index, card in cards.items())
    usable = np.clip(ceiling, sum(f[0] for f in figures), sum(f[2] for f in figures))
    assert 0 <= usable - sum(limits.values()) <= len(cards)


def test_demand_rises_at_once_falls_late_and_survives_a_squeeze():
    divider, wants = GpuCeilingDivider(), []
    readings = [(0, 200, 200), (20, 300, 400), (40, 90, 400), (220, 280, 400), (240, 250, 250)]
    for now, draw, limit in [*readings, (260, 310, 310)]:
        _, held = divider.divide(400, {"a": GpuReading(200, 400, limit, draw, None)}, now)
        wants.append(held.wanted_watts)
    assert wants == [400, 400, 400, 310, 310, 400]
