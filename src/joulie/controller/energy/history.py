"""Takes from Prometheus' history the measurements that no leader took at the time."""

from dataclasses import replace

from joulie.control.planner import Plan
from joulie.control.readings import Readings
from joulie.controller.dependencies import Dependencies
from joulie.controller.host_power import HostMeter
from joulie.controller.measurements import PowerMeter
from joulie.controller.pod_usage import PodUsageMeter
from joulie.controller.power_sources import PowerSource
from joulie.telemetry.prometheus import as_of


class PastMeter:
    """Asks the queries of the present, as of an earlier time."""

    def __init__(
        self, deps: Dependencies, source: PowerSource, hosts: HostMeter, usage: PodUsageMeter | None
    ):
        self._deps, self._source, self._hosts, self._usage = deps, source, hosts, usage

    async def answers(self, plan: Plan) -> bool:
        """Whether the present can be read, which tells a past without data from a failure."""
        return bool(await self._source.read(dict.fromkeys(plan.nodes, 0)))

    async def measure(self, plan: Plan, at: int) -> Readings:
        """The readings of the plan's nodes and of their pods. What is not there is unknown."""
        fleet = {name: planned.intent.inputs.facts for name, planned in plan.nodes.items()}
        with as_of(at):
            # A meter of its own, since the past must stay out of the nodes' trends.
            power = await PowerMeter(self._deps, self._source).measure(fleet)
            hosts = await self._hosts.without_bmcs(fleet, power)
            usage = replace(await self._usage.measure(), taken_at=at) if self._usage else None
        return Readings(replace(power, taken_at=at), hosts=hosts, usage=usage)
