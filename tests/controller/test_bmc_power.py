"""Power at the wall from the simulator's BMCs, beside the other meters and sleep."""

import msgspec
import pytest

from joulie.api import labels
from joulie.sim.simulator.readings import otlp_document
from joulie.sim.world.manifests import system_uuid
from tests.controller.harness import web_server
from tests.controller.machines import SECRETS
from tests.controller.meters import NAMES, meters
from tests.support.cluster import NODES
from tests.support.redfish import simulated_bmcs
from tests.support.waiting import eventually

BMC = {"HOST_POWER_BMC": "true", "POD_NAMESPACE": "default"}


@pytest.fixture
def bmcs(cluster):
    with simulated_bmcs(names=NAMES) as bmcs:
        for name in NAMES[:3]:
            metadata = {"name": name, "labels": {labels.BMC: "true"}}
            keys = bmcs.take()[1] | {"node": name}
            cluster.post(SECRETS, {"metadata": metadata, "stringData": keys})
        yield bmcs
    cluster.delete(SECRETS)


async def test_one_document_gives_both_readings_and_a_bmc_is_asked_for_the_rest(kube, bmcs):
    asked, fleet = [], bmcs.fleet

    def answer(request):
        asked.append(name := request.path[1:])
        legacy = {"packagePowerWatts": 99}
        return 200, msgspec.json.encode(
            otlp_document(fleet.nodes[name]) if name == "s0" else legacy
        )

    with web_server(answer) as address:
        source = {"NODE_POWER_HTTP_ENDPOINT": f"http://{address}/{{node}}"}
        async with meters(source | BMC | {"NODE_POWER_SOURCE": "http"}, kube) as made:
            truth = fleet.hardware("s0").power
            assert await made.read() == {"s0": truth.wall}
            assert (made.readings.power.watts_of("s0"), sorted(asked)) == (truth.processors, NAMES)
            rounded = dict.fromkeys(("s1", "s2"), round(truth.wall))
            assert await made.polled() == {"s0": truth.wall} | rounded
    assert not [seen for seen in bmcs.seen if "s0" in seen.path]


async def test_a_bmc_is_left_to_sleep_during_a_switch_and_read_again_after_it(kube, bmcs):
    server = bmcs.fleet.hardware("s0")
    async with meters(BMC, kube) as made:
        empty_w = (await made.polled())["s0"]
        server.daemon_cores = 100
        server.follow_demand()
        assert (await made.polled())["s0"] == (empty_w + round(server.power.wall)) / 2

        made.set_phase("s0", "stopping")
        server.shut_down()
        bmcs.seen.clear()
        assert (await made.read()).keys() == (await made.polled()).keys() == {"s1", "s2"}
        assert sorted(seen.path.split("/")[4] for seen in bmcs.seen) == ["s1", "s2"]
        bmcs.advance(60)
        made.set_phase("s0", "asleep")
        assert (await made.polled())["s0"] == server.power.wall < empty_w
        made.now += 301
        assert await made.read() == {}


async def test_a_refused_password_is_not_tried_again_for_an_hour(kube, cluster, bmcs, caplog):
    cluster.patch(f"{SECRETS}/s0", {"stringData": {"password": "wrong"}})
    async with meters(BMC, kube) as made:
        for _ in range(3):
            assert (await made.polled(after=1000)).keys() == {"s1", "s2"}
        assert made.deps.cache.bmcs.fault_of("s0") is None, "sleep judges a BMC by its own calls"
    assert [seen.status for seen in bmcs.seen if "s0" in seen.path] == [401]
    assert "input host_power_bmc gave partial: s0: the BMC answered HTTP 401" in caplog.text


def test_the_controller_reads_the_secrets_and_the_bmcs_without_sleep(fleet, cluster, bmcs):
    fleet.add("s0")
    cluster.patch(f"{NODES}/s0/status", {"status": {"nodeInfo": {"systemUUID": system_uuid("s0")}}})
    controller = fleet.start(**BMC, HOST_POWER_BMC_INTERVAL="1s")
    read = {"input": "host_power_bmc", "result": "success"}
    eventually(lambda: controller.metric("joulie_twin_input_queries_total", **read))
