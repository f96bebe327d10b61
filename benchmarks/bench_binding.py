"""Caps that read back but do not bind, beside every emulated machine whose caps do.

All nodes run at full load with real agents. Two of the four under a budget begin to ignore their
caps. One node of each builtin profile runs beside them under caps of 60 %, and must not be
reported.
"""

import json
import math
import time
from urllib.parse import urlencode

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.profiles.library import ProfileLibrary
from tests.faults.lab import open_lab
from tests.monitoring.queries import ALERTS
from tests.support.cluster import BUDGETS, TWINS, http_get
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

WATCH_SECONDS = 360
TARGET_SECONDS = 260  # three windows of a minute, the one under way, and a pass
LIMIT_OF_UNCAPPED = 0.85
FAULTY = ("gpu-0", "web-0")
# No policy caps a reserved node, so only the budget holds these back.
IN_RACK = {"labels": {"joulie.io/reserved": "true", "budget": "rack"}}
RACK = (
    pool("nvidia-h100-sxm-4gpu", "gpu", 2, **IN_RACK),
    pool("intel-xeon-2s-rapl", "web", 2, **IN_RACK),
)
SETTINGS = {
    "RECONCILE_INTERVAL": "20s",
    "GPU_TOOL_TIMEOUT": "60s",
    "STATIC_HP_FRAC": "1",
    "CPU_PERFORMANCE_CAP_PCT_OF_MAX": "60",
    "GPU_PERFORMANCE_CAP_PCT_OF_MAX": "60",
}
[ALERT] = [rule["expr"] for rule in ALERTS if rule["alert"] == "JoulieCapNotBinding"]


def rack_watts(lab):
    return sum(node.host.power_w for node in lab.snapshot().nodes if node.pool in ("gpu", "web"))


def alerting(lab):
    answer = http_get(f"{lab.endpoints['prometheus']}/api/v1/query?{urlencode({'query': ALERT})}")
    return {series["metric"]["node"] for series in json.loads(answer)["data"]["result"]}


def blocked(lab):
    twins = lab.request("GET", TWINS)["items"]
    return {t["spec"]["nodeName"] for t in twins if "does not bind" in json.dumps(t.get("status"))}


def main():
    profiles = ProfileLibrary().names
    board = Scoreboard(f"Two emulated nodes ignore their caps, beside {len(profiles)} profiles")
    with scratch_directory() as directory:
        pools = (*RACK, *(pool(name, name) for name in profiles))
        spec = write_spec(directory, *pools, defaults={"baseLoad": {"cpuUtil": 1, "gpuUtil": 1}})
        with open_lab(directory, spec, SETTINGS) as lab:
            limit = round(LIMIT_OF_UNCAPPED * rack_watts(lab))
            head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
            selector = {"matchLabels": {"budget": "rack"}}
            budget = {"nodeSelector": selector, "limitWatts": limit}
            lab.request("POST", BUDGETS, head | {"metadata": {"name": "rack"}, "spec": budget})
            eventually(lambda: rack_watts(lab) <= limit, 180)
            for node in FAULTY:
                lab.simulate("POST", "/sim/v1/faults", {"kind": "limitIgnored", "node": node})

            began, alerted_at, draws = time.monotonic(), {}, []
            while (elapsed := time.monotonic() - began) < WATCH_SECONDS:
                alerted_at = dict.fromkeys(alerting(lab), elapsed) | alerted_at
                draws.append((elapsed, rack_watts(lab)))
                time.sleep(2)
            wrongly = (alerted_at.keys() | blocked(lab)) - {*FAULTY}
    board.at_most(f"nodes wrongly reported {sorted(wrongly) or ''}", len(wrongly), 0)
    for node in FAULTY:
        seconds = alerted_at.get(node, math.inf)
        board.at_most(f"time until the alert for {node}", seconds, TARGET_SECONDS, "s")
    board.note("the rack's limit", limit, "W")
    board.at_least("its highest draw, which must break it", max(w for _, w in draws), limit, "W")
    last_over = max((at for at, watts in draws if watts > limit), default=0)
    board.at_most("time until it is under the limit again", last_over, TARGET_SECONDS, "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
