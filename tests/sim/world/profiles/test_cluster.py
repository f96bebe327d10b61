import copy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from joulie.api.errors import InputError
from joulie.sim.world.inputs.inventory import read_inventory
from joulie.sim.world.profiles.cluster import read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.provenance import strip_sources
from joulie.sim.world.profiles.rendering import render_node
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.cluster import NODES
from tests.support.specs import pool, spec_document, write_profile, write_spec

XEON, H100 = "intel-xeon-2s-rapl", "nvidia-h100-sxm-4gpu"
PRODUCT = "NVIDIA-H100-80GB-HBM3"
BUILTIN = ProfileLibrary()


def rendered(tmp_path, *pools, library=BUILTIN, **spec):
    cluster = read_cluster_spec(write_spec(tmp_path, *pools, **spec), library)
    return [render_node(cluster, node) for node in cluster.nodes.values()]


def test_a_node_has_the_labels_of_its_profile_defaults_pool_and_place(tmp_path):
    taint = {"key": "team", "effect": "NoExecute"}
    details = {"prefix": "gpu", "startIndex": 7, "rack": "r1", "coolingZone": "a"}
    first, second = rendered(
        tmp_path,
        pool(H100, count=2, labels={"b": "pool"}, taints=[taint], **details),
        defaults={"labels": {"a": "default", "b": "default"}},
        facility={"coolingZones": [{"name": "a"}]},
    )
    assert (first["metadata"]["name"], second["metadata"]["name"]) == ("gpu-7", "gpu-8")
    assert first["metadata"]["labels"].items() >= {
        ("a", "default"),
        ("b", "pool"),
        ("joulie.io/rack", "r1"),
        ("joulie.io/cooling-zone", "a"),
        ("sim.joulie.io/cluster", "lab"),
        ("feature.node.kubernetes.io/pci-0302_10de.present", "true"),
    }
    assert first["metadata"]["annotations"]["sim.joulie.io/profile"] == H100
    keys = [each["key"] for each in first["spec"]["taints"]]
    assert keys == ["nvidia.com/gpu", "team", "kwok.x-k8s.io/node"]


@pytest.mark.parametrize(
    ("exposure", "resources", "product", "count"),
    [
        ("whole", {"nvidia.com/gpu": "4"}, PRODUCT, "4"),
        ("mig-single", {"nvidia.com/gpu": "12"}, f"{PRODUCT}-MIG-2g.20gb", "12"),
        ("mig-mixed", {"nvidia.com/mig-2g.20gb": "12"}, PRODUCT, "4"),
        ("timeslice-rename", {"nvidia.com/gpu.shared": "20"}, PRODUCT, "4"),
        ("timeslice-norename", {"nvidia.com/gpu": "20"}, f"{PRODUCT}-SHARED", "4"),
        ("dra", {}, PRODUCT, "4"),
    ],
)
def test_each_exposure_has_its_resource_and_labels(tmp_path, exposure, resources, product, count):
    gpus = {"migProfile": "2g.20gb", "migDevicesPerGPU": 3, "timesliceReplicas": 5}
    overrides = {"nfd": "absent", "gpus": gpus | {"exposure": exposure}}
    (node,) = rendered(tmp_path, pool(H100, overrides=overrides))
    labels, capacity = node["metadata"]["labels"], node["status"]["capacity"]
    assert {name: units for name, units in capacity.items() if "/" in name} == resources
    assert (labels["nvidia.com/gpu.product"], labels["nvidia.com/gpu.count"]) == (product, count)
    assert not [key for key in labels if key.startswith("feature.node")]


def test_what_is_reserved_is_not_allocatable(tmp_path):
    body = 'node: {reserved: {src: "assumed:x", cpu: 500m, memory: 1Gi}}'
    library = ProfileLibrary(write_profile(tmp_path / "profiles", "lab", XEON, body))
    status = rendered(tmp_path, pool("lab"), library=library)[0]["status"]
    assert (status["capacity"]["cpu"], status["allocatable"]["cpu"]) == ("96", "95500m")
    assert status["allocatable"]["memory"] == f"{791917286 - 2**20}Ki"


def test_the_api_server_accepts_the_node_of_every_builtin(tmp_path, cluster):
    for node in rendered(tmp_path, *(pool(name, name) for name in BUILTIN.names)):
        assert cluster.post(NODES, node)["status"]["allocatable"]["pods"] == "110"


def test_every_error_is_reported_at_once_with_its_field(tmp_path):
    with pytest.raises(InputError) as refusal:
        rendered(
            tmp_path,
            pool("intel-xeon", "../up", 0, Rack="r1", labels={"joulie.io/rack": "r", "on": [1]}),
            pool(XEON, "web", 2, coolingZone="z", overrides={"gpus": {"exposure": "dra"}}),
            pool("nvidia-l40s-4gpu", "web", overrides={"gpus": {"exposure": "mig-single"}}),
            pool(H100, "x" * 63, "3", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]),
            pool(H100, "y" * 63),
            facility={"periodH": 0},
            faults=[{"kind": "gpuLost", "node": "web-1", "after": 5}],
        )
    lines = str(refusal.value).splitlines()
    assert all(line.startswith(f"{tmp_path}/spec.yaml: spec.") for line in lines)
    assert sorted(line.split()[1].rstrip(":").removeprefix("spec.") for line in lines) == [
        "facility.periodH",
        "faults[0].after",
        "faults[0].node",
        "pools[0].Rack",
        "pools[0].count",
        "pools[0].labels.joulie.io/rack",
        "pools[0].labels.on",
        "pools[0].name",
        "pools[0].profile",
        "pools[1].coolingZone",
        "pools[1].overrides.gpus",
        "pools[2].name",
        "pools[2].overrides.gpus.exposure",
        "pools[3].count",
        "pools[3].taints[0]",
        "pools[4].name",
    ]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


JUNK = st.sampled_from(
    [None, True, -1, 1e99, float("nan"), "", "x", [], [1], {}, {1: 2}, {"v": {}}]
)


@pytest.mark.slow
@given(st.data())
def test_any_value_anywhere_is_accepted_or_refused_in_words(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("junk")
    gpus = {"exposure": "mig-mixed", "migProfile": "1g.10gb", "migDevicesPerGPU": 2}
    spec = spec_document(
        pool("lab", labels={"a": "b"}, overrides={"gpus": gpus}, baseLoad={"cpuUtil": 1}),
        faults=[{"kind": "gpuLost", "node": "n-0", "gpu": 1}],
    )
    head = {"schemaVersion": 1, "name": "lab", "description": "A test.", "src": "assumed:x"}
    profile = head | copy.deepcopy(strip_sources(BUILTIN.get(H100).sourced_values))
    holder, key = data.draw(st.sampled_from([*places(spec), *places(profile)]))
    holder[key] = data.draw(JUNK)
    (directory / "lab.yaml").write_text(yaml.safe_dump(profile))
    (directory / "spec").write_text(yaml.safe_dump(spec))
    try:
        cluster = read_cluster_spec(directory / "spec", ProfileLibrary(directory))
    except InputError as refusal:
        message = str(refusal)
        assert message.startswith(str(directory))
    else:
        assert render_node(cluster, cluster.nodes["n-0"])["kind"] == "Node"


def test_replay_takes_its_fleet_and_weather_from_a_spec(tmp_path):
    profiles = write_profile(
        tmp_path / "profiles", "lab", H100, 'gpus: {count: {v: 2, src: "assumed:x"}}'
    )
    spec = write_spec(tmp_path, pool("lab", count=3, rack="r1"), facility={"ambientC": 30})
    path = tmp_path / "own.yaml"
    path.write_text(
        "schemaVersion: 1\nname: own\nduration: 1h\ncluster: {spec: spec.yaml}\n"
        "workload: {generate: {synthetic: {}}}\n"
    )
    scenario = load_scenario(str(path), profiles_dir=profiles)
    assert [machine.gpu_count for machine in scenario.machines] == [2, 2, 2]
    assert (scenario.climate.mean_c, scenario.machines[0].labels["joulie.io/rack"]) == (30, "r1")
    assert read_inventory(spec, ProfileLibrary(profiles)).machines == scenario.machines
    path.write_text("nodes: [{node_name: a, profile: lab}]")
    assert read_inventory(path, ProfileLibrary(profiles)).machines[0].gpu_count == 2
