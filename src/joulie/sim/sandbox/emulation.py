"""Prepares a sandbox's emulated nodes, and confines each one's agent to its own tree of files."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.sim.world.manifests import READY
from joulie.sim.world.profiles.cluster import ClusterSpec, read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.rendering import render_node

# Each takes a process of its own.
MAX_EMULATED_NODES = 64


@dataclass(frozen=True)
class EmulatedCluster:
    """The machines of a cluster spec, as a sandbox emulates them.

    In each method, `state` is the directory that holds the trees and the agents' files.
    """

    spec_file: Path
    profiles_dir: Path | None
    cluster: ClusterSpec

    def manifests(self) -> list[dict[str, Any]]:
        """Return the Nodes to create, ready for a trace's pods and by default managed."""
        usual = dict([(labels.MANAGED, "true"), labels.FAKE_NODE_LABEL])
        manifests = [render_node(self.cluster, node) for node in self.cluster.nodes.values()]
        for manifest in manifests:
            manifest["metadata"]["labels"] = usual | manifest["metadata"]["labels"]
            manifest["status"]["conditions"] = [READY]
        return manifests

    def simulator_variables(self, state: Path) -> dict[str, str]:
        """Return the variables that make the simulator emulate these machines."""
        return {
            "SIM_EMULATE": "true",
            "SIM_CLUSTER_SPEC": str(self.spec_file),
            "SIM_PROFILES_DIR": str(self.profiles_dir or ""),
            "SIM_HWEMU_ROOT": str(state / "hwemu"),
        }

    def prepare_agent(self, state: Path, node: str) -> dict[str, str]:
        """Create the files that a node's agent needs, and return its variables.

        Its PATH is the node's `bin` alone, so it finds no real GPU tool.
        """
        tree, own = state / "hwemu" / node, state / "agents" / node
        self._deliver_tools(own / "rootfs", node)
        return {
            "AGENT_MODE": "daemonset",
            "NODE_NAME": node,
            "STATE_DIR": str(own / "state"),
            "HOST_SYS_ROOT": str(tree / "sys"),
            "HOST_PROC_ROOT": str(tree / "proc"),
            "POD_RESOURCES_SOCKET": str(tree / "state" / "kubelet.sock"),
            "PATH": str(tree / "bin"),
            "HWEMU_SYS_ROOT": str(tree / "sys"),
            "HWEMU_STATE_ROOT": str(tree / "state"),
            "HWEMU_ROOTFS": str(own / "rootfs"),
        }

    def while_up(self, state: Path, node: str) -> list[str]:
        """Return a prefix for an agent's command that stops and starts the agent with its node."""
        marker = state / "hwemu" / node / "state" / "powered_down"
        return [sys.executable, "-m", "joulie.sim.sandbox.while_up", str(marker)]

    def _deliver_tools(self, rootfs: Path, name: str) -> None:
        """Create an empty file in place of each library that the node's GPU tools need."""
        node = self.cluster.nodes[name]
        if node.hardware.gpus is None or node.pool.name in self.cluster.pools_without_tools:
            return
        for tool in node.hardware.gpus.tools:
            for path in (path for need in tool.requires for path in need.paths[:1]):
                (rootfs / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                (rootfs / path.lstrip("/")).touch()


def read_emulation(spec_file: Path, profiles_dir: Path | None) -> EmulatedCluster:
    """Read a cluster spec, and refuse one with more nodes than a sandbox can emulate."""
    cluster = read_cluster_spec(spec_file, ProfileLibrary(profiles_dir))
    if len(cluster.nodes) > MAX_EMULATED_NODES:
        raise InputError(
            f"{spec_file}: {len(cluster.nodes):,} nodes, each with an agent process, are over the "
            f"limit of {MAX_EMULATED_NODES}; list fewer, or pass the file as --nodes"
        )
    return EmulatedCluster(spec_file.absolute(), profiles_dir and profiles_dir.absolute(), cluster)
