"""`joulie bmc check --address`, on the simulator's BMCs."""

import json
import shlex
from pathlib import Path

import pytest
import trustme
from aiohttp import web
from typer.testing import CliRunner

from joulie.api.errors import InputError
from joulie.cli.app import app
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from tests.support.redfish import PASSWORD, simulated_bmcs

SAMPLE = Path(__file__).parents[1] / "compatibility/samples/bmc-check.json"


def run(*args, password=PASSWORD):
    return CliRunner().invoke(app, args, input=password, catch_exceptions=False)


def check(keys, *args, **more):
    options = [f"--{key}={keys[key]}" for key in keys.keys() - {"password"}]
    result = run("bmc", "check", *options, "--password-file=-", "-o", "json", *args, **more)
    (finding,) = json.loads(result.stdout)["bmcs"]
    assert result.exit_code == (0 if finding["works"] else 1)
    return finding


def objections(finding):
    return {c["name"]: c["result"] for c in finding["checks"] if c["result"] != "ok"}


def test_an_untrusted_certificate_is_shown_and_the_printed_command_pins_it():
    with simulated_bmcs("swapped-uuid,final-slash,action-info") as bmcs:
        identity, keys = bmcs.take(pinned=False)
        account = ["--username", "joulie", "--password-file", "-"]
        first = run("bmc", "check", "--address", keys["address"], *account, "--uuid", identity)
        assert (first.exit_code, bmcs.seen) == (1, [])
        for text in ("unknown issuer", "commonName=testhost", "Factory", bmcs.fingerprint):
            assert text in first.stdout
        assert f"--from-literal=fingerprint={bmcs.fingerprint}" in first.stdout

        (again,) = (line for line in first.stdout.splitlines() if line.startswith("    joulie "))
        second = run(*shlex.split(again)[1:])
        assert (second.exit_code, second.stdout.partition("\n")[0]) == (
            0,
            f"{keys['address']}: works",
        )
        assert "identity     ok" in second.stdout
        assert PASSWORD not in first.output + second.output
        assert {each.method for each in bmcs.seen} == {"GET"}


@pytest.mark.parametrize(
    ("quirks", "expected"),
    [
        ("", {}),
        ("old-ciphers", {"connection": "warning"}),
        (
            "no-uuid,no-power-state,no-graceful-shutdown",
            dict.fromkeys(["identity", "power", "resets"], "failed"),
        ),
    ],
)
def test_every_obstacle_is_named_in_one_run(quirks, expected):
    with simulated_bmcs(quirks) as bmcs:
        identity, keys = bmcs.take()
        assert objections(check(keys, "--uuid", identity)) == expected


def test_a_wrong_password_costs_one_login_and_a_bare_host_gets_its_systems_listed():
    with simulated_bmcs("lockout") as bmcs:
        _, keys = bmcs.take()
        assert objections(check(keys, password="wrong")) == {"login": "failed"}
        assert [each.status for each in bmcs.seen] == [401]
        for address in bmcs.origin, f"{bmcs.origin}/redfish/v1":
            finding = check(keys | {"address": address})
            assert finding["checks"][-1]["remedy"].startswith(f"use {keys['address']} or ")


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/", {"text": "<html>Log in</html>"}),
        ("/login.html", {"text": "<html>Log in</html>"}),
        ("/", {"status": 302, "headers": {"Location": "/"}}),
        ("/", {"status": 406}),
    ],
)
def test_the_address_of_the_web_interface_gets_the_systems_listed(path, page):
    with simulated_bmcs() as bmcs:
        _, keys = bmcs.take()
        bmcs.edit = lambda asked, answer: web.Response(**page) if asked.path == path else answer
        finding = check(keys | {"address": bmcs.origin + path})
    assert finding["checks"][-1]["remedy"].startswith(f"use {keys['address']} or ")


def test_an_authority_is_trusted_and_a_certificates_text_stays_text(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(file := tmp_path / "my ca.pem")
    with simulated_bmcs(certificate=ca.issue_cert(LOOPBACK, common_name="\x1b[2J")) as bmcs:
        finding = check(bmcs.take(pinned=False)[1], "--ca-file", str(file))
    assert objections(finding) == {"identity": "warning"}
    assert finding["certificate"]["subject"].endswith("commonName=\\x1b[2J")
    assert f"--from-file=ca.crt={file}" in shlex.split(finding["suggestions"][0]["commands"][0])


def test_a_bmc_that_cannot_be_reached():
    keys = {"address": f"https://{LOOPBACK}:{free_port()}/s", "username": "u"}
    assert objections(check(keys)) == {"connection": "failed"}


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ("n1 --address=URL", "only one of"),
        ("--address=", "needs a URL"),
        ("--address=URL", "and --username"),
        ("--address=http://127.0.0.1:1/ --username=u", "--address is not an https URL"),
        ("--address=URL --username=u --fingerprint=ab", "--fingerprint: line 1"),
        ("--address=URL --username=u --ca-file=-", "--ca-file holds no certificate"),
        ("--address=URL --username=u --ca-file=- --password-file=-", "only one of --password"),
        ("--address=URL --username=u --uuid=7", "--uuid"),
        ("--address=URL --username=u --password-file=/dev/null", "--password-file: it is empty"),
        ("--address=URL --username=u --password-file=/", "--password-file: cannot read"),
    ],
)
def test_bad_input(args, complaint):
    with pytest.raises(InputError, match=complaint):
        run("bmc", "check", *args.replace("URL", f"https://{LOOPBACK}:1/s").split())


def test_the_json_keeps_the_keys_of_version_1():
    def paths(value, path=""):
        yield path
        if isinstance(value, dict):
            yield from (p for key, each in value.items() for p in paths(each, f"{path}.{key}"))
        elif isinstance(value, list):
            yield from (p for each in value for p in paths(each, path))

    with simulated_bmcs() as bmcs:
        address = bmcs.take()[1]["address"]
        result = run("bmc", "check", "--address", address, "--username=u", "-o", "json")
    now, sample = json.loads(result.stdout), json.loads(SAMPLE.read_text())
    assert now["version"] == sample["version"] == 1
    assert set(paths(sample)) <= set(paths(now))
