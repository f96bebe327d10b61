"""What the policy is told about a cluster. All of it comes from Nodes, Pods, BMCs and telemetry.

DaemonSet and static pods are left out of every count, except `strictest`.
"""

from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.power_model import Hardware

# A pod this young counts as `recent`. It is about the time that a node needs to boot.
RECENT_S: Seconds = 300.0


@dataclass(frozen=True)
class Usage:
    """What both the controller and the extender keep. Its owner may update it in place."""

    hardware: Hardware
    used: Floats  # requested by bound pods: resources by nodes
    pods: Floats  # their number: [is performance, asks for GPUs, node]
    # Sleep is on, the node has opted in, and nothing forbids it: not a control-plane node, not
    # ours, no local volume, a BMC with its UUID. A sleeping node for which this turns false wakes.
    may_sleep: Flags
    air_c: Floats  # of its cooling zone; NaN: unknown


@dataclass(frozen=True)
class Nodes:
    """The controller's view of the managed nodes, sleeping ones included, in name order."""

    usage: Usage
    performance_used: Floats  # the part of `usage.used` that performance pods request
    strictest: Floats  # the least `Demand.max_slowdown` of its pods; infinite if none
    bound_at: Floats  # when its youngest pod was bound or started; minus infinity if none
    cpu_w: Floats  # metered, of all packages; NaN: unknown
    # Ready. After a power-on, only once it has reported from the new boot, since Ready outlives
    # a shutdown by most of a minute.
    up: Flags
    off: Flags  # its BMC says so
    tainted: Flags  # the sleep taint has been read back from the Node


@dataclass(frozen=True)
class Pods:
    """The unfinished pods, with an entry for each distinct request."""

    needs: Floats  # resources by entries
    performance: Flags
    rules: Ints  # its row of `hosts`
    # For each distinct set of rules, the nodes that meet it: selectors, required affinity, taints,
    # cordons and the GPU's resource name. Leave out the profile label, the sleep taint, and the
    # taints that Kubernetes puts on a node for being down.
    hosts: Flags
    running: Ints  # bound
    recent: Ints  # bound or not, created in the last `RECENT_S`
    pending: Ints  # not bound, and not held by a scheduling gate
    pending_since: Floats  # the creation of the oldest of those
