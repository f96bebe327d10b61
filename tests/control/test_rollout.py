from hypothesis import given
from hypothesis import strategies as st

from joulie.api.twin import Scheduling, TwinSpec
from joulie.control.rollout import ObservedNode, Step, steps_towards

PERFORMANCE = TwinSpec("n", "performance", scheduling=Scheduling(draining=False))
DRAINING = TwinSpec("n", "eco", scheduling=Scheduling(draining=True))
ECO = TwinSpec("n", "eco", scheduling=Scheduling(draining=False))


def take(step, wanted, node):
    if step in (Step.LIFT_CAPS, Step.SET_SPEC):
        return node._replace(spec=wanted, twin_is_ours=True)
    clear = wanted.profile == "eco"
    return node._replace(label=wanted.profile, label_is_ours=True, clear_of_performance_pods=clear)


@given(st.lists(st.sampled_from([PERFORMANCE, DRAINING, ECO]), min_size=1), st.randoms())
def test_a_capped_node_is_labelled_eco_however_plans_and_writes_interleave(plans, chance):
    node = ObservedNode(None, False, None, False, False)
    for wanted in plans:
        for _ in range(chance.randint(0, 2)):
            if steps := steps_towards(wanted, node):
                node = take(chance.choice(steps), wanted, node)
                assert node.spec != ECO or node.label == "eco"
    for _ in range(2):
        for step in steps_towards(plans[-1], node):
            node = take(step, plans[-1], node)
    assert (node.spec, node.label) == (plans[-1], plans[-1].profile)
    assert steps_towards(plans[-1], node) == []


def test_lifting_a_cap_is_the_most_urgent_write():
    assert steps_towards(DRAINING, ObservedNode(ECO, True, "eco", True, False)) == [min(Step)]
