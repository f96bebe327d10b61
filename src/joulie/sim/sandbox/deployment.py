"""Deploys simulated nodes, Prometheus and Joulie's services on a sandbox's control plane."""

import re
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.api.gpu_resources import gpu_share
from joulie.api.pod_details import Toleration
from joulie.api.selectors import is_node_name
from joulie.api.text import quoted
from joulie.api.times import parse_duration
from joulie.config.notes import Note
from joulie.config.settings import boolean
from joulie.control.registry import DEFAULT_POLICY, POLICIES, PolicyEntry, parse_policy
from joulie.kube.errors import Conflict
from joulie.kube.resources import NODE_TWINS, NODES
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.emulation import EmulatedCluster, read_emulation
from joulie.sim.sandbox.identities import write_private
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.roles import EVICTION_RULES, ROLES, rule
from joulie.sim.world.feasibility import tolerations_for
from joulie.sim.world.inputs.trace import read_trace
from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import REDFISH_SYSTEMS, node_manifest
from joulie.sim.world.workloads.scenario import load_scenario

_USERNAME = "joulie"
_STALL_SECONDS = 20.0
_DEFAULTS = {
    "NODE_SELECTOR": f"{labels.MANAGED}=true",
    "RECONCILE_INTERVAL": "5s",
    "NODE_POWER_SOURCE": "http",
    "POD_NAMESPACE": "joulie-system",
    "KUBE_CLIENT_QPS": "200",
    "KUBE_CLIENT_BURST": "400",
}
_OPT_INS = {
    "ADAPTIVE_SLEEP": labels.SLEEP,
    "ADAPTIVE_CONSOLIDATE": labels.CONSOLIDATE,
    "CONSOLIDATE_DRY_RUN": labels.CONSOLIDATE,
}
# On emulated nodes power takes the way that it does in production: meters, Prometheus, controller.
_METERED = {"NODE_POWER_SOURCE": "prometheus", "PROMETHEUS_RATE_WINDOW": "30s"}
_EXAMPLE_TARIFF = {
    "ENERGY_CURRENCY": "EUR",
    "ENERGY_PRICE": "0.20",
    "ENERGY_TARIFF": '[{"start": "08:00", "end": "20:00", "price": 0.30}]',
}
_DCGM = "dcgm-4.8.4"  # shows how busy a service keeps its emulated GPUs


@dataclass(frozen=True)
class SandboxDeployment:
    """The nodes and services that a sandbox runs on its control plane."""

    nodes: Sequence[Mapping[str, Any]]
    variables: Mapping[str, str]  # for every service
    notes: Sequence[Note]
    emulation: EmulatedCluster | None = None

    @property
    def extender_weight(self) -> int:
        """The weight that kube-scheduler gives the extender under the chosen policy; 0: none."""
        return 0 if self._is_on("ADAPTIVE_STANDBY") else self._policy.extender_weight

    @property
    def account_defaults(self) -> dict[str, str]:
        """An example tariff unless a price is set, and the levers, as the chart would set them."""
        is_priced = any(name.startswith(tuple(_EXAMPLE_TARIFF)) for name in self.variables)
        defaults = {} if is_priced else dict(_EXAMPLE_TARIFF)
        if defaults and self.variables.get("PRICE_FORECAST"):
            del defaults["ENERGY_PRICE"], defaults["ENERGY_TARIFF"]  # the accounts would use these
        if self._policy.policy.steers and self._is_on("ADAPTIVE_PLACEMENT", default=True):
            # The controller knows its own switches, but not that there is an extender.
            evicts = self._is_on("ADAPTIVE_CONSOLIDATE") and not self._is_on("CONSOLIDATE_DRY_RUN")
            others = ",sleep" * self._is_on("ADAPTIVE_SLEEP") + ",consolidation" * evicts
            defaults["ENERGY_LEVERS"] = f"limits,placement{others}"
        return defaults

    @property
    def _policy(self) -> PolicyEntry:
        try:
            return parse_policy(self.variables.get("POLICY_TYPE", "").strip())
        except ValueError:  # the services then run the default too
            return POLICIES[DEFAULT_POLICY]

    @property
    def _optional_rules(self) -> list[dict[str, Any]]:
        """The rights that the controller has only with their variables."""
        origins = (self.variables.get(name, "") for name in ("PRICE_FORECAST", "CARBON_FORECAST"))
        names = re.findall("configmap:([^/]+)/", " ".join(origins))
        evictions = EVICTION_RULES if self._is_on("ADAPTIVE_CONSOLIDATE") else []
        return [*evictions, *(rule("", "configmaps", "get", name) for name in names)]

    @property
    def _scrape_interval(self) -> str:
        """Short enough for three scrapes in the window of a rate."""
        try:
            window_s = parse_duration(self.variables.get("PROMETHEUS_RATE_WINDOW", ""))
        except ValueError:
            return "5s"
        return "5s" if window_s >= 15 else "1s"

    def _is_on(self, switch: str, *, default: bool = False) -> bool:
        try:
            return boolean(self.variables.get(switch, "").strip())
        except ValueError:
            return default

    def start(self, plane: ControlPlane, announce: Callable[[str], None]) -> dict[str, str]:
        """Create the nodes, start every service, and return the URL of each part."""
        announce(f"{len(self.nodes)} {'emulated' if self.emulation else 'simulated'} nodes")
        opt_ins = [label for switch, label in _OPT_INS.items() if self._is_on(switch)]
        for node in self.nodes:
            plane.admin.post(NODES.path(), _opted_in(node, opt_ins))

        emulated = self.emulation.cluster.nodes if self.emulation else ()
        agents = [f"agent-{name}" for name in emulated] or ["agent"]
        scraped = {
            name: f"{LOOPBACK}:{free_port()}"
            for name in ("simulator", "gpu-metrics", *agents, "controller", "extender-metrics")
        }
        addresses = scraped | {"extender": f"{LOOPBACK}:{free_port()}"}
        defaults = _DEFAULTS | (_METERED | {"SIM_EXPORTERS": _DCGM} if self.emulation else {})
        defaults |= self.account_defaults
        if self.emulation and _DCGM in self.variables.get("SIM_EXPORTERS", _DCGM):
            scraped["dcgm"] = f"{addresses['simulator']}/exporters/{_DCGM}/metrics"
        scraped["cadvisor"] = f"{addresses['simulator']}/metrics/cadvisor"
        announce("Prometheus")
        endpoints = {"prometheus": plane.start_prometheus(scraped, self._scrape_interval)}
        endpoints |= {name: f"http://{address}" for name, address in addresses.items()}

        common = {**defaults, "PROMETHEUS_ADDRESS": endpoints["prometheus"], **self.variables}
        services, prefixes = _wiring(plane, addresses, self.emulation), {}
        with suppress(Conflict):
            plane.admin.post("/api/v1/namespaces", {"metadata": {"name": common["POD_NAMESPACE"]}})
        if self._is_on("ADAPTIVE_SLEEP") or self._is_on("HOST_POWER_BMC"):
            names = (node["metadata"]["name"] for node in self.nodes)
            services["simulator"]["simulator"] |= add_bmcs(plane, names, common["POD_NAMESPACE"])
            if self.emulation:
                prefixes = {f"agent-{n}": self.emulation.while_up(plane.state, n) for n in emulated}
        for service, processes in services.items():
            announce(f"the {service}" if len(processes) == 1 else f"{len(processes)} {service}s")
            rules = [*ROLES[service], *(self._optional_rules if service == "controller" else ())]
            kubeconfig = plane.add_account(f"joulie-{service}", rules)
            for name, wiring in processes.items():
                environ = {**common, **wiring, "KUBECONFIG": str(kubeconfig)}
                command = [*prefixes.get(name, ()), sys.executable, "-m", "joulie", service]
                plane.processes.start(name, command, environ)
            for name in processes:
                plane.processes.wait_until_ready(name, f"{endpoints[name]}/readyz")
        announce("the first plan")
        self._wait_until_enforced(plane)
        return endpoints

    def _wait_until_enforced(self, plane: ControlPlane) -> None:
        """Wait until every managed node's plan is enforced, or until progress stops.

        Variables can keep nodes out of the plan, so some may never be.
        """
        planned = sum(
            own.get(labels.MANAGED) == "true" and own.get(labels.RESERVED) != "true"
            for own in (node["metadata"]["labels"] for node in self.nodes)
        )
        enforced, changed_at = 0, time.monotonic()
        while enforced < planned and time.monotonic() - changed_at < _STALL_SECONDS:
            time.sleep(0.25)
            statuses = (t.get("status", {}) for t in plane.admin.get(NODE_TWINS.path())["items"])
            count = sum("schedulableClass" in s and "controlStatus" in s for s in statuses)
            if count > enforced:
                enforced, changed_at = count, time.monotonic()


class SimulatorOnlyDeployment(SandboxDeployment):
    """A deployment without Joulie: the same nodes, but no agent, controller or extender."""

    def start(self, plane: ControlPlane, announce: Callable[[str], None]) -> dict[str, str]:
        """Create the nodes, start Prometheus and the simulator, and return their URLs."""
        announce("the nodes, Prometheus and the simulator")
        for node in self.nodes:
            plane.admin.post(NODES.path(), node)
        addresses = {name: f"{LOOPBACK}:{free_port()}" for name in ("simulator", "gpu-metrics")}
        endpoints = {
            "prometheus": plane.start_prometheus(addresses),
            "simulator": f"http://{addresses['simulator']}",
        }
        environ = {
            **self.variables,
            **_simulator_wiring(plane, addresses, self.emulation),
            "KUBECONFIG": str(plane.add_account("joulie-simulator", ROLES["simulator"])),
        }
        plane.processes.start("simulator", [sys.executable, "-m", "joulie", "simulator"], environ)
        plane.processes.wait_until_ready("simulator", f"{endpoints['simulator']}/readyz")
        return endpoints


def deployment_for_inventory(
    nodes: Path | None, trace: Path | None, profiles_dir: Path | None, variables: Mapping[str, str]
) -> SandboxDeployment:
    """Describe a deployment on an inventory's nodes, or by default on those of `mixed`.

    The files are read at once, so that a bad one is refused before anything starts.
    """
    scenario = load_scenario(
        "mixed", nodes=nodes, trace=trace, profiles_dir=profiles_dir, wall_time=True
    )
    for machine in scenario.machines:
        if not is_node_name(machine.name):
            raise InputError(
                f"{nodes}: {quoted(machine.name)} cannot name a Node; "
                "use lower-case letters, digits, dashes and dots"
            )
    manifests = [node_manifest(machine) for machine in scenario.machines]
    variables = with_tolerations(_with_trace(variables, trace), scenario.machines)
    return SandboxDeployment(manifests, variables, scenario.notes)


def with_tolerations(variables: Mapping[str, str], machines: Sequence[Machine]) -> dict[str, str]:
    """Let a trace's pods onto an inventory's tainted nodes, unless the variables say otherwise.

    The API server itself gives a pod the toleration for a GPU resource that it requests.
    """
    needed = [each for each in tolerations_for(machines) if not gpu_share(each.key)]
    tolerations = msgspec.json.encode([Toleration(labels.FAKE_NODE, value="fake"), *needed])
    return {**({"SIM_WORKLOAD_TOLERATIONS": tolerations.decode()} if needed else {}), **variables}


def deployment_for_spec(
    spec: Path, trace: Path | None, profiles_dir: Path | None, variables: Mapping[str, str]
) -> SandboxDeployment:
    """Describe a deployment on the emulated machines of a cluster spec."""
    emulation = read_emulation(spec, profiles_dir)
    notes = [*emulation.cluster.notes, *(read_trace(trace, wall_time=True).notes if trace else ())]
    return SandboxDeployment(emulation.manifests(), _with_trace(variables, trace), notes, emulation)


def _with_trace(variables: Mapping[str, str], trace: Path | None) -> Mapping[str, str]:
    return {**variables, "SIM_WORKLOAD_TRACE_PATH": str(trace.absolute())} if trace else variables


def _wiring(
    plane: ControlPlane, addresses: Mapping[str, str], emulation: EmulatedCluster | None
) -> dict[str, dict[str, dict[str, str]]]:
    """Return the variables that connect the processes, by service and process.

    `--set` cannot change them, because they keep the services off real hardware.
    """
    telemetry = f"http://{addresses['simulator']}/telemetry/{{node}}"
    control = f"http://{addresses['simulator']}/control/{{node}}"
    if emulation:
        agents = {
            f"agent-{node}": emulation.prepare_agent(plane.state, node)
            for node in emulation.cluster.nodes
        }
    else:
        pool = {
            "AGENT_MODE": "pool",
            "STATE_DIR": str(plane.state / "agent"),
            "TELEMETRY_CPU_SOURCE": "http",
            "TELEMETRY_CPU_CONTROL": "http",
            "TELEMETRY_GPU_CONTROL": "http",
            "TELEMETRY_CPU_HTTP_ENDPOINT": telemetry,
            "TELEMETRY_CPU_CONTROL_HTTP_ENDPOINT": control,
            "TELEMETRY_GPU_CONTROL_HTTP_ENDPOINT": control,
        }
        agents = {"agent": pool}
    controller = {"METRICS_ADDR": addresses["controller"], "NODE_POWER_HTTP_ENDPOINT": telemetry}
    extender = {
        "EXTENDER_ADDR": addresses["extender"],
        "METRICS_ADDR": addresses["extender-metrics"],
    }
    return {
        "simulator": {"simulator": _simulator_wiring(plane, addresses, emulation)},
        "agent": {name: own | {"METRICS_ADDR": addresses[name]} for name, own in agents.items()},
        "controller": {"controller": controller},
        "extender": {"extender": extender},
    }


def _simulator_wiring(
    plane: ControlPlane, addresses: Mapping[str, str], emulation: EmulatedCluster | None
) -> dict[str, str]:
    return {
        "SIM_ADDR": addresses["simulator"],
        "SIM_GPU_METRICS_ADDR": addresses["gpu-metrics"],
        "SIM_DEBUG_PERSIST_DIR": str(plane.state / "simulator"),
        **(emulation.simulator_variables(plane.state) if emulation else {}),
    }


def _opted_in(node: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """The Node with each of these labels set to `true`, unless it has a value of its own."""
    metadata = node["metadata"]
    # A node that is kept from sleep is not emptied either.
    keys = [] if metadata["labels"].get(labels.SLEEP, "true") != "true" else keys
    return {
        **node,
        "metadata": metadata | {"labels": dict.fromkeys(keys, "true") | metadata["labels"]},
    }


def add_bmcs(plane: ControlPlane, nodes: Iterable[str], namespace: str) -> dict[str, str]:
    """Create each node's BMC Secret, and return the simulator's Redfish variables."""
    keys, address, password = plane.identities, f"{LOOPBACK}:{free_port()}", secrets.token_urlsafe()
    password_file = plane.state / "redfish-password"
    write_private(password_file, password.encode())
    account = {"username": _USERNAME, "password": password, "ca.crt": keys.ca_file.read_text()}
    for node in nodes:
        system = f"https://{address}{REDFISH_SYSTEMS}/{node}"
        secret = {
            "metadata": {"name": node, "labels": {labels.BMC: "true"}},
            "stringData": {"node": node, "address": system} | account,
        }
        plane.admin.post(f"/api/v1/namespaces/{namespace}/secrets", secret)
    return {
        "SIM_REDFISH_ADDR": address,
        "SIM_REDFISH_TLS_CERT_FILE": str(keys.cert_file),
        "SIM_REDFISH_TLS_KEY_FILE": str(keys.key_file),
        "SIM_REDFISH_USERNAME": _USERNAME,
        "SIM_REDFISH_PASSWORD_FILE": str(password_file),
    }
