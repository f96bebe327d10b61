from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from joulie.api.core import Condition
from joulie.api.twin import NodeTwin, PowerMeasurement, TwinSpec, TwinStatus
from joulie.kube.resources import NODE_TWINS, PODS
from joulie.plugin.layout import to_text
from joulie.plugin.overview import overview
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import ListedObjects


def lines(width, name="worker-1", reason="NodeHardwareStale"):
    status = TwinStatus(
        schedulable_class="performance",
        power_measurement=PowerMeasurement("http", 2500, node_tdp_w=4000),
        conditions=(Condition("AgentReporting", "False", reason),),
    )
    twin = NodeTwin(spec=TwinSpec(name, "performance"), status=status)
    snapshot = ClusterSnapshot(ListedObjects({NODE_TWINS: [twin], PODS: []}), 0)
    page = overview(snapshot, snapshot.node_rows, width)
    return to_text(page.head + page.body, colour=False).split("\n")[:-1]


def test_columns_go_in_the_documented_order():
    titles, gone = lines(200)[-2].split(), []
    for width in range(200, 40, -1):
        gone += [title for title in titles if title not in lines(width)[-2].split() + gone]
    assert gone == ["MEM", "TREND", "HARDWARE", "COOLING", "HEADROOM"]


@given(st.integers(80, 200), st.text(min_size=1, max_size=253), st.text(max_size=100))
def test_any_name_fits_and_stays_text(width, name, reason):
    page = lines(width, name, reason)
    assert all(cell_len(line) <= width for line in page[-2:])
    assert all(line.isprintable() for line in page)


def test_a_long_name_keeps_both_ends():
    name = lines(80, "ip-10-20-30-40.eu-west-1.compute.internal-77")[-1].split()[0]
    assert name.startswith("ip-10-20")
    assert name.endswith("-77")
