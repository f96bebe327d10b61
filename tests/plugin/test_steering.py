"""What the plugin shows of the taints by which the controller steers."""

from joulie.api.taints import OVER_BUDGET, SOFT_TAINTS
from tests.plugin.rig import Plugin, twin_status
from tests.plugin.test_commands import line_of, words
from tests.support.cluster import NODES


def test_ranks_standby_and_the_budget_taint(cluster, tmp_path):
    fleet = {
        "first": (),
        "second": SOFT_TAINTS[:1],
        "spare": SOFT_TAINTS,
        "tight": (*SOFT_TAINTS[:2], OVER_BUDGET),
        "unplanned": (OVER_BUDGET,),
    }
    for name, own in fleet.items():
        cluster.add_node(name)
        taints = [{"key": taint.key, "effect": taint.effect} for taint in own]
        cluster.patch(f"{NODES}/{name}", {"spec": {"taints": taints}})
        if name != "unplanned":
            cluster.add_twin(name, status=twin_status("eco", 100))
    plugin = Plugin(cluster, tmp_path)

    document = plugin.json()
    shown = [
        [node.get(k) for k in ("rank", "standby", "budgetTaint")] for node in document["nodes"]
    ]
    assert shown == [[None] * 3, [1, None, None], [3, True, None], [2, None, True]]
    assert [document["summary"][key] for key in ("standbyNodes", "budgetTaintedNodes")] == [1, 2]

    text = plugin.text("status")
    assert "1 on standby" in text
    assert "a power budget that is too tight: tight, unplanned." in text
    for name, cell in zip(fleet, ("open", "2nd choice", "standby", "held back"), strict=False):
        assert f"eco {cell} 100 W" in line_of(text, name)

    page = words(plugin.text("node", "tight"))
    assert "Rank Third choice." in page
    assert "Held back A power budget is too tight" in page
