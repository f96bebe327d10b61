"""The presets for observing, a pilot and enforcing everywhere, and what the notes say to expect."""

import pytest
import yaml

from joulie.sim.replay.policies import ADAPTIVE_PRESET, replay_policy
from joulie.sim.replay.settings import DECIDING, ReplaySettings
from tests.charts.test_replayed_values import by_variable, installed
from tests.support.helm import CHARTS

EVERY_LEVER = {
    "policy": {"type": "adaptive", "sleep": {"enabled": True}, "adaptive": {"consolidate": True}},
    "demandResponse": {"suspendJobs": True},
}


def preset(name):
    return CHARTS / "joulie" / "presets" / f"{name}.yaml"


def settings(helm, name, values=None):
    manifests = helm.render("joulie", values, f"--values={preset(name)}")
    return installed(manifests, "controller"), installed(manifests, "agent")


def notes(install, values):
    return " ".join(install("joulie", values).notes.split())


def test_everywhere_installs_what_replay_predicts_for_it(helm):
    nothing_set = ReplaySettings()
    replayed = replay_policy(ADAPTIVE_PRESET, nothing_set).installation(nothing_set)
    controller, agent = settings(helm, "everywhere")
    for key, real, expected in (
        ("controllerManager", controller, replayed.controller),
        ("agent", agent, replayed.agent),
    ):
        names = DECIDING[key] - {"NODE_NAME", "POD_NAMESPACE"} | {"POLICY_TYPE"}
        real, expected = by_variable(real), by_variable(expected)
        assert {n: real.get(n) for n in names} == {n: expected.get(n) for n in names}


@pytest.mark.parametrize(
    ("name", "writes", "selector", "disturbs", "levers"),
    [
        ("observe", False, "", False, {"limits", "placement", "sleep", "consolidation"}),
        ("pilot", True, "joulie.io/enforce=true", False, {"limits"}),
        ("everywhere", True, "", True, {"limits", "placement", "sleep", "consolidation"}),
    ],
)
def test_only_the_last_step_taints_nodes_or_stops_pods(
    helm, name, writes, selector, disturbs, levers
):
    controller, agent = settings(helm, name, EVERY_LEVER)
    planning = controller.planning
    assert (planning.governors.control, agent.governors.enabled) == ("gpu", True)
    assert (not agent.simulate_only, planning.nodes.enforce_selector.text) == (writes, selector)
    evicts = planning.adaptive.consolidation.enabled
    assert {controller.sleeps, controller.steers, evicts, planning.suspends_jobs} == {disturbs}
    assert controller.levers == levers


def test_the_notes_say_what_the_chosen_settings_will_do(install):
    assert "saves little, a few percent at most" in (default := notes(install, {}))
    assert "can slow jobs by a quarter or more" in default

    bare = notes(install, {"policy": {"type": "adaptive", "adaptive": {"maxSlowdown": "5%"}}})
    assert "by at most 5%" in bare
    assert "GOVERNOR_CONTROL=gpu and agent.env.GOVERNOR_WRITES=true." in bare
    assert "needs policy.sleep.enabled" in bare

    half = notes(install, EVERY_LEVER | {"agent": {"env": {"GOVERNOR_WRITES": "yes"}}})
    assert "set controllerManager.env.GOVERNOR_CONTROL=gpu. - Pods are packed" in half

    pilot = notes(install, yaml.safe_load(preset("pilot").read_text()))
    assert pilot.startswith("This is a pilot")
    assert "kubectl label node NAME joulie.io/enforce=true" in pilot
    assert "GPUs get clock ceilings" in pilot
    assert "a quarter" not in pilot


def test_the_notes_speak_of_a_pilot_exactly_if_the_controller_has_one(install):
    assert "pilot:" not in notes(install, {"pilot": {"nodeSelector": " "}})
    direct = {"controllerManager": {"env": {"ENFORCE_NODE_SELECTOR": "a in (b, c),!d,e!=f"}}}
    assert "A pilot powers no node off" in notes(install, EVERY_LEVER | direct)


def test_a_selector_that_would_stop_the_controller_is_refused(helm):
    values = {"pilot": {"nodeSelector": "joulie.io/enforce: true"}}
    assert "is not a label selector like" in helm.refusal("joulie", values)
