"""The campaign's machines, settings and budgets."""

from typing import NamedTuple

from joulie.api import labels
from tests.support.specs import pool, write_profile, write_spec

CPU_NODES = ("web-0", "web-1", "web-2")
GPU_NODES = ("gpu-0", "gpu-1", "gpu-2")
NODES = CPU_NODES + GPU_NODES
ALWAYS_AWAKE = ("web-0", "gpu-0", "gpu-1")
GUARDED = ("web-0", "gpu-0")
GUARD_TAINT = "kube-dethrottler/high-load"
STANDBY_TAINTS = (labels.SECOND_CHOICE_TAINT, labels.THIRD_CHOICE_TAINT, labels.STANDBY_TAINT)
HARD_TAINTS = (labels.SLEEP_TAINT, labels.BUDGET_TAINT, labels.CONSOLIDATION_TAINT, GUARD_TAINT)
SITE = "example.com/site"
RATE_WINDOW = 30
# The accounts wait for a clock that has run ahead, and are not checked in that time.
MOST_CONTROLLER_SKEW = 90

SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "GOVERNOR_CONTROL": "all",
    "GOVERNOR_WRITES": "true",
    "ADAPTIVE_POOL_HOLD": "5s",
    "ADAPTIVE_STANDBY": "true",
    "ADAPTIVE_SPREAD_NODES": "1",
    "ADAPTIVE_CONSOLIDATE": "true",
    "CONSOLIDATE_MAX_MOVES_PER_DAY": "1000",
    "DEFERRAL": "true",
    "DEMAND_RESPONSE_SUSPEND_JOBS": "true",
    "ENERGY_STORE_INTERVAL": "5s",
    "PROMETHEUS_RATE_WINDOW": f"{RATE_WINDOW}s",
    "ADAPTIVE_SLEEP": "true",
    "SLEEP_AFTER": "5s",
    "SLEEP_RECHECK": "3s",
    "SLEEP_SPARE": "0",
    "SLEEP_HOLD_PER_POD": "1s",
    "SLEEP_MAX_CYCLES_PER_DAY": "1000",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "WAKE_MAX_PCT_PER_MINUTE": "100",
    "SIM_SHUTDOWN_TIME": "2s",
    "SIM_BOOT_TIME": "4s",
    "SIM_EMULATE_TICK": "250ms",
    "SIM_REDFISH_QUIRKS": "odd-power-state,swapped-uuid,final-slash,action-info,odata-version",
}
GUARD_CONFIG = {
    "pollInterval": "500ms",
    "cooldownPeriod": "2s",
    "maxTaintedNodes": 1,
    "thresholds": {"load1m": 2},
}

LEAST_SOCKET_WATTS = 100
LEAST_GPU_WATTS = 200


class Budget(NamedTuple):
    """Each limit is above the floor of all its nodes, and below their rating."""

    label: tuple[str, str]
    host_watts: int
    least_limit: int
    most_limit: int


BUDGETS = {
    "cpu-rack": Budget((labels.RACK, "cpu"), 150, 1100, 1350),
    "gpu-rack": Budget((labels.RACK, "gpu"), 750, 5600, 8000),
    "site": Budget((SITE, "lab"), 750, 8800, 12500),
}


def write_machines(directory):
    """Gives the spec and its profiles. A meter at each wall lets the accounts be exact."""
    profiles, metered = directory / "profiles", 'src: "assumed:a test"\nnode: {powerMeter: true}\n'
    write_profile(profiles, "web", "intel-xeon-2s-rapl", metered)
    write_profile(profiles, "gpu", "nvidia-h100-sxm-4gpu", metered)
    pools = (
        pool("web", "web", len(CPU_NODES), rack="cpu"),
        pool("gpu", "gpu", len(GPU_NODES), rack="gpu"),
    )
    # Reserved at first, so that the machines can be seen as they are before Joulie touches them.
    defaults = {"labels": {labels.RESERVED: "true", SITE: "lab"}}
    return write_spec(directory, *pools, defaults=defaults), profiles


def budget_manifest(name, budget, limit):
    spec = {
        "nodeSelector": {"matchLabels": dict([budget.label])},
        "limitWatts": limit,
        "hostWatts": budget.host_watts,
        "minCpuCapWatts": LEAST_SOCKET_WATTS,
    }
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
    return head | {"metadata": {"name": name}, "spec": spec}
