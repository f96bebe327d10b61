"""Defines `joulie bmc`, which checks a BMC before its node sleeps."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.cli.options import Output, OutputOption
from joulie.cli.release import Kubeconfig, SecretsNamespace, connected

if TYPE_CHECKING:
    from joulie.devices.redfish_http import Bmc
    from joulie.doctor.bmc_report import BmcFinding
    from joulie.kube.client import KubeClient

app = typer.Typer()
_group = typer.Typer(no_args_is_help=True, help="Check a BMC before its node sleeps.")
app.add_typer(_group, name="bmc")

_LONGEST_FILE = 2**20  # as for a Secret
_BY_ADDRESS = "Without a cluster"


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=_BY_ADDRESS)


@_group.command()
def check(
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="NODE", help="The nodes whose BMCs to check.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every node that has opted in to sleep, as without NODE.")
    ] = False,
    namespace: SecretsNamespace = "joulie-system",
    kubeconfig: Kubeconfig = "",
    output: OutputOption = Output.TABLE,
    address: Annotated[
        str | None, _option("URL", "Like https://HOST/redfish/v1/Systems/1.")
    ] = None,
    username: Annotated[str, _option("NAME", "The BMC account.")] = "",
    password_file: Annotated[
        str, _option("FILE", "Holds the password; - is standard input. Without it, you are asked.")
    ] = "",
    ca_file: Annotated[str, _option("FILE", "The PEM authority to trust.")] = "",
    fingerprint: Annotated[str, _option("SHA256", "The one certificate to trust.")] = "",
    uuid: Annotated[str, _option("ID", "The Node's systemUUID, to compare.")] = "",
) -> None:
    """Tell whether a BMC will work for sleep, and why not, and print the fingerprint to pin.

    It changes nothing, and sends no password before the certificate is trusted.

    Exit codes: 0 it works, 1 it will not work, 2 bad input.
    """
    import msgspec

    from joulie.doctor.bmc_report import FORMAT_VERSION, BmcReport, describe

    if [bool(nodes), every, address is not None].count(True) > 1:
        raise InputError("give only one of NODE, --all and --address")
    kubectl = ["kubectl", *([f"--kubeconfig={kubeconfig}"] if kubeconfig else [])]
    if address is not None:
        if password_file == ca_file == "-":
            raise InputError("only one of --password-file and --ca-file can be standard input")
        keys = _secret_keys(address, username, ca_file, fingerprint)
        findings = [_check_address(keys, password_file, uuid)]
        _suggest_check(findings[0], keys, password_file, uuid)
        _suggest_secret(findings[0], keys, password_file, ca_file, [*kubectl, "-n", namespace])
    elif username or password_file or ca_file or fingerprint or uuid:
        raise InputError(
            "--username, --password-file, --ca-file, --fingerprint and --uuid go with --address; "
            "for a node, they come from its Secret"
        )
    else:
        findings = _check_nodes(nodes or [], namespace, kubeconfig, kubectl)
    if output is Output.JSON:
        typer.echo(msgspec.json.format(msgspec.json.encode(BmcReport(FORMAT_VERSION, findings))))
    else:
        typer.echo(describe(findings, shutil.get_terminal_size().columns))
    if not all(finding.works for finding in findings):
        raise typer.Exit(1)


def _check_nodes(
    names: list[str], namespace: str, kubeconfig: str, kubectl: list[str]
) -> list["BmcFinding"]:
    import aiohttp

    from joulie.devices.redfish import RedfishClient
    from joulie.doctor.bmc_nodes import NodeBmcChecker

    async def run(client: "KubeClient") -> list["BmcFinding"]:
        async with aiohttp.ClientSession() as session:
            checker = NodeBmcChecker(client, RedfishClient(session), namespace, kubectl)
            return await checker.run(names)

    return connected(kubeconfig, run, "joulie-bmc-check")


def _secret_keys(address: str, username: str, ca_file: str, fingerprint: str) -> dict[str, str]:
    """What the node's Secret would hold, apart from the password."""
    if not (address and username):
        raise InputError("--address needs a URL, and --username")
    ca = _read("--ca-file", ca_file) if ca_file else ""
    return {"address": address, "username": username, "ca.crt": ca, "fingerprint": fingerprint}


def _check_address(keys: dict[str, str], password_file: str, system_uuid: str) -> "BmcFinding":
    import asyncio
    import uuid

    import aiohttp

    from joulie.devices.redfish import RedfishClient
    from joulie.doctor.bmc import check_system, check_tls
    from joulie.doctor.bmc_report import BmcFinding

    async def log_in(bmc: "Bmc") -> None:
        async with aiohttp.ClientSession() as session:
            await check_system(finding, RedfishClient(session), bmc, system_uuid or None)

    try:
        if system_uuid:
            uuid.UUID(system_uuid.strip())
    except ValueError as exc:
        raise InputError("--uuid: give the Node's status.nodeInfo.systemUUID") from exc
    password = _read("--password-file", password_file) if password_file else ""
    finding = BmcFinding()
    # Nobody is asked for a password that could not be sent.
    asyncio.run(check_tls(finding, _bmc(keys, "not sent")))
    if finding.works:
        asyncio.run(log_in(_bmc(keys, password or _ask_password())))
    return finding


def _bmc(keys: dict[str, str], password: str) -> "Bmc":
    from joulie.devices.redfish_http import Bmc

    try:
        return Bmc.of(keys | {"password": password})
    except ValueError as exc:
        # Each message begins with a key, and each key is its option's name but for this one.
        raise InputError(f"--{exc}".replace("--ca.crt", "--ca-file")) from exc


def _read(option: str, file: str) -> str:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            content = stream.read(_LONGEST_FILE + 1)
        text = content.decode("utf-8-sig")
    except OSError as exc:
        raise InputError(f"{option}: cannot read the file: {exc.strerror}") from exc
    except ValueError as exc:
        raise InputError(f"{option}: it must hold UTF-8 text") from exc
    if not text.strip() or len(content) > _LONGEST_FILE:
        raise InputError(f"{option}: it is empty, or larger than a Secret can be")
    return text


def _ask_password() -> str:
    if not sys.stdin.isatty():
        raise InputError("give --password-file FILE, or --password-file - for standard input")
    return str(typer.prompt("Password", hide_input=True, err=True))


def _suggest_check(
    finding: "BmcFinding", keys: dict[str, str], password_file: str, system_uuid: str
) -> None:
    """Add this command again with the pin, if the certificate was not trusted."""
    from joulie.doctor.bmc import HOW_TO_VERIFY
    from joulie.doctor.bmc_report import Suggestion

    if finding.certificate is None or "certificate" not in finding.failed:
        return
    options = {
        "address": keys["address"],
        "username": keys["username"],
        "password-file": password_file,
        "uuid": system_uuid,
        "fingerprint": finding.certificate.fingerprint,
    }
    again = [f"--{option}={value}" for option, value in options.items() if value]
    when = f"{HOW_TO_VERIFY} If they are equal, check the rest:"
    finding.suggestions.append(Suggestion(when, [shlex.join(["joulie", "bmc", "check", *again])]))


def _suggest_secret(
    finding: "BmcFinding",
    keys: dict[str, str],
    password_file: str,
    ca_file: str,
    kubectl: list[str],
) -> None:
    """Add the commands that store what was checked, with the pin if that is all that it lacks."""
    from joulie.doctor.bmc_report import Suggestion

    if finding.certificate is None or finding.failed not in ([], ["certificate"]):
        return
    literals = {"node": "NODE", "address": keys["address"], "username": keys["username"]}
    files = {"password": "PASSWORD_FILE" if password_file in ("", "-") else password_file}
    if keys["fingerprint"] or not finding.works:
        literals["fingerprint"] = finding.certificate.fingerprint
    elif ca_file:
        files["ca.crt"] = ca_file
    create = [
        *(f"--from-literal={key}={value}" for key, value in literals.items()),
        *(f"--from-file={key}={path}" for key, path in files.items()),
    ]
    commands = [
        shlex.join([*kubectl, "create", "secret", "generic", "bmc-NODE", *create]),
        shlex.join([*kubectl, "label", "secret", "bmc-NODE", f"{labels.BMC}=true"]),
    ]
    when = "To store it" if finding.works else "Then store it with the pin"
    finding.suggestions.append(Suggestion(f"{when}, with the node's name for NODE:", commands))
