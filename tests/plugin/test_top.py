from contextlib import asynccontextmanager

from joulie.kube.kubeconfig import NO_OVERRIDES
from joulie.plugin.commands import ViewOptions, scopes_for
from joulie.plugin.layout import to_text
from joulie.plugin.source import WatchCache, connect
from joulie.plugin.top import Top
from tests.support.cluster import TWINS
from tests.support.waiting import eventually_async


@asynccontextmanager
async def running(fleet, size, namespace=""):
    view = "pods" if namespace else "status"
    request = ViewOptions(view, "", namespace, as_json=False, live=True, interval=3600, colour=True)
    async with connect(str(fleet.kubeconfig), NO_OVERRIDES) as client:
        watches = WatchCache(client, scopes_for(request))
        async with watches.running():
            app = Top(watches, view, "", request.interval, request.colour)
            async with app.run_test(size=size) as pilot:

                async def press(*keys):
                    await pilot.press(*keys)
                    return to_text(app.pane.lines, colour=False)

                yield press, watches, app


async def test_the_keys(fleet):
    async with running(fleet, (80, 24)) as (press, _, app):
        assert (await press("down", "down", "up", "enter")).startswith("gpu.a · eco")
        assert "default" in await press("end")
        by_power = (await press("escape", "s")).partition("AGENT\n")[2]
        assert by_power.startswith("gpu.a")
        assert "sort:power" in by_power
        assert (await press("down", "enter")).startswith("busy")
        assert (await press("p")).startswith("3 pods")
        assert "rack-1" in await press("b")
        assert (await press("b")).startswith("The PowerBudget rack-1 blocks")
        await press("q")
        assert app.return_code == 0


async def test_the_selection_stays_in_view_on_a_short_screen(fleet):
    async with running(fleet, (80, 8)) as (press, _, _):
        lines = (await press("end")).splitlines()
        assert (len(lines), lines[-2].split()[0]) == (8, "resting")


async def test_one_namespaces_pods_never_pass_for_a_nodes(fleet):
    async with running(fleet, (80, 24), "default") as (press, _, _):
        assert (await press("escape")).startswith("3 pods")


async def test_each_measurement_adds_one_point(fleet):
    async with running(fleet, (220, 24)) as (press, watches, _):
        fleet.patch(f"{TWINS}/busy", {"metadata": {"labels": {"no": "measurement"}}})
        for watts in (600, 900):
            status = {"powerMeasurement": {"measuredNodePowerW": watts}}
            fleet.patch(f"{TWINS}/busy/status", {"status": status})
        await eventually_async(lambda: watches.history["busy"][-1] == 900)
        assert " ▁▅█ " in await press("r")
