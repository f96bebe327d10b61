"""An upgrade from the released charts."""

import io
import subprocess
import tarfile

import pytest

from tests.support.helm import CHARTS, pod_of, variables_of, workloads

RELEASED = "9412cc8"
GPUS = {"runtimeClassName": "nvidia", "runtimeClassNodeLabel": "nvidia.com/gpu.present"}
VALUES = {
    "joulie": {"observeOnly": True, "agent": GPUS, "schedulerExtender": {"enabled": True}},
    "joulie-guard": {"config": {"maxTaintedNodes": 2}},
    "joulie-simulator": {},
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "archive", RELEASED, "charts"]
    archive = subprocess.run(command, cwd=CHARTS.parent, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks commit {RELEASED}")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    return directory / "charts"


def label_sets(manifests):
    found = {(m["kind"], m["metadata"]["name"]): m["metadata"]["labels"] for m in manifests}
    for workload in workloads(manifests):
        found["Pod", workload["metadata"]["name"]] = workload["spec"]["template"]["metadata"][
            "labels"
        ]
    return found


@pytest.mark.parametrize("chart", VALUES)
def test_an_upgrade_keeps_every_object_and_label(install, released, chart):
    before = label_sets(install(chart, VALUES[chart], charts=released).manifests)
    # With --reuse-values, the new chart gets none of its own new defaults.
    for release in (install(chart, reuse=True), install(chart, VALUES[chart])):
        after = label_sets(release.manifests)
        assert after.keys() >= before.keys()
        assert all("workloadpolicies" in name for _, name in after.keys() - before.keys())
        assert all(labels.items() <= after[key].items() for key, labels in before.items())
        for each in workloads(release.manifests):
            live = release.workload(each["kind"], each["metadata"]["name"])
            assert "startupProbe" in pod_of(live)["containers"][0]


def test_prices_can_be_set_and_changed_while_reusing_the_released_values(install, released):
    def upgraded(energy):
        release = install("joulie", {"energy": energy}, reuse=True)
        variables = variables_of(*workloads(release.manifests, "controller"))
        return {name: value for name, value in variables.items() if name.startswith("ENERGY_")}

    install("joulie", VALUES["joulie"], charts=released)
    kept = {"ENERGY_WHAT_IF": "true", "ENERGY_LEVERS": "limits", "ENERGY_CURRENCY": "EUR"}
    assert upgraded({"currency": "EUR", "price": 0.2}) == kept | {"ENERGY_PRICE": "0.2"}
    queried = upgraded({"price": "", "priceQuery": "spot", "priceUnit": "MWh"})
    assert queried == kept | {
        "ENERGY_PRICE": "",
        "ENERGY_PRICE_QUERY": "spot",
        "ENERGY_PRICE_UNIT": "MWh",
    }


def test_upstreams_selector_finds_the_extender_and_nothing_else(helm):
    manifests = helm.render("joulie", VALUES["joulie"])
    found = label_sets(manifests)
    selected = {
        key
        for key, labels in found.items()
        if labels.get("app.kubernetes.io/component") == "scheduler-extender"
    }
    name = "joulie-scheduler-extender"
    assert selected == {("Service", name), ("Deployment", name), ("Pod", name)}
