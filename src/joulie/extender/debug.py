"""`/debug/scoring`: the inputs of each node's score. `null` is unknown."""

import msgspec

from joulie.control.placement import base_score
from joulie.control.settings import ScoreSettings
from joulie.extender.fleet import Fleet


def scoring_report(fleet: Fleet, settings: ScoreSettings, released: bool, now: float) -> bytes:
    view = fleet.view_at(now)
    base = base_score(view.headroom, view.cooling_stress).tolist()
    fresh, unseen_w = view.fresh.tolist(), view.unseen_w.tolist()
    cores, cpu_w, gpu_w = view.cores.tolist(), view.cpu_w.tolist(), view.gpu_w.tolist()
    nodes = []
    for name, row in sorted(fleet.rows.items()):
        state = fleet.states[name]
        if twin := state.twin:
            nodes.append(
                {
                    "nodeName": name,
                    "schedulableClass": twin.node_class.name.lower(),
                    "headroom": twin.headroom,
                    "coolingStress": twin.cooling_stress,
                    "measuredPowerW": twin.power_w,
                    "unseenPowerW": unseen_w[row],
                    "cappedPowerW": twin.budget_w,
                    "nodeTdpW": twin.tdp_w,
                    "powerTrendWPerMin": twin.trend_w_per_min,
                    "baseScore": base[row],
                    "cpuTotalCores": cores[row],
                    "cpuMaxWattsTotal": cpu_w[row],
                    "gpuCount": state.facts.gpu_count,
                    "gpuMaxWattsPerGpu": gpu_w[row],
                    "hasGpu": state.facts.gpu_count > 0,
                    "stale": not fresh[row],
                }
            )
    coefficients = {
        "cpuUtilCoeff": settings.cpu_coefficient,
        "gpuUtilCoeffStandard": settings.gpu_standard_coefficient,
        "gpuUtilCoeffPerformance": settings.gpu_performance_coefficient,
    }
    return msgspec.json.encode({"coefficients": coefficients, "released": released, "nodes": nodes})
