"""A server's power, read from the simulator's BMCs."""

import json

import aiohttp
import pytest
from aiohttp import web

from joulie.devices.faults import Blocked
from joulie.devices.redfish import RedfishClient, WrongSystem
from joulie.devices.redfish_http import Bmc
from joulie.devices.redfish_power import find_power, read_power
from joulie.sim.world.manifests import system_uuid
from tests.support.redfish import simulated_bmcs

CHASSIS = "/redfish/v1/Chassis/s0"


@pytest.fixture
async def redfish():
    async with aiohttp.ClientSession() as session:
        yield RedfishClient(session)


@pytest.fixture(scope="module")
def old_bmcs():
    with simulated_bmcs("old-power-resource") as bmcs:
        yield bmcs, Bmc.of(bmcs.take()[1])


def stating(path, members):
    def edit(request, response):
        changed = request.path == path and json.loads(response.body) | members
        return web.json_response(changed) if changed else response

    return edit


@pytest.mark.parametrize(
    ("quirks", "kind"),
    [("final-slash,no-keep-alive", "EnvironmentMetrics"), ("old-power-resource", "Power")],
)
async def test_either_resource_gives_the_wall_s_watts_on_and_off(redfish, quirks, kind):
    with simulated_bmcs(quirks) as bmcs:
        identity, keys = bmcs.take()
        bmc, server = Bmc.of(keys), bmcs.system(identity).hardware
        resource, watts = await find_power(redfish, bmc, identity)
        assert (resource.name, watts) == (kind, round(server.power.wall))
        server.shut_down()
        bmcs.advance(60)
        assert await read_power(redfish, bmc, resource) == server.power.wall < watts
        with pytest.raises(WrongSystem):
            await find_power(redfish, bmc, system_uuid("s1"))


@pytest.mark.parametrize(
    ("path", "members"),
    [
        (CHASSIS, {"Links": {"ComputerSystems": [{}, {}]}}),
        (CHASSIS, {"ChassisType": "Module"}),
        (CHASSIS, {"Power": None}),
        (f"{CHASSIS}/Power", {"PowerControl": [{}, {"PowerConsumedWatts": 90}]}),
        *(
            (f"{CHASSIS}/Power", {"PowerControl": [{"PowerConsumedWatts": odd}]})
            for odd in (0, -1, None, "n/a", True, float("nan"), 10**400)
        ),
    ],
)
async def test_what_is_not_one_whole_server_s_draw_is_refused(redfish, old_bmcs, path, members):
    bmcs, bmc = old_bmcs
    bmcs.edit = stating(path, members)
    with pytest.raises(Blocked, match="no chassis that holds this system alone"):
        await find_power(redfish, bmc, system_uuid("s0"))


async def test_a_link_that_leads_nowhere_gives_way_to_the_older_resource(redfish, old_bmcs):
    bmcs, bmc = old_bmcs
    bmcs.edit = stating(CHASSIS, {"EnvironmentMetrics": {"@odata.id": f"{CHASSIS}/Absent"}})
    resource, _ = await find_power(redfish, bmc, system_uuid("s0"))
    assert resource.name == "Power"
