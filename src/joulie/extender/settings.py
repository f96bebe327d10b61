"""The extender's environment variables."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import (
    Address,
    comma_list,
    duration,
    group,
    interval,
    label_key,
    listen_address,
    one_of,
    optional,
    setting,
)
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.settings import POLICY_TYPES, PolicyType, ScoreSettings


@dataclass(frozen=True)
class Settings:
    address: Address = setting(
        "EXTENDER_ADDR", ":9876", listen_address, "Where kube-scheduler calls.", fatal=True
    )
    metrics_address: Address = setting(
        "METRICS_ADDR", ":9877", listen_address, "Where `/metrics` is served.", fatal=True
    )
    tls_cert_file: Path | None = setting(
        "EXTENDER_TLS_CERT_FILE",
        "",
        optional(Path),
        "PEM certificate chain. With it `EXTENDER_ADDR` serves HTTPS only. Reread on change.",
    )
    tls_key_file: Path | None = setting(
        "EXTENDER_TLS_KEY_FILE", "", optional(Path), "Its PEM private key, without a password."
    )
    cache_ttl: Seconds = setting(
        "CACHE_TTL",
        "30s",
        duration,
        "How long `/readyz` stays 200 without the API server. It never delays a change.",
    )
    staleness_threshold: Seconds = setting(
        "TWIN_STALENESS_THRESHOLD",
        "5m",
        interval,
        "A node whose twin was last updated longer ago scores neutral.",
    )
    burst_window: Seconds = setting(
        "BURST_WINDOW",
        "5m",
        duration,
        "How long measured power takes to show a new pod in full; until then its expected watts "
        "count against the node. Match the controller's `PROMETHEUS_RATE_WINDOW`. `0` is off.",
    )
    policy: PolicyType = setting(
        "POLICY_TYPE",
        "static_partition",
        one_of(*POLICY_TYPES),
        "As in the controller. Under `adaptive` nodes are scored by marginal energy, under any "
        "other by headroom.",
    )
    score: ScoreSettings = group(ScoreSettings)
    adaptive: AdaptiveSettings = group(AdaptiveSettings)
    profile_label: str = setting(
        "POWER_PROFILE_LABEL",
        labels.POWER_PROFILE,
        label_key,
        "The node label that the controller writes.",
        fatal=True,
    )
    gpu_product_keys: tuple[str, ...] = setting(
        "GPU_PRODUCT_LABEL_KEYS",
        ",".join(labels.GPU_PRODUCT_KEYS),
        comma_list,
        "As in the controller.",
    )
    catalog_path: Path | None = setting(
        "HARDWARE_CATALOG_PATH", "", optional(Path), "As in the controller."
    )

    def __post_init__(self) -> None:
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise InputError(
                "EXTENDER_TLS_CERT_FILE and EXTENDER_TLS_KEY_FILE go together; set both or neither"
            )
