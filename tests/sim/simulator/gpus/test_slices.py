"""From a pool to its devices."""

import msgspec
import pytest

from joulie.api.gpu_pools import GPUModel, GPUPool
from joulie.sim.simulator.gpus.assignment import CandidateNode, assign_pools
from joulie.sim.simulator.gpus.slices import SliceFeatures, name_prefix, slice_specs
from tests.sim.simulator.gpus.manifests import model, pool

MIG = {"sharingMode": "mig"}
APART = SliceFeatures("apart", taints=True)


def plan_for(spec, card=None, node="n1"):
    return assign_pools(
        [msgspec.convert(pool(**spec), GPUPool)],
        {"h100": msgspec.convert(model(**card or {}), GPUModel)},
        {node: CandidateNode(fake=True, own_labels={"zone": "a"})},
    )


def slices(spec, card=None, features=APART):
    return slice_specs(plan_for(spec, card).node_gpus["n1"], "east-n1", features)


def devices(*args):
    return {d.name: d for each in slices(*args).values() for d in each.devices or ()}


def test_topology_groups_consecutive_cards():
    topology = {"nvlinkDomainSize": 2, "numaAware": True}
    found = devices({"gpusPerNode": 3, "topology": topology}).values()
    assert [d.attributes["nvlinkDomain"]["string"][-1] for d in found] == ["0", "0", "1"]
    assert [d.attributes["numaNode"] for d in found] == [{"int": 0}, {"int": 0}, {"int": 1}]
    assert set(devices({})["gpu-0"].attributes) == {"productName", "vendor", "uuid"}


def test_the_first_matching_entry_applies_and_a_fault_wins():
    spec = {
        "gpusPerNode": 3,
        "occupancy": [
            {"nodeSelector": {"zone": "b"}, "busyPerNode": 3},
            {"nodeSelector": {"zone": "a"}, "busyPerNode": 2},
            {"busyPerNode": 0},
        ],
        "faults": [{"gpus": 1, "effect": "Unschedulable"}],
    }
    assert [msgspec.to_builtins(d.taints) for d in devices(spec).values()] == [
        [{"key": "ghostgpu.dev/faulted", "effect": "NoSchedule", "value": "unspecified"}],
        [{"key": "ghostgpu.dev/occupied", "effect": "NoSchedule", "value": "ghostgpu"}],
        None,
    ]


def test_a_dynamic_card_offers_each_profile_as_often_as_it_fits():
    card = {"productName": "NVIDIA-A100-SXM4-40GB", "memory": "40Gi"}
    found = devices(MIG | {"gpusPerNode": 1}, card)
    profiles = [d.attributes["migProfile"]["string"] for d in found.values()]
    assert profiles == ["1g.5gb"] * 7 + ["2g.10gb"] * 3 + ["3g.20gb"] * 2 + ["4g.20gb", "7g.40gb"]
    assert len({d.attributes["migInstanceID"]["int"] for d in found.values()}) == len(found)
    assert found["gpu-0-3g-20gb"].consumes_counters == [
        {"counterSet": "gpu-0", "counters": {"memory": {"value": "20Gi"}, "slices": {"value": "3"}}}
    ]


def test_a_static_partition_is_numbered_in_the_order_of_the_profiles():
    partition = [{"profile": "3g.40gb", "count": 1}, {"profile": "1g.10gb", "count": 2}]
    found = devices(MIG | {"gpusPerNode": 1, "migPartition": partition})
    numbers = {name: d.attributes["migInstanceID"]["int"] for name, d in found.items()}
    assert numbers == {"gpu-0-1g-10gb-0": 0, "gpu-0-1g-10gb-1": 1, "gpu-0-3g-40gb-0": 2}


def test_counters_go_in_slices_of_their_own_where_the_server_wants_that():
    found = slices(MIG | {"gpusPerNode": 9})
    sizes = {n: (len(s.shared_counters or ()), len(s.devices or ())) for n, s in found.items()}
    assert sizes == {
        "east-n1-counters-0": (8, 0),
        "east-n1-counters-1": (1, 0),
        "east-n1-devices-0": (0, 64),
        "east-n1-devices-1": (0, 64),
        "east-n1-devices-2": (0, 34),
    }
    assert {each.pool["resourceSliceCount"] for each in found.values()} == {5}


def test_the_longest_node_names_give_slice_names_that_fit_and_differ():
    names = ["n" * 253, "n" * 252 + "m"]
    node_gpus = [plan_for({}, node=name).node_gpus[name] for name in names]
    prefixes = {name_prefix(each, usual_is_taken=False) for each in node_gpus}
    assert len(prefixes) == 2
    assert all(len(f"{prefix}-counters-15") <= 253 for prefix in prefixes)


def profile(name="1g.10gb", memory="10Gi"):
    return {"name": name, "memory": memory, "slices": 1}


def split(*shares):
    return MIG | {"migPartition": [{"profile": name, "count": count} for name, count in shares]}


@pytest.mark.parametrize(
    ("spec", "card", "reason", "cause"),
    [
        ({"modelRef": "a100"}, {}, "ModelNotFound", "'a100'"),
        ({}, {"memory": "80 GB"}, "ModelInvalid", "not a quantity"),
        ({}, {"memory": 80}, "ModelInvalid", "like 80Gi"),
        (MIG, {"productName": "Tesla-T4"}, "MIGProfilesInvalid", "give the model migProfiles"),
        (MIG, {"migProfiles": [profile()] * 2}, "MIGProfilesInvalid", "twice"),
        (MIG, {"migProfiles": [profile(memory="81Gi")]}, "MIGProfilesInvalid", "82944 MiB"),
        (
            MIG,
            {"migProfiles": [profile(f"1g.{n}gb") for n in range(10)]},
            "MIGProfilesInvalid",
            "70",
        ),
        (split(("1g.11gb", 1)), {}, "MIGPartitionInvalid", "unknown"),
        (split(("1g.10gb", 1), ("1g.10gb", 1)), {}, "MIGPartitionInvalid", "twice"),
        (split(("1g.10gb", 8)), {}, "MIGPartitionInvalid", "8 slices"),
        (split(("1g.20gb", 5)), {}, "MIGPartitionInvalid", "102400 MiB"),
        ({"occupancy": [{"busyPerNode": 3}]}, {}, "OccupancyInvalid", "occupancy[0]"),
        ({"faults": [{}, {"gpus": 3}]}, {}, "FaultsInvalid", "faults[1]"),
    ],
)
def test_an_invalid_pool_equips_nothing_and_says_why(spec, card, reason, cause):
    assignment = plan_for(spec, card)
    assert (assignment.node_gpus, assignment.invalid["east"].reason) == ({}, reason)
    assert cause in str(assignment.invalid["east"])
