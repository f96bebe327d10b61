import asyncio
import base64
import json
import ssl

import pytest
import trustme

from joulie.kube.kubeconfig import Kubeconfig
from joulie.kube.plain_kubeconfig import read_plain_kubeconfig
from joulie.sim.sandbox.processes import LOOPBACK

AUTHORITY = trustme.CA()
SERVER = f"https://{LOOPBACK}:1"


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def read(directory, user, **cluster):
    cluster |= {"server": SERVER, "certificate-authority-data": encoded(AUTHORITY.cert_pem)}
    document = {
        "current-context": "b",
        "contexts": [{"name": n, "context": {"cluster": "c", "user": n}} for n in "ab"],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": "other"}}, {"name": "b", "user": user}],
    }
    (directory / "config").write_text(json.dumps(document))
    return read_plain_kubeconfig(Kubeconfig(str(directory / "config")).select())


async def test_the_current_contexts_token_is_used(tmp_path):
    plain = read(tmp_path, {"token": "secret"})
    assert (plain.server, await plain.authorization()) == (SERVER, "Bearer secret")


async def test_a_client_certificate_is_presented(tmp_path):
    client = AUTHORITY.issue_cert("guard.example")
    user = {
        "client-certificate-data": encoded(client.cert_chain_pems[0]),
        "client-key-data": encoded(client.private_key_pem),
    }
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.verify_mode = ssl.CERT_REQUIRED
    AUTHORITY.configure_trust(tls)
    AUTHORITY.issue_cert(LOOPBACK).configure_cert(tls)

    def greet(_, writer):
        writer.write(writer.get_extra_info("peercert")["subjectAltName"][0][1].encode())
        writer.close()

    async with await asyncio.start_server(greet, LOOPBACK, 0, ssl=tls) as server:
        address = server.sockets[0].getsockname()
        reader, writer = await asyncio.open_connection(*address, ssl=read(tmp_path, user).tls)
        assert await reader.read() == b"guard.example"
        writer.close()


@pytest.mark.parametrize(
    ("user", "cluster"),
    [
        ({"exec": {"command": "login"}}, {}),
        ({"tokenFile": "token"}, {}),
        ({"token": "t"}, {"tls-server-name": "other"}),
        ({"client-certificate-data": "AAAA"}, {}),
    ],
)
def test_anything_else_is_left_to_the_full_loader(tmp_path, user, cluster):
    assert read(tmp_path, user, **cluster) is None
