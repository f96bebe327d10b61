"""Reads what a server draws from its BMC: from its chassis' EnvironmentMetrics, or else Power."""

from itertools import islice

from yarl import URL

from joulie.api.units import Watts
from joulie.devices.faults import Blocked
from joulie.devices.redfish import RedfishClient, check_identity
from joulie.devices.redfish_http import Bmc, listed, member, resolve

_MOST_CHASSIS = 4
_PARTS = ("Card", "Component", "Module")  # a chassis of these types is not the whole server


async def find_power(client: RedfishClient, bmc: Bmc, system_uuid: str) -> tuple[URL, Watts]:
    """Find the resource that gives the whole server's watts, and read it. Raises `DeviceError`."""
    system = await client.read(bmc)
    check_identity(system, system_uuid)
    links = (resolve(system.url, member(each, "@odata.id")) for each in listed(system.chassis))
    for link in islice(filter(None, links), _MOST_CHASSIS):
        url, chassis = await client.document(bmc, link)
        is_shared = len(listed(member(chassis, "Links", "ComputerSystems"))) > 1
        if is_shared or member(chassis, "ChassisType") in _PARTS:
            continue
        for name in ("EnvironmentMetrics", "Power"):
            resource = resolve(url, member(chassis, name, "@odata.id"))
            try:
                if resource and (watts := await read_power(client, bmc, resource)):
                    return resource, watts
            except Blocked as exc:
                if exc.code != 404:
                    raise
    raise Blocked(
        "no chassis that holds this system alone gives its power",
        "use HOST_POWER_QUERY, or leave the node to the estimate",
    )


async def read_power(client: RedfishClient, bmc: Bmc, resource: URL) -> Watts | None:
    """The watts in a resource of either kind; `None` if it has none now. Raises `DeviceError`."""
    _, document = await client.document(bmc, resource)
    # Any further PowerControl is that of a subsystem, such as the CPUs.
    whole = next(iter(listed(member(document, "PowerControl"))), None)
    watts = member(document, "PowerWatts", "Reading") or member(whole, "PowerConsumedWatts")
    return watts if isinstance(watts, int | float) and 1 < watts < 1e9 else None
