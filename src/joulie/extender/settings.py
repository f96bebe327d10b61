"""The extender's environment variables."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import (
    Address,
    duration,
    group,
    listen_address,
    optional,
    setting,
)
from joulie.control.registry import DEFAULT_POLICY, PolicyEntry, parse_policy
from joulie.control.settings import ScoreSettings


@dataclass(frozen=True)
class Settings:
    """Everything that the extender reads from its environment."""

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
        "PEM certificate chain. With it `EXTENDER_ADDR` serves HTTPS only, so point the probes "
        "at `METRICS_ADDR`. A renewed pair of files is used from the next connection on, unless "
        "it cannot be loaded.",
    )
    tls_key_file: Path | None = setting(
        "EXTENDER_TLS_KEY_FILE",
        "",
        optional(Path),
        "That certificate's PEM private key, without a password.",
    )
    cache_ttl: Seconds = setting(
        "CACHE_TTL",
        "30s",
        duration,
        "How long `/readyz` stays 200 without the API server. It never delays a change.",
    )
    policy: PolicyEntry = setting(
        "POLICY_TYPE",
        DEFAULT_POLICY,
        parse_policy,
        "The policy, which decides how nodes are scored. Give it, and the `ADAPTIVE_*` and "
        "`SLEEP_*` variables, the controller's values; the chart does so.",
    )
    scoring: ScoreSettings = group(ScoreSettings)

    def __post_init__(self) -> None:
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise InputError(
                "EXTENDER_TLS_CERT_FILE and EXTENDER_TLS_KEY_FILE go together; set both or neither"
            )
