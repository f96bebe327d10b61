import json
import time

import pytest

from joulie.api.times import format_time
from joulie.kube.kubeconfig import ConfigOverrides
from joulie.plugin import commands
from tests.plugin.rig import twin_status
from tests.support.api_relay import api_relay


@pytest.mark.parametrize("skew", [-1200, 1200])
async def test_staleness_goes_by_the_clusters_clock(cluster, capsys, skew):
    for name, age in {"fresh": 0, "old": 600}.items():
        stamp = format_time(time.time() + skew - age)
        cluster.add_twin(name, status=twin_status("eco", 100, lastUpdated=stamp))
    options = commands.ViewOptions("status", "", "", True, False, 2, False)
    async with api_relay(cluster) as relay:
        relay.skew = skew
        await commands._run(options, str(cluster.kubeconfig), ConfigOverrides(server=relay.url))
    nodes = json.loads(capsys.readouterr().out)["nodes"]
    assert {node["name"]: node.get("stale", False) for node in nodes} == {
        "fresh": False,
        "old": True,
    }
