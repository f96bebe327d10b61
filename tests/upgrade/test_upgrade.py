"""The manual's upgrade, from the released chart and code, while a power budget binds."""

import subprocess
import sys

import pytest

from joulie.api import labels
from tests.support.cluster import BUDGETS, HARDWARE, NODES, PODS, TWINS
from tests.support.helm import CHARTS
from tests.support.machine import Machine, put
from tests.support.released import ROOT
from tests.support.specs import pool
from tests.upgrade import recorder
from tests.upgrade.rig import CONTROL_NODE, NAMESPACE, open_site

FAST, ECO, SPARE = "fast-0", "eco-0", "spare-0"
AWAKE = (FAST, ECO)
WHOLE_NODE = {"cpu": "32", "nvidia.com/gpu": "4"}
BUDGET = f"{BUDGETS}/rack"
# The limit leaves room for the GPUs' eco cap, but not for the CPUs' rating. The cut leaves neither.
LIMIT, CUT, HOST_WATTS, LEAST_CPU_WATTS = 8400, 6000, 500, 100
FLOOR_WATTS, ASLEEP_WATTS = HOST_WATTS + 2 * LEAST_CPU_WATTS + 4 * 200, 25
# An administrator's own limits: two below Joulie's, which stay, and two above, which come back.
OWN_LIMITS = {
    f"{FAST}/sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw": 110_000_000,
    f"{ECO}/state/nvml/gpu0/power_limit_mw": 300_000,
    f"{ECO}/sys/class/powercap/intel-rapl:1/constraint_0_power_limit_uw": 260_000_000,
    f"{ECO}/state/nvml/gpu1/power_limit_mw": 680_000,
}
VALUES = {
    "policy": {
        "type": "adaptive",
        "sleep": {"enabled": True, "after": "0s", "recheck": "1s", "spare": 0},
    },
    "agent": {"env": {"RECONCILE_INTERVAL": "2s"}},
    "controllerManager": {
        "leaderElection": {"enabled": True},
        "nodeSelector": {"kubernetes.io/hostname": CONTROL_NODE},
        "env": {
            "NODE_POWER_SOURCE": "static",
            "PROMETHEUS_ADDRESS": "",
            "RECONCILE_INTERVAL": "1s",
        },
    },
}


@pytest.fixture
def site(binaries, released):
    pools = [pool("nvidia-h100-sxm-4gpu", name) for name in ("fast", "eco", "spare")]
    with open_site(binaries, pools, {"old": released, "new": ROOT}) as site:
        yield site


def lapses(history, node):
    """The states in which the node has no ceiling, or limits above every ceiling that it has had.

    The highest counts, because a lower one reaches the journal before it reaches the hardware.
    """
    found, socket_watts, gpu_watts = [], 0, 0
    for state in (states[node] for states in history):
        ceiling = state["ceiling"] or {}
        socket_watts = max(socket_watts, ceiling.get("cpuWattsPerSocket", 0))
        gpu_watts = max(gpu_watts, ceiling.get("gpuWatts", 0))
        lifted = not ceiling.keys() >= {"cpuWattsPerSocket", "gpuWatts"}
        if lifted or max(state["cpu"]) > socket_watts or sum(state["gpu"]) > gpu_watts:
            found.append(state)
    return found


def index_if_within_ceilings(history):
    """The index of the last state, unless an agent is still lowering its limits in it."""
    return not any(lapses(history[-1:], node) for node in AWAKE) and len(history) - 1


def worst_case(state):
    return HOST_WATTS + sum(state["cpu"] + state["gpu"]) if state["on"] else ASLEEP_WATTS


def limits(states):
    return {node: state["cpu"] + state["gpu"] for node, state in states.items()}


def is_guaranteed(site):
    budget = site.cluster.get(BUDGET)
    status, limit = budget["status"], budget["spec"]["limitWatts"]
    return (
        status["observedGeneration"] == budget["metadata"]["generation"]
        and {each["status"] for each in status["conditions"]} == {"True"}
        and sum(map(worst_case, site.history()[-1].values())) <= limit
    )


def has_eco_cap(site):
    spec = site.cluster.get(f"{TWINS}/{ECO}")["spec"]
    cap = spec["gpu"]["powerCap"]["capWattsPerGpu"]
    return spec["profile"] == "eco" and site.history()[-1][ECO]["gpu"] == [300, cap, cap, cap]


def originals(site, node):
    entries = site.cluster.get(f"{HARDWARE}/{node}")["status"]["journal"]["entries"]
    return {key: entry["original"] for entry in entries for key in entry["keys"]}


def sleep_record(site):
    node = site.cluster.get(f"{NODES}/{SPARE}")
    return (
        site.cluster.get(f"{TWINS}/{SPARE}")["status"]["sleep"],
        node["metadata"]["annotations"][labels.SLEEP_RECORD],
        node["spec"]["taints"],
    )


def available_agents(site):
    path = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/joulie-agent"
    return site.cluster.get(path)["status"]["numberAvailable"]


def identities(site):
    paths = (TWINS, HARDWARE, BUDGETS, PODS, f"/api/v1/namespaces/{NAMESPACE}/secrets")
    return {each["metadata"]["uid"] for path in paths for each in site.cluster.get(path)["items"]}


def install_released(site, charts):
    cluster = site.cluster
    site.helm.install(
        "joulie", NAMESPACE, VALUES | {"image": {"tag": "old"}}, crds=True, charts=charts
    )
    site.until(lambda: cluster.get("/api/v1/namespaces/default/serviceaccounts/default"))
    cluster.add_pod("fast", performance=True, nodeName=FAST, requests=WHOLE_NODE)
    cluster.add_pod("standard", nodeName=ECO, requests=WHOLE_NODE)
    spec = {
        "nodeSelector": {"matchLabels": {labels.MANAGED: "true"}},
        "limitWatts": LIMIT,
        "hostWatts": HOST_WATTS,
        "minCpuCapWatts": LEAST_CPU_WATTS,
    }
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget", "metadata": {"name": "rack"}}
    site.until(lambda: cluster.post(BUDGETS, head | {"spec": spec}))
    site.until(lambda: is_guaranteed(site) and originals(site, SPARE))
    cluster.patch(f"{NODES}/{SPARE}", {"metadata": {"labels": {labels.SLEEP: "true"}}})
    site.until(lambda: all("asleep" in str(copy) for copy in sleep_record(site)[:2]))
    site.until(lambda: available_agents(site) == len(AWAKE))
    site.until(lambda: is_guaranteed(site) and has_eco_cap(site))


def upgrade(site):
    """The two commands of the manual."""
    definitions = site.helm.run("helm", "show", "crds", CHARTS / "joulie")
    options = ["--server-side", "--force-conflicts", "--filename", "-"]
    site.helm.run("kubectl", "apply", *options, stdin=definitions)
    return site.helm.install("joulie", NAMESPACE, VALUES | {"image": {"tag": "new"}})


def roll_out(site):
    """Replace the pods, and have each controller move the ceilings of both kinds of agent."""

    def agents():
        return sorted(tag for tags in site.running("agent").values() for tag in tags)

    def worst_cases():
        now = site.history()[-1]
        return [worst_case(now[node]) for node in AWAKE]

    def all_below(lower, higher):
        return all(low < high for low, high in zip(lower, higher, strict=True))

    # The rollout rests here for as long as the new agent's kubelet does not report it ready.
    before = worst_cases()
    site.until(lambda: agents() == ["new", "old"], AWAKE)
    site.cluster.patch(BUDGET, {"spec": {"limitWatts": CUT}})
    site.until(lambda: is_guaranteed(site) and all_below(worst_cases(), before), ())
    assert site.running("controller") == {CONTROL_NODE: ["old"]}

    for tags in (["old", "new"], ["new"]):
        site.until(lambda t=tags: site.running("controller") == {CONTROL_NODE: t}, [CONTROL_NODE])
    cut = worst_cases()
    site.cluster.patch(BUDGET, {"spec": {"limitWatts": LIMIT}})
    site.until(lambda: is_guaranteed(site) and all_below(cut, worst_cases()), ())
    assert agents() == ["new", "old"]

    site.until(lambda: agents() == ["new", "new"])
    site.until(lambda: available_agents(site) == len(AWAKE))
    site.until(lambda: is_guaranteed(site) and has_eco_cap(site))


@pytest.mark.timeout(600)
def test_an_upgrade_loses_nothing_and_lets_no_ceiling_lapse(site, released):
    for path, value in OWN_LIMITS.items():
        (site.machines / path).write_text(f"{value}\n")
    as_found = limits(site.history()[-1])
    install_released(site, released / "charts")
    start = site.until(lambda: index_if_within_ceilings(site.history()))
    objects, record = identities(site), sleep_record(site)
    journals = {node: originals(site, node) for node in (*AWAKE, SPARE)}
    assert {"260000000", "680000000"} < set(journals[ECO].values())

    release = upgrade(site)
    roll_out(site)
    assert identities(site) >= objects
    assert sleep_record(site) == record
    site.until(lambda: {node: originals(site, node) for node in journals} == journals)
    assert not any(states[SPARE]["on"] for states in site.history()[start:])

    site.cluster.add_pod("waiting", requests=WHOLE_NODE)
    site.until(lambda: site.cluster.get(f"{PODS}/waiting")["spec"]["nodeName"] == SPARE)
    site.until(lambda: site.running("agent")[SPARE] == ["new"] and is_guaranteed(site))
    history = site.history()[start:]
    assert not lapses(history, FAST) + lapses(history, ECO)
    for states in history:
        # No limit survives a boot, so the waking node is owed only its floor.
        owed = FLOOR_WATTS if states[SPARE]["on"] else ASLEEP_WATTS
        assert sum(worst_case(states[node]) for node in AWAKE) + owed <= LIMIT
        assert states[FAST]["cpu"][0] <= 110
        assert states[ECO]["gpu"][0] <= 300

    with release.start_uninstall() as uninstall:
        site.until(lambda: uninstall.poll() is not None)
        assert uninstall.returncode == 0, uninstall.stderr.read()
    site.until(lambda: not site.running("agent") and not site.running("controller"))
    history = site.history()[start:]
    assert limits(history[-1]) == as_found
    # A release does lift the ceilings, which the check must see.
    assert all(lapses(history, node) for node in AWAKE)


@pytest.mark.parametrize("how", ["file", "tool"])
def test_a_limit_that_is_lifted_and_put_back_at_once_counts_as_a_lapse(how, tmp_path):
    machines, log = tmp_path / "machines", tmp_path / "log"
    machine = Machine(machines / "n")
    machine.zone("intel-rapl:0", "package-0", limit=100)
    put(machine.root / "state/nvml/gpu0", power_limit_mw=300_000)
    ceiling = '{"ceiling": {"cpuWattsPerSocket": 100, "gpuWatts": 300}}'
    put(machine.root / "var/lib/joulie", **{"n.json": ceiling})
    cpu = machine.sys / "class/powercap/intel-rapl:0/constraint_0_power_limit_uw"
    gpu = machine.root / "state/nvml/gpu0/power_limit_mw"
    writes = {
        "file": f"for w in 101, 100: Path('{cpu}').write_text(f'{{w}}000000')",
        "tool": f"for w in 301, 300: run(f'echo {{w}}000 > {gpu}', shell=True)",
    }
    program = f"from pathlib import Path\nfrom subprocess import run\n{writes[how]}"
    put(tmp_path / "joulie", **{"__init__.py": "", "__main__.py": program})
    command = [sys.executable, recorder.__file__, machines, log]
    subprocess.run(command, env={"PYTHONPATH": tmp_path}, check=True)

    history = recorder.history(machines, log)
    assert history[-1] == history[0]
    assert len(lapses(history, "n")) == 1
