import asyncio
import base64
import json
import ssl
import subprocess
import sys

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from joulie.api.errors import InputError
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.proxies import proxy_for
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
        ({"token": "stale", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "secret", "tokenFile": "gone"}, "Bearer secret"),
        ({"token": "secret"} | exec_plugin(token="issued"), "Bearer secret"),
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


async def test_an_authority_without_key_identifiers_is_trusted(tmp_path, monkeypatch):
    create = ssl.create_default_context

    def as_in_python_3_13(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    key = load_pem_private_key(AUTHORITY.private_key_pem.bytes(), None)
    old = x509.load_pem_x509_certificate(AUTHORITY.cert_pem.bytes())
    validity = old.not_valid_before_utc, old.not_valid_after_utc
    bare = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), 1, *validity)
    bare = bare.add_extension(x509.BasicConstraints(True, None), critical=True)
    (tmp_path / "bare.crt").write_bytes(bare.sign(key, SHA256()).public_bytes(Encoding.PEM))
    kubeconfig = write(tmp_path, INLINE_CLIENT, {"certificate-authority": "bare.crt"})
    assert await name_seen_by_a_server(kubeconfig) == b"guard.example"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.invalid", "", True),
        ("https://api.corp.invalid", "other, CORP.invalid", False),
        ("https://api.corp.invalid", ".corp.invalid:443", False),
        ("https://api.corp.invalid", "orp.invalid,corp.invalid:80", True),
        ("https://api.corp.invalid", "*", False),
        ("http://api.corp.invalid", "", False),
        ("https://192.0.2.7:6443", "192.0.2.0/24", False),
        ("https://192.0.2.7:6443", "192.0.3.0/24", True),
        ("https://[::1]:1", "", False),
        (SERVER, "", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_by_kubectl(server, no_proxy, proxied):
    environ = {"https_proxy": "proxy.invalid:3128", "NO_PROXY": no_proxy}
    assert proxy_for(server, "", environ) == ("http://proxy.invalid:3128" if proxied else None)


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
        (
            {"exec": {"apiVersion": "v1", "command": "./gone", "installHint": "Get it"}},
            {},
            "Get it",
        ),
        (exec_plugin(), {}, "neither a token nor a certificate"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider: 'azure'"),
        ({"as": False}, {}, r"\$\.as"),
        ({"as": " "}, {}, "as: .* blank"),
        ({"as-groups": ["viewers"]}, {}, "need a user"),
        ({}, {"proxy-url": "ftp://proxy.invalid"}, "proxy-url"),
        ({}, {"proxy-url": "socks5://proxy.invalid", "tls-server-name": "a"}, "tls-server-name"),
        ({}, {"certificate-authority": "gone.crt"}, "gone.crt"),
        ({}, {"certificate-authority-data": "AAAA"}, "certificate"),
    ],
)
async def test_unusable_credentials_are_named(tmp_path, user, cluster, cause):
    with pytest.raises(InputError, match=f"{tmp_path}/config: .*{cause}"):
        await from_kubeconfig(write(tmp_path, user, cluster))


def test_only_an_auth_provider_loads_the_large_client_library(tmp_path):
    script = (
        "import asyncio, sys; from joulie.kube.credentials import from_kubeconfig;"
        "asyncio.run(from_kubeconfig(sys.argv[1])); sys.exit('kubernetes_asyncio' in sys.modules)"
    )
    user, cluster = CLIENT_FILES | {"tokenFile": "token"}, {"certificate-authority": "ca.crt"}
    subprocess.run([sys.executable, "-c", script, write(tmp_path, user, cluster)], check=True)
