"""The controller's environment variables."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api import labels
from joulie.api.selectors import Selector, parse_selector
from joulie.api.units import Seconds
from joulie.config.settings import (
    Address,
    boolean,
    comma_list,
    group,
    interval,
    label_key,
    listen_address,
    optional,
    setting,
)
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.presets import GovernorSettings
from joulie.control.settings import CapSettings, PartitionSettings, TwinSettings
from joulie.controller.budgets.settings import BudgetSettings
from joulie.controller.input_settings import FacilitySettings, NodePowerSettings
from joulie.kube.throttle import RateLimit
from joulie.telemetry.prometheus import PrometheusSettings


@dataclass(frozen=True)
class Settings:
    interval: Seconds = setting(
        "RECONCILE_INTERVAL",
        "1m",
        interval,
        "Time between measurements of node power (a minute at most), and the length of a "
        "`rule_swap_v1` phase. Changes in the cluster are acted on at once.",
    )
    metrics_address: Address = setting(
        "METRICS_ADDR", ":8081", listen_address, "Where to serve metrics and probes."
    )
    leader_elect: bool = setting(
        "LEADER_ELECT",
        "false",
        boolean,
        "Measure and write only while holding the Lease `joulie-controller-manager`.",
    )
    namespace: str = setting(
        "POD_NAMESPACE", "joulie-system", str, "The namespace of the Lease and the BMC Secrets."
    )
    own_node: str = setting(
        "NODE_NAME", "", str, "The node that it runs on, which never sleeps. Unset: the host name."
    )
    node_selector: Selector = setting(
        "NODE_SELECTOR",
        "node-role.kubernetes.io/worker",
        parse_selector,
        "Label selector of the nodes to plan.",
        fatal=True,
    )
    reserved_label: str = setting(
        "RESERVED_LABEL_KEY",
        labels.RESERVED,
        label_key,
        "A node with this label set to `true` is not planned.",
        fatal=True,
    )
    profile_label: str = setting(
        "POWER_PROFILE_LABEL",
        labels.POWER_PROFILE,
        label_key,
        "The label that shows a node's profile.",
        fatal=True,
    )
    gpu_product_labels: tuple[str, ...] = setting(
        "GPU_PRODUCT_LABEL_KEYS",
        ",".join(labels.GPU_PRODUCT_KEYS),
        comma_list,
        "Labels that name a node's GPU; the first with a value counts.",
    )
    catalog_path: Path | None = setting(
        "HARDWARE_CATALOG_PATH", "", optional(Path), "Replaces the built-in hardware catalogue."
    )
    rate_limit: RateLimit = group(RateLimit)
    partition: PartitionSettings = group(PartitionSettings)
    adaptive: AdaptiveSettings = group(AdaptiveSettings)
    budgets: BudgetSettings = group(BudgetSettings)
    caps: CapSettings = group(CapSettings)
    governors: GovernorSettings = group(GovernorSettings)
    twin: TwinSettings = group(TwinSettings)
    prometheus: PrometheusSettings = group(PrometheusSettings)
    node_power: NodePowerSettings = group(NodePowerSettings)
    facility: FacilitySettings = group(FacilitySettings)

    @property
    def is_adaptive(self) -> bool:
        return self.partition.policy == "adaptive"

    @property
    def sleeps(self) -> bool:
        return self.is_adaptive and self.adaptive.sleep.enabled
