"""Runs the BMCs beside the rest of the simulator."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from joulie.api.errors import InputError
from joulie.kube.client import KubeClient
from joulie.service.http import listening
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.bmc.node_status import report_nodes
from joulie.sim.simulator.bmc.redfish import SimulatedBmc
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.fleet import SimFleet


@asynccontextmanager
async def serve_bmcs(
    settings: BmcSettings, fleet: SimFleet, debug_log: DebugLog, client: KubeClient | None
) -> AsyncIterator[None]:
    if settings.address is None:
        yield
        return
    assert settings.password_file
    app = SimulatedBmc(settings, _password(settings.password_file), fleet, debug_log).app()
    async with (
        listening(app, settings.address, "SIM_REDFISH_ADDR", _tls(settings)),
        in_background(*([report_nodes(client, fleet)] if client else [])),
    ):
        yield


def _password(path: Path) -> str:
    try:
        password = path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as exc:
        raise InputError(f"SIM_REDFISH_PASSWORD_FILE: cannot read it as text: {exc}") from exc
    if not password:
        raise InputError(f"SIM_REDFISH_PASSWORD_FILE: {path} is empty; write a password in it")
    return password


def _tls(settings: BmcSettings) -> ssl.SSLContext:
    assert settings.cert_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as exc:
        raise InputError(
            "SIM_REDFISH_TLS_CERT_FILE and SIM_REDFISH_TLS_KEY_FILE must name a PEM certificate "
            f"and its unencrypted key: {exc.strerror}"
        ) from exc
    return context
