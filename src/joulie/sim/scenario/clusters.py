"""What a variant's sandbox holds."""

import sys
from collections.abc import Callable
from pathlib import Path

from joulie.kube.resources import NODES
from joulie.sim.sandbox.contents import Contents
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.emulation import read_emulation
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.roles import ROLES
from joulie.sim.scenario.plan import Plan
from joulie.sim.scenario.variants import Variant
from joulie.sim.world.manifests import node_manifest


class _WithoutJoulie(Contents):
    """The same nodes under the stock scheduler: no agent, controller or extender."""

    def start(self, plane: ControlPlane, announce: Callable[[str], None]) -> dict[str, str]:
        announce("the nodes, Prometheus and the simulator")
        for node in self.nodes:
            plane.admin.post(NODES.path(), node)
        address, gpu_address = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        prometheus = plane.start_prometheus({"simulator": address, "gpu-metrics": gpu_address})
        environ = {
            **self.variables,
            **(self.emulation.simulator_variables(plane.state) if self.emulation else {}),
            "SIM_ADDR": address,
            "SIM_GPU_METRICS_ADDR": gpu_address,
            "SIM_DEBUG_PERSIST_DIR": str(plane.state / "simulator"),
            "KUBECONFIG": str(plane.add_account("joulie-simulator", ROLES["simulator"])),
        }
        plane.processes.start("simulator", [sys.executable, "-m", "joulie", "simulator"], environ)
        plane.processes.wait_until_ready("simulator", f"http://{address}/readyz")
        return {"prometheus": prometheus, "simulator": f"http://{address}"}


def contents_of(plan: Plan, variant: Variant, runs: Path) -> Contents:
    """`runs` takes the run's files, and the emulated nodes' events."""
    variables = {
        **variant.variables,
        "SIM_WORKLOAD_MODEL": "v1",
        "SIM_RUNS_DIR": str(runs),
        "SIM_OTEL_FILE_DIR": str(runs),
    }
    emulation = read_emulation(plan.spec, plan.profiles_dir) if plan.spec else None
    machines = plan.scenario.machines
    nodes = emulation.manifests() if emulation else [node_manifest(m) for m in machines]
    kind = Contents if variant.with_joulie else _WithoutJoulie
    return kind(nodes=nodes, variables=variables, notes=(), emulation=emulation)
