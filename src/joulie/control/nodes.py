"""A node as the control core knows it: its three objects, and what follows from them."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.catalog import Catalog
from joulie.api.core import Node, Taint
from joulie.api.gpus import REGISTER_ANNOTATIONS, gpu_count, gpu_offer
from joulie.api.hardware import HardwareStatus, NodeHardware
from joulie.api.hosts import AWAKE, Host, is_up
from joulie.api.quantities import parse_quantity
from joulie.api.taints import taints_while_awake
from joulie.api.twin import ControlStatus, GpuIntent, NodeTwin, SleepStatus
from joulie.api.units import GIB
from joulie.control.columns import Amounts
from joulie.control.conditions import SLEEP_ALLOWED, DesiredCondition
from joulie.control.facts import NodeFacts, describe
from joulie.control.power_model import PowerModel, power_model, refined
from joulie.control.presets import GovernorSupport, governors_of
from joulie.control.settings import NodeSettings

_CLOCK_REFUSALS = ("disabled", "blocked", "unsupported", "refused", "contended")
_OPTED_IN = DesiredCondition(SLEEP_ALLOWED, True, "OptedIn")
_NO_REPORT, _NO_INTENT = ControlStatus(), GpuIntent()


class NodeTraits(NamedTuple):
    """The lasting properties of a node, which change only when someone changes the node."""

    facts: NodeFacts
    governors: GovernorSupport
    model: PowerModel
    allocatable: Amounts
    max_pods: float
    taints: tuple[Taint, ...]  # those that keep pods off it even while it is awake


class AgentReport(NamedTuple):
    """What a twin's `controlStatus` says that bears on the plan."""

    gpu_cap_result: str = ""
    refuses_clock_ceiling: bool = False

    @classmethod
    def of(cls, twin: NodeTwin | None) -> "AgentReport":
        """Read the report from a node's twin."""
        if twin is None:
            return cls()
        report = twin.status.control_status or _NO_REPORT
        gpu = twin.spec.gpu or _NO_INTENT
        asked = (gpu.governor and gpu.governor.preset == "efficient") or any(
            each.compute_clock_ceiling_pct_of_max for each in gpu.standard_pods
        )
        refuses = asked and report.gpu_governor
        return cls(
            report.gpu.result if report.gpu else "",
            bool(refuses and refuses.result in _CLOCK_REFUSALS),
        )


class SleepChecks(NamedTuple):
    """What a driver has found out about powering a node off, beyond the Node itself."""

    runs_controller: bool = False
    local_volume: bool = False
    volumes_known: bool = True
    bmc_reason: str = ""  # for the condition `SleepAllowed`; empty while the BMC can be used
    bmc_problem: str = ""


class NodeInfo(msgspec.Struct, frozen=True, gc=False):
    """One node. `ClusterState` replaces it whenever anything about it changes."""

    name: str
    traits: NodeTraits
    node: Host = Host()
    exists: bool = False  # a twin or NodeHardware can be there before its Node, and after it
    hardware: NodeHardware | None = None
    twin: NodeTwin | None = None
    managed: bool = False
    labelled_eco: bool = False
    heard_at: float | None = None  # the agent's last heartbeat
    agent: AgentReport = AgentReport()
    sleep: SleepStatus = AWAKE
    sleep_checks: SleepChecks | None = None  # None: sleep is off
    sleep_allowed: DesiredCondition | None = None
    unpowered: bool = False  # it is off, and no power budget has the watts to wake it

    @property
    def up(self) -> bool:
        """Whether it is Ready, and that is not left over from before a shutdown."""
        return is_up(self.sleep, self.node)

    @property
    def down(self) -> bool:
        """Whether Joulie has shut it down, so that its agent and exporters are silent."""
        return self.sleep.phase not in ("awake", "closing")

    @property
    def may_sleep(self) -> bool:
        """Whether it may be powered off or, if it is down already, stay so."""
        if self.sleep_allowed is None or self.sleep_checks is None:
            return False
        if not self.down or self.sleep_allowed.holds:
            return self.sleep_allowed.holds
        # Trouble with a BMC or a watch is no reason to wake a node.
        return self.unpowered or not must_stay_awake(self.node, self.sleep_checks)

    @property
    def takes_pods(self) -> bool:
        """Whether pods could start on it, now or once it has been woken."""
        if not self.down:
            return self.up
        bmc_failed = self.sleep_checks is not None and bool(self.sleep_checks.bmc_reason)
        return not (self.sleep.phase == "failed" or self.unpowered or bmc_failed)


class TraitsReader:
    """Works out a node's traits from its objects and the hardware catalogue."""

    def __init__(self, settings: NodeSettings, catalog: Catalog) -> None:
        self._settings = settings
        self._catalog = catalog
        self._power_model = lru_cache(maxsize=4096)(partial(power_model, catalog))

    def read(
        self, node: Node, hardware: NodeHardware | None, twin: NodeTwin | None = None
    ) -> NodeTraits:
        """The traits of a node that has passed `check_quantities`."""
        status = hardware.status if hardware else None
        facts = describe(node, status, self._catalog, self._settings.gpu_product_labels)
        if not self._settings.enforce_selector.matches(node.metadata.labels):
            facts = dataclasses.replace(facts, outside_pilot=True)
        (cores, memory_gib), offer = _allocatable(node), gpu_offer(node, facts.gpu_count)
        # Rounded, since like machines differ by kilobytes, and each distinct one is modelled.
        size = max(1, math.ceil(cores)), math.ceil(memory_gib), offer.gpus
        model = self._power_model(facts, size, offer.share)
        if learnt := twin and twin.status.power_model:
            model = refined(model, learnt.idle_watts)
        room = cores, memory_gib, offer.gpus
        governors, taints = governors_of(status), taints_while_awake(node)
        return NodeTraits(facts, governors, model, room, _max_pods(node), taints)

    def still_hold(self, traits: NodeTraits, old: Node, new: Node) -> bool:
        """Whether two versions of a Node differ only in what Joulie and its sleep change."""
        return (
            old.status.allocatable == new.status.allocatable
            and old.status.capacity == new.status.capacity
            and traits.taints == taints_while_awake(new)
            and self._own_labels(old) == self._own_labels(new)
            and _registered_gpus(old) == _registered_gpus(new)
        )

    def _own_labels(self, node: Node) -> Mapping[str, str]:
        return node.metadata.labels | {self._settings.profile_label: ""}


def same_inventory(old: HardwareStatus, new: HardwareStatus) -> bool:
    """Whether two reports differ at most in heartbeat and ceilings, which no trait reads."""
    cpu, gpu = replace(new.cpu, ceiling=old.cpu.ceiling), replace(new.gpu, ceiling=old.gpu.ceiling)
    return old == replace(new, updated_at=old.updated_at, cpu=cpu, gpu=gpu)


def check_quantities(node: Node) -> None:
    """Raise `ValueError` on the quantities that planning would trip over."""
    gpu_offer(node, gpu_count(node))
    parse_quantity(node.status.capacity.get("cpu", 0))
    for amount in node.status.allocatable.values():
        parse_quantity(amount)


def trimmed_node(node: Host) -> Host:
    """The Node as a cache keeps it, with only its Ready condition.

    Raises `ValueError` on a malformed quantity.
    """
    check_quantities(node)
    ready = tuple(condition for condition in node.status.conditions if condition.type == "Ready")
    # Nodes have dozens of labels, and most of them alike, so one copy of each string is kept.
    tags = {sys.intern(key): sys.intern(value) for key, value in node.metadata.labels.items()}
    metadata, status = replace(node.metadata, labels=tags), replace(node.status, conditions=ready)
    return replace(node, metadata=metadata, status=status)


def must_stay_awake(node: Node, checks: SleepChecks) -> str:
    """The reason for which the node must be awake whatever its BMC says; empty if none."""
    tags = node.metadata.labels
    if not labels.opts_in_to_sleep(tags):
        return "NotOptedIn"
    if labels.is_control_plane(tags):
        return "ControlPlaneNode"
    if checks.runs_controller:
        return "ControllerNode"
    return "LocalVolume" if checks.local_volume else ""


def sleep_allowed(node: Host, checks: SleepChecks | None) -> DesiredCondition | None:
    """The condition `SleepAllowed`, or `None` while sleep is off."""
    if checks is None:
        return None
    if reason := must_stay_awake(node, checks):
        return DesiredCondition(SLEEP_ALLOWED, False, reason)
    if not checks.volumes_known:
        return DesiredCondition(SLEEP_ALLOWED, False, "VolumesUnknown")
    if not node.boot_id:
        return DesiredCondition(SLEEP_ALLOWED, False, "NoBootID")
    if checks.bmc_reason:
        return DesiredCondition(SLEEP_ALLOWED, False, checks.bmc_reason, checks.bmc_problem)
    return _OPTED_IN


def _allocatable(node: Node) -> tuple[float, float]:
    """The cores and the GiB of memory."""
    offered = node.status.allocatable
    return parse_quantity(offered.get("cpu", 0)), parse_quantity(offered.get("memory", 0)) / GIB


def _max_pods(node: Node) -> float:
    offered = node.status.allocatable
    return parse_quantity(offered["pods"]) if "pods" in offered else math.inf


def _registered_gpus(node: Node) -> str:
    return labels.first_label(node.metadata.annotations, REGISTER_ANNOTATIONS)
