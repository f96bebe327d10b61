"""The agent's variables."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.api.selectors import Selector, parse_selector
from joulie.api.text import quoted
from joulie.api.units import Seconds
from joulie.config.settings import (
    Address,
    boolean,
    group,
    http_url,
    integer,
    interval,
    label_key,
    listen_address,
    number,
    one_of,
    optional,
    setting,
)
from joulie.devices.settings import HostRoots, ToolSettings
from joulie.kube.throttle import RateLimit
from joulie.nodecontrol.dvfs import DvfsSettings
from joulie.telemetry.push_settings import PushSettings

Backend: TypeAlias = Literal["host", "http", "none"]
_BACKENDS: tuple[Backend, ...] = ("host", "http", "none")
_POD_RESOURCES = "var/lib/kubelet/pod-resources/kubelet.sock"


def _endpoint(name: str, meaning: str) -> str | None:
    return setting(name, "", optional(http_url), f"{meaning} `{{node}}` becomes the node's name.")


def _node_name(text: str) -> str:
    if text and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9.]{0,252}", text):
        raise ValueError(f"{quoted(text)} is not a node's name")
    return text


@dataclass(frozen=True)
class PoolSettings:
    """Which nodes a pool agent serves."""

    selector: Selector = setting(
        "POOL_NODE_SELECTOR",
        f"{labels.MANAGED}=true",
        parse_selector,
        "The nodes of the pool.",
        fatal=True,
    )
    shards: int = setting(
        "POOL_SHARDS",
        "1",
        integer(1),
        "How many agents share the pool. A hash of each node's name decides which serves it.",
        fatal=True,
    )
    shard_id: int | None = setting(
        "POOL_SHARD_ID",
        "",
        optional(integer(0)),
        "This agent's shard, from 0. Unset: the number that ends `POD_NAME`, else 0.",
        fatal=True,
    )
    pod_name: str = setting("POD_NAME", "", str, "This agent's pod.")

    @property
    def shard(self) -> int:
        """This agent's shard: `POOL_SHARD_ID`, else the ordinal of its StatefulSet pod."""
        if self.shard_id is not None:
            return self.shard_id
        ordinal = re.search(r"-([0-9]{1,9})$", self.pod_name)
        return int(ordinal[1]) if ordinal else 0


@dataclass(frozen=True)
class BackendSettings:
    """Where power is read and where caps go: the host, an HTTP endpoint or nowhere."""

    # Strict, because the default writes to the hardware and a mistyped `none` must not.
    cpu_source: Backend = setting(
        "TELEMETRY_CPU_SOURCE",
        "host",
        one_of(*_BACKENDS),
        "Where CPU power is read: `host`, `http` or `none`.",
        fatal=True,
    )
    cpu_control: Backend = setting(
        "TELEMETRY_CPU_CONTROL",
        "host",
        one_of(*_BACKENDS),
        "Where CPU caps go: `host`, `http`, or `none` to write nothing, not even an earlier "
        "run's originals. A cap in watts is for each package on the host, and for the whole "
        "node over HTTP.",
        fatal=True,
    )
    gpu_control: Backend = setting(
        "TELEMETRY_GPU_CONTROL", "host", one_of(*_BACKENDS), "The same for GPU caps.", fatal=True
    )
    cpu_source_endpoint: str | None = _endpoint(
        "TELEMETRY_CPU_HTTP_ENDPOINT", "URL that serves a node's power as OTLP JSON."
    )
    cpu_control_endpoint: str | None = _endpoint(
        "TELEMETRY_CPU_CONTROL_HTTP_ENDPOINT", "URL that takes CPU controls."
    )
    gpu_control_endpoint: str | None = _endpoint(
        "TELEMETRY_GPU_CONTROL_HTTP_ENDPOINT", "URL that takes GPU controls."
    )
    cpu_control_mode: str = setting(
        "TELEMETRY_CPU_CONTROL_MODE",
        "auto",
        one_of("auto", "rapl", "dvfs"),
        "With `http` control, `dvfs` sends only throttles. `auto` and `rapl` send watts, and "
        "throttles where those are refused.",
    )
    gpu_control_mode: str = setting(
        "TELEMETRY_GPU_CONTROL_MODE", "", str, "Accepted and without effect: GPU caps are in watts."
    )
    http_timeout: Seconds = setting(
        "TELEMETRY_HTTP_TIMEOUT_SECONDS", "2", number(above=0), "Seconds for a read or a control."
    )


@dataclass(frozen=True)
class GovernorWrites:
    """Whether governor presets are applied, and whether they are undone on exit."""

    enabled: bool = setting(
        "GOVERNOR_WRITES",
        "false",
        boolean,
        "Apply the twin's governor presets. When off, an earlier run's changes are still undone.",
    )
    restore_on_exit: bool = setting(
        "GOVERNOR_RESTORE_ON_EXIT",
        "true",
        boolean,
        "Restore the governors on SIGTERM and SIGINT. When off, that is left to the next agent, "
        "so that a rollout does not disturb the clocks.",
    )


@dataclass(frozen=True)
class Settings:
    """All variables of `joulie agent`."""

    mode: str = setting(
        "AGENT_MODE",
        "daemonset",
        one_of("daemonset", "pool"),
        "`daemonset` serves the node that it runs on, and needs root and the host's `/sys` "
        "mounted writable. `pool` serves many nodes over HTTP.",
        fatal=True,
    )
    node_name: str = setting(
        "NODE_NAME", "", _node_name, "This node. Required in `daemonset` mode.", fatal=True
    )
    reconcile_interval: Seconds = setting(
        "RECONCILE_INTERVAL",
        "20s",
        interval,
        "Pause between checks of the hardware. A changed twin does not wait for it.",
    )
    metrics_address: Address = setting(
        "METRICS_ADDR", ":8080", listen_address, "Serves `/metrics`, `/healthz` and `/readyz`."
    )
    spec_read_timeout: Seconds = setting(
        "SPEC_READ_TIMEOUT",
        "5m",
        interval,
        "The node is given back once its twin has been unreadable for this long.",
    )
    simulate_only: bool = setting(
        "SIMULATE_ONLY",
        "false",
        boolean,
        "Discover, measure and report, but change nothing. Each cap is reported as `applied`, "
        "with the backend `none`.",
    )
    state_dir: Path = setting(
        "STATE_DIR",
        "/var/lib/joulie",
        Path,
        "Holds the journal of original limits. Mount it from the host. Unused in `pool` mode.",
    )
    reserved_label: str = setting(
        "RESERVED_LABEL_KEY",
        labels.RESERVED,
        label_key,
        "A node with this label set to `true` is given back, whatever its twin says.",
    )
    catalog_path: Path | None = setting(
        "HARDWARE_CATALOG_PATH",
        "",
        optional(Path),
        "A hardware catalogue that extends or replaces the built-in one.",
    )
    pod_resources: Path | None = setting(
        "POD_RESOURCES_SOCKET",
        "",
        optional(Path),
        f"The kubelet's pod-resources socket. Unset: `{_POD_RESOURCES}` in the directory that "
        "holds `HOST_SYS_ROOT`.",
    )
    host_meter: bool = setting(
        "HOST_POWER_ACPI",
        "true",
        boolean,
        "Read the whole host's power from ACPI's meter. If several meters could be the host's, "
        "none is used.",
    )
    roots: HostRoots = group(HostRoots)
    rate_limit: RateLimit = group(RateLimit)
    pool: PoolSettings = group(PoolSettings)
    backends: BackendSettings = group(BackendSettings)
    tools: ToolSettings = group(ToolSettings)
    governors: GovernorWrites = group(GovernorWrites)
    dvfs: DvfsSettings = group(DvfsSettings)
    push: PushSettings = group(PushSettings)

    @property
    def pod_resources_socket(self) -> Path:
        """Where the kubelet tells which pod holds which GPU: by default, on the host of `/sys`."""
        return self.pod_resources or self.roots.sys.parent / _POD_RESOURCES

    def __post_init__(self) -> None:
        if self.mode == "daemonset" and not self.node_name:
            raise InputError("NODE_NAME: not set; take it from the pod's spec.nodeName")
        if self.mode == "pool" and self.pool.shard >= self.pool.shards:
            source = "POD_NAME" if self.pool.shard_id is None else "POOL_SHARD_ID"
            raise InputError(
                f"{source}: shard {self.pool.shard} needs POOL_SHARDS above that, "
                f"not {self.pool.shards}"
            )
