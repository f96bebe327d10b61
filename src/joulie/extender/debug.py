"""`/debug/scoring`: the inputs of each node's score. `null` is unknown."""

import msgspec
import numpy as np

from joulie.api.twin import PowerMeasurement
from joulie.control.columns import NodeClass
from joulie.control.policies.headroom import HeadroomScorer, RatedPower, base_score
from joulie.control.policy import Scorer


def scoring_report(scorer: Scorer, now: float) -> bytes:
    """The report as JSON, for every node that has a twin."""
    table, settings = scorer.state.table, scorer.settings
    twins = table.twins
    unseen_w = np.zeros(len(table.names))
    if isinstance(scorer, HeadroomScorer):
        unseen_w = scorer.unseen_watts()
    columns = {
        "headroom": twins.headroom,
        "coolingStress": twins.cooling_stress,
        "measuredPowerW": twins.power_w,
        "unseenPowerW": unseen_w,
        "powerTrendWPerMin": twins.trend_w_per_min,
        "baseScore": base_score(twins.headroom, twins.cooling_stress),
        "stale": ~twins.fresh(slice(None), now, settings.staleness_threshold),
    }
    figures = {key: column.tolist() for key, column in columns.items()}
    nodes = []
    for row, info in enumerate(table.nodes):
        if info.twin is None:
            continue
        power, facts = info.twin.status.power_measurement or PowerMeasurement(), info.traits.facts
        rated = RatedPower.of(facts)
        nodes.append(
            {
                "nodeName": info.name,
                "schedulableClass": NodeClass(int(twins.node_class[row])).name.lower(),
                **{key: values[row] for key, values in figures.items()},
                "cappedPowerW": power.node_capped_power_w,
                "nodeTdpW": power.node_tdp_w,
                "cpuTotalCores": float(rated.cores),
                "cpuMaxWattsTotal": float(rated.cpu_w),
                "gpuCount": facts.gpu_count,
                "gpuMaxWattsPerGpu": float(rated.gpu_w),
                "hasGpu": facts.gpu_count > 0,
            }
        )
    coefficients = {
        "cpuUtilCoeff": settings.cpu_coefficient,
        "gpuUtilCoeffStandard": settings.gpu_standard_coefficient,
        "gpuUtilCoeffPerformance": settings.gpu_performance_coefficient,
    }
    report = {"coefficients": coefficients, "released": scorer.state.released, "nodes": nodes}
    return msgspec.json.encode(report)
