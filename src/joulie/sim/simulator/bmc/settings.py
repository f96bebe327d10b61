"""The variables of the simulated BMCs."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import Address, interval, listen_address, optional, setting
from joulie.sim.simulator.bmc.quirks import Quirk, parse_quirks
from joulie.sim.world.sleep import BOOT_S, SHUTDOWN_S


@dataclass(frozen=True)
class BmcSettings:
    """The Redfish service's address and credentials, and how long power changes take."""

    address: Address | None = setting(
        "SIM_REDFISH_ADDR",
        "",
        optional(listen_address),
        "Serves Redfish for the simulated nodes, over TLS. Unset: they have no BMCs.",
        fatal=True,
    )
    cert_file: Path | None = setting(
        "SIM_REDFISH_TLS_CERT_FILE", "", optional(Path), "Its certificate chain, as PEM."
    )
    key_file: Path | None = setting(
        "SIM_REDFISH_TLS_KEY_FILE", "", optional(Path), "That certificate's key, as PEM."
    )
    username: str = setting("SIM_REDFISH_USERNAME", "joulie", str, "Its one account.")
    password_file: Path | None = setting(
        "SIM_REDFISH_PASSWORD_FILE", "", optional(Path), "Holds that account's password."
    )
    quirks: frozenset[Quirk] = setting(
        "SIM_REDFISH_QUIRKS",
        "",
        parse_quirks,
        "The oddities of real BMCs to show, with commas between, like `lockout,swapped-uuid`.",
        fatal=True,
    )
    boot_time: Seconds = setting(
        "SIM_BOOT_TIME", f"{BOOT_S:g}s", interval, "From power-on until a node is ready."
    )
    shutdown_time: Seconds = setting(
        "SIM_SHUTDOWN_TIME", f"{SHUTDOWN_S:g}s", interval, "From a shutdown until a node is off."
    )

    def __post_init__(self) -> None:
        needed = {}
        if Quirk.FACTORY_CERTIFICATE not in self.quirks:
            needed["SIM_REDFISH_TLS_CERT_FILE"] = self.cert_file
            needed["SIM_REDFISH_TLS_KEY_FILE"] = self.key_file
        needed["SIM_REDFISH_PASSWORD_FILE"] = self.password_file
        if self.address and (missing := [name for name, path in needed.items() if not path]):
            raise InputError(f"SIM_REDFISH_ADDR is set; set {', '.join(missing)} too")
