import asyncio
import base64
import json
import ssl
import subprocess
import sys

import pytest
import trustme

from joulie.api.errors import InputError
from joulie.kube.credentials import from_kubeconfig
from joulie.sim.sandbox.processes import LOOPBACK

AUTHORITY = trustme.CA()
SERVER = f"https://{LOOPBACK}:1"


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


INLINE_AUTHORITY = {"certificate-authority-data": encoded(AUTHORITY.cert_pem)}
CLIENT = AUTHORITY.issue_cert("guard.example")
CERTIFICATE, KEY = CLIENT.cert_chain_pems[0], CLIENT.private_key_pem
INLINE_CLIENT = {"client-certificate-data": encoded(CERTIFICATE), "client-key-data": encoded(KEY)}
CLIENT_FILES = {"client-certificate": "client.crt", "client-key": "client.key"}


def write(directory, user, cluster=INLINE_AUTHORITY):
    for name, pem in {
        "ca.crt": AUTHORITY.cert_pem,
        "client.crt": CERTIFICATE,
        "client.key": KEY,
    }.items():
        pem.write_to_path(directory / name)
    (directory / "token").write_text("filed\n")
    document = {
        "current-context": "b",
        "contexts": [{"name": n, "context": {"cluster": "c", "user": n}} for n in "ab"],
        "clusters": [{"name": "c", "cluster": {"server": SERVER, **cluster}}],
        "users": [{"name": "a", "user": {"token": "other"}}, {"name": "b", "user": user}],
    }
    (directory / "config").write_text(json.dumps(document))
    return str(directory / "config")


def exec_plugin(**status):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    args = ["-c", f"print({answer!r})"]
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": args}}


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "secret"}, "Bearer secret"),
        ({"tokenFile": "token"}, "Bearer filed"),
        ({"username": "me", "password": 1234}, "Basic bWU6MTIzNA=="),
        (exec_plugin(token="issued"), "Bearer issued"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.e30.c"}}}, "Bearer a.e30.c"),
        ({}, None),
    ],
)
async def test_the_current_contexts_user_is_used(tmp_path, user, header):
    credentials = await from_kubeconfig(write(tmp_path, user))
    assert (credentials.server, await credentials.authorization()) == (SERVER, header)


async def name_seen_by_a_server(kubeconfig):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.verify_mode = ssl.CERT_REQUIRED
    AUTHORITY.configure_trust(tls)
    AUTHORITY.issue_cert(LOOPBACK).configure_cert(tls)

    def greet(_, writer):
        writer.write(writer.get_extra_info("peercert")["subjectAltName"][0][1].encode())
        writer.close()

    credentials = await from_kubeconfig(kubeconfig)
    async with await asyncio.start_server(greet, LOOPBACK, 0, ssl=tls) as server:
        address = server.sockets[0].getsockname()
        reader, writer = await asyncio.open_connection(*address, ssl=credentials.tls)
        name = await reader.read()
        writer.close()
    return name


@pytest.mark.parametrize(
    ("user", "cluster"),
    [
        (INLINE_CLIENT, INLINE_AUTHORITY),
        (CLIENT_FILES, {"certificate-authority": "ca.crt"}),
        (CLIENT_FILES, {"insecure-skip-tls-verify": True}),
        (INLINE_CLIENT | exec_plugin(token="issued"), INLINE_AUTHORITY),
        (
            exec_plugin(
                clientCertificateData=CERTIFICATE.bytes().decode(),
                clientKeyData=KEY.bytes().decode(),
            ),
            INLINE_AUTHORITY,
        ),
    ],
)
async def test_a_client_certificate_is_presented(tmp_path, user, cluster):
    assert await name_seen_by_a_server(write(tmp_path, user, cluster)) == b"guard.example"


async def test_a_server_of_another_authority_is_refused(tmp_path):
    cluster = {"certificate-authority-data": encoded(trustme.CA().cert_pem)}
    with pytest.raises(ssl.SSLCertVerificationError):
        await name_seen_by_a_server(write(tmp_path, INLINE_CLIENT, cluster))


async def test_the_servers_name_and_a_proxy_are_taken_over(tmp_path):
    cluster = {"tls-server-name": "other", "proxy-url": f"http://{LOOPBACK}:2"}
    credentials = await from_kubeconfig(write(tmp_path, {}, cluster))
    assert [credentials.tls_server_name, credentials.proxy] == list(cluster.values())


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"client-certificate-data": "AAAA"}, {}, "PEM"),
        (CLIENT_FILES | {"client-key": "gone.key"}, {}, "gone.key"),
        ({"tokenFile": "gone.token"}, {}, "gone.token"),
        ({"exec": {"command": "login"}}, {}, "apiVersion"),
        ({}, {"certificate-authority": "gone.crt"}, "gone.crt"),
        ({}, {"certificate-authority-data": "AAAA"}, "certificate"),
    ],
)
async def test_unusable_credentials_are_named(tmp_path, user, cluster, cause):
    with pytest.raises(InputError, match=f"{tmp_path}/config: .*{cause}"):
        await from_kubeconfig(write(tmp_path, user, cluster))


def test_only_a_login_plugin_loads_the_large_client_library(tmp_path):
    script = (
        "import asyncio, sys; from joulie.kube.credentials import from_kubeconfig;"
        "asyncio.run(from_kubeconfig(sys.argv[1])); sys.exit('kubernetes_asyncio' in sys.modules)"
    )
    user, cluster = CLIENT_FILES | {"tokenFile": "token"}, {"certificate-authority": "ca.crt"}
    subprocess.run([sys.executable, "-c", script, write(tmp_path, user, cluster)], check=True)
