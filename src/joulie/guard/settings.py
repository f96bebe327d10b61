"""The guard's environment variables. Its thresholds and its taint are in the config file."""

from dataclasses import dataclass

from joulie.config.settings import Address, group, listen_address, setting
from joulie.devices.settings import HostRoots
from joulie.guard.config import node_name


@dataclass(frozen=True)
class Settings:
    """All variables of `joulie guard`."""

    node_name: str = setting(
        "NODE_NAME",
        "",
        node_name,
        "The node to guard, unless the [config file](../guides/guard.md) has `nodeName`.",
        fatal=True,
    )
    namespace: str = setting(
        "POD_NAMESPACE",
        "kube-system",
        str,
        "Where the Leases of `maxTaintedNodes` are. Guards with the same one share that quota.",
    )
    metrics_address: Address = setting(
        "METRICS_ADDR",
        ":8082",
        listen_address,
        "Where to serve metrics and probes. If this is unset and the default port is taken, the "
        "guard warns and runs without them.",
        fatal=True,
    )
    roots: HostRoots = group(HostRoots)
