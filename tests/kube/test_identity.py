"""Whom the real API server takes us for, under each kind of kubeconfig."""

import asyncio
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml
from yarl import URL

from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.errors import Forbidden, Unavailable
from joulie.kube.kubeconfig import NO_OVERRIDES, ConfigOverrides
from joulie.sim.sandbox.processes import LOOPBACK

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
VERSION = "client.authentication.k8s.io/v1"
NOBODY = {
    "as": "nobody",
    "as-uid": "7",
    "as-groups": ["a", "b"],
    "as-user-extra": {"example.com/why": ["x", "y"]},
}


class Kubeconfig:
    """The administrator's, to be changed and written anew."""

    def __init__(self, original, path):
        self._document, self.path = yaml.safe_load(original.read_text()), path
        self.user = self._document["users"][0]["user"]
        self.cluster = self._document["clusters"][0]["cluster"]

    def write(self):
        self.path.write_text(json.dumps(self._document))
        return str(self.path)

    async def client(self, flags=NO_OVERRIDES):
        return KubeClient(await from_kubeconfig(self.write(), flags), "tests")

    def log_in_with(self, script, **options):
        """The shell script sets `token`. Gives the administrator's."""
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "%s"}}
        args = ["-c", f"{script}; printf '{json.dumps(answer)}' \"$token\""]
        self.user["exec"] = {"apiVersion": VERSION, "command": "/bin/sh", "args": args, **options}
        return self.user.pop("token")


@pytest.fixture
def config(control_plane, tmp_path):
    return Kubeconfig(control_plane.kubeconfig, tmp_path / "config")


async def who(client):
    return json.loads(await client.request("POST", REVIEWS, REVIEW))["status"]["userInfo"]


@pytest.mark.parametrize(
    ("overrides", "flags", "name"),
    [
        (NO_OVERRIDES, [], "nobody"),
        (ConfigOverrides(as_user="eve", as_group=["c"]), ["--as=eve", "--as-group=c"], "eve"),
    ],
)
async def test_we_act_as_the_user_that_kubectl_acts_as(config, binaries, overrides, flags, name):
    config.user |= NOBODY
    async with await config.client(overrides) as client:
        ours = await who(client)
    command = [binaries / "kubectl", "auth", "whoami", "-ojson", *flags]
    kubectl = await asyncio.create_subprocess_exec(
        *command,
        env={"KUBECONFIG": config.path, "HOME": config.path.parent},
        stdout=subprocess.PIPE,
    )
    assert ours == json.loads((await kubectl.communicate())[0])["status"]["userInfo"]
    assert ours["username"] == name


def test_the_plugin_lets_a_login_prompt_and_then_acts_as_another_user(config, tmp_path):
    script = f'printenv KUBERNETES_EXEC_INFO >{tmp_path}/info; echo "$ASK" >&2; read token'
    environment = [{"name": "ASK", "value": "Password:"}]
    token = config.log_in_with(
        script, env=environment, interactiveMode="Always", provideClusterInfo=True
    )
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{token}\n".encode())
    command = [f"{sys.prefix}/bin/kubectl-joulie", "budgets", "--as=nobody", "--as-group=a"]
    result = subprocess.run(
        [*command, "--kubeconfig", config.write()], stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert result.stderr.startswith("Password:\nkubectl joulie: you may not list powerbudgets")
    assert json.loads((tmp_path / "info").read_text())["spec"] == {
        "interactive": True,
        "cluster": config.cluster,
    }


async def test_a_rejected_token_is_issued_again_before_it_expires(config, tmp_path):
    (tmp_path / "token").write_text("revoked")
    token = config.log_in_with(f"token=$(cat {tmp_path}/token)")
    async with await config.client() as client:
        (tmp_path / "token").write_text(token)
        with pytest.raises(Forbidden):
            await who(client)
        assert "system:masters" in (await who(client))["groups"]


async def test_a_socks_proxy_carries_the_requests(config):
    server, asked = URL(config.cluster["server"]), []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def socks5(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        asked.append(int.from_bytes((await reader.readexactly(10))[-2:]))
        from_server, to_server = await asyncio.open_connection(server.host, server.port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async with await asyncio.start_server(socks5, LOOPBACK, 0) as proxy:
        config.cluster["proxy-url"] = f"socks5://{LOOPBACK}:{proxy.sockets[0].getsockname()[1]}"
        async with await config.client() as client:
            await who(client)
    assert asked == [server.port]
    async with await config.client() as client:
        with pytest.raises(Unavailable, match="proxy"):
            await who(client)
