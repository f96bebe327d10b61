import json
import sys

import pytest

from joulie.api.errors import InputError
from joulie.api.times import format_time
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.kubeconfig import ConfigOverrides, Kubeconfig


def write(directory, name, user):
    directory.mkdir(exist_ok=True)
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user}],
    }
    (directory / "config").write_text(json.dumps(document))
    return str(directory / "config")


@pytest.fixture
def two_files(tmp_path):
    first = write(tmp_path / "a", "alpha", {"token": "A"})
    return f"{first}:{tmp_path}/absent:{write(tmp_path / 'b', 'beta', {'tokenFile': 'secret'})}"


@pytest.mark.parametrize(
    ("flags", "server", "header"),
    [
        ({}, "https://alpha.invalid", "Bearer A"),
        ({"context": "beta"}, "https://beta.invalid", "Bearer B"),
        ({"cluster": "beta"}, "https://beta.invalid", "Bearer A"),
        ({"user": "beta"}, "https://alpha.invalid", "Bearer B"),
        ({"context": "beta", "token": "T"}, "https://beta.invalid", "Bearer T"),
        ({"server": "other.invalid:6443"}, "https://other.invalid:6443", "Bearer A"),
        ({"server": "http://other.invalid"}, "http://other.invalid", None),
    ],
)
async def test_flags_override_the_first_files_context(two_files, tmp_path, flags, server, header):
    (tmp_path / "b" / "secret").write_text("B")
    credentials = await from_kubeconfig(two_files, ConfigOverrides(**flags))
    assert (credentials.server, await credentials.authorization()) == (server, header)


@pytest.mark.parametrize("kind", ["context", "cluster", "user"])
def test_an_unknown_name_gets_a_suggestion(two_files, kind):
    with pytest.raises(InputError, match=f"no {kind} 'betta'; did you mean 'beta'"):
        Kubeconfig(two_files).select(ConfigOverrides(**{kind: "betta"}))


@pytest.mark.parametrize(("expiry", "renewed"), [(0, True), (2**32, False)])
async def test_an_exec_plugins_token_is_renewed_once_expired(tmp_path, expiry, renewed):
    version = "client.authentication.k8s.io/v1"
    status = {"token": "PID", "expirationTimestamp": format_time(expiry)}
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    script = f"import os; print({answer!r}.replace('PID', str(os.getpid())))"
    login = {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}
    credentials = await from_kubeconfig(write(tmp_path, "cloud", {"exec": login}))
    assert (await credentials.authorization() != await credentials.authorization()) == renewed
