import msgspec
import pytest

from joulie.api.autoscalers import AutoscalerState

CPU = (
    {"resource": {"name": "cpu", "target": {"averageUtilization": 50}}},
    {"resource": {"name": "cpu", "current": {"averageUtilization": 44, "averageValue": "220m"}}},
)
QUEUE = (
    {"external": {"metric": {"name": "waiting"}, "target": {"averageValue": "2"}}},
    {"external": {"metric": {"name": "waiting"}, "current": {"averageValue": "2200m"}}},
)


@pytest.mark.parametrize(
    ("metrics", "spec", "pressure"),
    [
        ([CPU], {}, 0.8),
        ([CPU, QUEUE], {}, 1.0),
        ([(QUEUE[0], {"type": ""}), CPU], {}, 0.8),
        ([CPU], {"behavior": {"scaleUp": {"tolerance": "0"}}}, 0.88),
        ([QUEUE], {"maxReplicas": 3}, 0.0),
        ([], {}, 0.0),
        ([(QUEUE[0], {"external": {"current": {"averageValue": "-5"}}})], {}, 0.0),
    ],
)
def test_the_pressure_is_1_where_an_autoscaler_adds_replicas(metrics, spec, pressure):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "llm"}, "maxReplicas": 9} | spec
    stated = {
        "metadata": {"namespace": "shop"},
        "spec": spec | {"metrics": [wanted for wanted, _ in metrics]},
        "status": {"currentReplicas": 3, "currentMetrics": [found for _, found in metrics] or None},
    }
    info = msgspec.convert(stated, AutoscalerState).reduced()
    assert info == ("shop/Deployment/llm", pytest.approx(pressure))
