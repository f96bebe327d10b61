import msgspec
import pytest

from joulie.api.hardware import GpuCapRange, GpuInfo
from joulie.api.labels import digest
from joulie.api.twin import GpuIntent
from joulie.plugin.gpu_limits import gpu_limit_of, limit_text

REPORT = GpuInfo(holders_known=True, cap_range_per_gpu=GpuCapRange(max_watts=400))
LISTED = {"standardPods": [{"pod": digest("shop/a"), "capWattsPerGpu": 250}]}
EFFICIENT = {"governor": {"preset": "efficient"}}


@pytest.mark.parametrize(
    ("plan", "report", "text"),
    [
        ({}, REPORT, "none"),
        ({"powerCap": {"capWattsPerGpu": 400}}, REPORT, "none"),
        ({"powerCap": {"capWattsPerGpu": 400, "capPctOfMax": 100}}, None, "none"),
        ({"powerCap": {"capWattsPerGpu": 240, "capPctOfMax": 60}}, None, "240 W"),
        (EFFICIENT, REPORT, "clocks 80%"),
        ({"governor": {"preset": "low"}}, REPORT, "lowest clocks"),
        ({"governor": {"preset": "peak", "computeClockCeilingPctOfMax": 50}}, REPORT, "none"),
        (LISTED | EFFICIENT, REPORT, "250 W"),
        (LISTED | EFFICIENT, GpuInfo(), "clocks 80%"),  # the agent cannot tell whose a GPU is
        (LISTED | {"powerCap": {"capWattsPerGpu": 200}}, REPORT, "200 W"),
        (LISTED | {"powerCap": {"capPctOfMax": 60}}, REPORT, "250 W, power 60%"),
    ],
)
def test_a_pods_limit_is_on_top_of_the_cap_and_in_place_of_the_preset(plan, report, text):
    limit = gpu_limit_of("shop/a", msgspec.convert(plan, GpuIntent), report)
    assert (limit_text(limit), limit.limited) == (text, text != "none")
