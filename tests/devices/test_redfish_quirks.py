"""The Redfish client against each oddity of real BMCs, as the simulator's BMCs show it."""

import asyncio
import ssl
from datetime import UTC, datetime

import aiohttp
import pytest
import trustme
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import RedfishClient, WrongSystem
from joulie.devices.redfish_http import Bmc
from joulie.devices.redfish_tls import HandshakeFailed, UntrustedCertificate, parse_fingerprints
from tests.controller.harness import web_server
from tests.support.redfish import PASSWORD, simulated_bmcs

CA = trustme.CA()
TRUST = {"ca.crt": CA.cert_pem.bytes().decode()}
EXPIRED = {"not_after": datetime(2020, 1, 1, tzinfo=UTC)}
RESET = "#ComputerSystem.Reset"


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def redfish(session):
    return RedfishClient(session)


def self_signed_without_names():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=IPMI")
    dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    return trustme.LeafCert(private, certificate.sign(key, hashes.SHA256()).public_bytes(pem), [])


def one(bmcs, **keys):
    identity, secret = bmcs.take()
    return Bmc.of(secret | keys), identity


@pytest.mark.parametrize(
    "quirks",
    [
        "",
        "old-ciphers",
        "swapped-uuid",
        "final-slash,action-info",
        "no-keep-alive,odata-version",
    ],
)
async def test_a_stock_bmc_is_switched_off_and_on(redfish, quirks):
    with simulated_bmcs(quirks) as bmcs:
        bmc, identity = one(bmcs)
        await redfish.reset(await redfish.system(bmc, identity), "GracefulShutdown")
        assert (await redfish.sleeping_system(bmc, identity)).off is None  # PoweringOff
        bmcs.advance(60)
        asleep = await redfish.sleeping_system(bmc, identity)
        assert asleep.off is True
        await redfish.reset(asleep, "On")
        assert (await redfish.sleeping_system(bmc, identity)).off is None  # PoweringOn
        bmcs.advance(5)
        assert (await redfish.sleeping_system(bmc, identity)).off is False


async def test_the_quirks_defeat_a_client_that_ignores_them(session):
    def get(bmcs, **request):
        account = {"Authorization": one(bmcs)[0].authorization}
        request = {"ssl": False, "allow_redirects": False} | request
        return session.get(f"{bmcs.origin}/redfish/v1/Systems/s0", headers=account, **request)

    for quirk, statuses in {
        "no-keep-alive": [200, 500],
        "odata-version": [412],
        "final-slash": [308],
    }.items():
        with simulated_bmcs(quirk) as bmcs:
            for status in statuses:
                async with get(bmcs) as response:
                    assert (response.status, bool(await response.read())) == (status, True)
    modern = ssl.create_default_context()
    modern.set_ciphers("ECDHE+AESGCM")
    with simulated_bmcs("old-ciphers") as bmcs, pytest.raises(aiohttp.ClientConnectorError) as no:
        await get(bmcs, ssl=modern)
    assert not isinstance(no.value, aiohttp.ClientConnectorCertificateError)


@pytest.mark.parametrize(
    "text",
    [
        "ab" * 32,
        ":".join(["AB"] * 32) + "\r\n",
        " ".join(["aB"] * 32),
        "sha256:" + "ab" * 32,
        "SHA256 Fingerprint=" + ":".join(["AB"] * 32) + "\n",
        "\n sha256 Fingerprint=" + ":".join(["AB"] * 32),
    ],
)
def test_a_fingerprint_is_read_as_people_paste_it(text):
    assert parse_fingerprints(text) == {":".join(["AB"] * 32)}


@pytest.mark.parametrize(
    ("certificate", "keys", "complaint"),
    [
        (None, {}, "unknown issuer.*put its authority in ca.crt, or pin"),
        (self_signed_without_names(), {}, r"unknown issuer \(self.signed"),
        (CA.issue_cert("idrac-7XK2M93"), TRUST, "does not name the address's host.*use a name"),
        (CA.issue_cert("127.0.0.1", **EXPIRED), TRUST, "has expired.*renew it"),
        (CA.issue_cert("127.0.0.1"), TRUST | {"fingerprint": "0" * 64}, "not pinned; if the BMC"),
    ],
)
async def test_nothing_is_sent_before_the_certificate_is_trusted(
    redfish, certificate, keys, complaint
):
    with simulated_bmcs(certificate=certificate) as bmcs:
        identity, secret = bmcs.take(pinned=False)
        with pytest.raises(UntrustedCertificate, match=complaint):
            await redfish.system(Bmc.of(secret | keys), identity)
        assert bmcs.seen == []
        rotation = f"{'1' * 64}\n{bmcs.fingerprint}\n"
        await redfish.system(Bmc.of(secret | keys | {"fingerprint": rotation}), identity)


async def test_a_failed_handshake_is_not_blamed_on_the_certificate(redfish):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("ECDHE-ECDSA-AES128-CCM")
    CA.issue_cert("127.0.0.1").configure_cert(tls)
    for context, cause in (tls, "no cipher in common"), (None, "does not speak TLS"):
        with web_server(lambda _: (200, b"{}"), context) as host:
            keys = {"address": f"https://{host}/s", "username": "u", "password": "p"}
            with pytest.raises(HandshakeFailed, match=cause):
                await redfish.read(Bmc.of(keys | TRUST))


async def test_only_on_and_off_are_believed(redfish):
    with simulated_bmcs("odd-power-state") as bmcs:
        bmc, identity = one(bmcs)
        bmcs.system(identity).hardware.shut_down(1)
        bmcs.advance(1)
        systems = [await redfish.sleeping_system(bmc, identity) for _ in range(12)]
        assert [each.off for each in systems] == [True, None] * 6
        odd = {each.power_state for each in systems[1::2]}
        assert odd == {"Unknown", "Reset", "PoweringOn", "PoweringOff", ""}


@pytest.mark.parametrize(
    ("quirks", "complaint"),
    [
        ("no-power-state", "PowerState is missing, neither On nor Off"),
        ("no-graceful-shutdown", "does not offer the reset GracefulShutdown, only On"),
        ("no-graceful-shutdown,action-info", "does not offer the reset GracefulShutdown"),
        ("no-uuid", "03000200-0400-0500-0006-000700080009, which identifies no machine"),
        ("no-uuid,swapped-uuid", "00020003-0004-0005-0006-000700080009, which identifies no"),
    ],
)
async def test_what_forbids_a_shutdown_does_not_forbid_a_power_on(redfish, quirks, complaint):
    with simulated_bmcs(quirks) as bmcs:
        bmc, identity = one(bmcs)
        stated = (await redfish.read(bmc)).uuid  # a kubelet reports the same placeholder
        with pytest.raises(Blocked, match=complaint):
            await redfish.system(bmc, stated)
        bmcs.system(identity).hardware.shut_down(1)
        bmcs.advance(1)
        bmcs.seen.clear()
        await redfish.reset(await redfish.sleeping_system(bmc, identity), "On")
        assert bmcs.system(identity).state == "PoweringOn"
        assert [each.method for each in bmcs.seen] == ["GET", "POST"]


async def test_a_shutdown_that_the_operating_system_ignores_does_not_pass_for_off(redfish):
    with simulated_bmcs("ignored-shutdown") as bmcs:
        bmc, identity = one(bmcs)
        await redfish.reset(await redfish.system(bmc, identity), "GracefulShutdown")
        bmcs.advance(3600)
        assert (await redfish.sleeping_system(bmc, identity)).off is False


async def test_another_machine_is_never_switched_and_a_nameless_one_proves_no_start(redfish):
    with simulated_bmcs() as bmcs:
        (bmc, identity), (_, other) = one(bmcs), one(bmcs)
        with pytest.raises(WrongSystem):
            await redfish.sleeping_system(bmc, other)
        bmcs.change(UUID=None)
        assert (await redfish.sleeping_system(bmc, identity)).off is None


async def test_no_link_or_redirect_takes_the_password_elsewhere(redfish):
    with simulated_bmcs() as bmcs, simulated_bmcs() as other:
        bmc, identity = one(bmcs, fingerprint=f"{bmcs.fingerprint}\n{other.fingerprint}")
        away = f"{other.origin}/redfish/v1/Systems/s0"
        for reset in {"target": away}, {"target": "/reset", "@Redfish.ActionInfo": away}:
            bmcs.change(Actions={RESET: reset})
            with pytest.raises(Blocked, match="another host"):
                await redfish.system(bmc, identity)
        bmcs.change(Actions={RESET: {"target": away}})
        await redfish.reset(await redfish.sleeping_system(bmc, identity), "On")
        assert bmcs.seen[-1][:3] == (
            "POST",
            f"{bmc.address.path}/Actions/ComputerSystem.Reset",
            204,
        )

        plain = str(bmc.address.with_scheme("http"))
        for location, complaint in (away, "no password"), (plain, "no password"), ("s0", "3 times"):
            bmcs.edit = lambda *_, to=location: web.Response(status=308, headers={"Location": to})
            with pytest.raises(Blocked, match=complaint):
                await redfish.system(bmc, identity)
        assert other.seen == []


@pytest.mark.parametrize(("status", "kind"), [(308, Blocked), (303, DeviceError)])
async def test_a_reset_is_never_repeated_after_a_redirect(redfish, status, kind):
    with simulated_bmcs() as bmcs:
        system = await redfish.system(*one(bmcs))
        bmcs.edit = lambda *_: web.Response(status=status, headers={"Location": "/again"})
        with pytest.raises(DeviceError) as fault:
            await redfish.reset(system, "GracefulShutdown")
        assert type(fault.value) is kind
        assert [each.method for each in bmcs.seen] == ["GET", "POST"]


async def test_reset_types_that_cannot_be_read_are_not_assumed(redfish):
    with simulated_bmcs() as bmcs:
        bmcs.change(Actions={RESET: {"target": "/reset", "@Redfish.ActionInfo": "/absent"}})
        with pytest.raises(Blocked, match=r"reset types cannot be read.*HTTP 404"):
            await redfish.system(*one(bmcs))
        bmcs.change(Actions=None)
        with pytest.raises(Blocked, match="does not offer the action"):
            await redfish.system(*one(bmcs))


async def test_a_wrong_password_is_tried_once_a_minute_and_a_new_one_at_once(session):
    with simulated_bmcs("lockout") as bmcs:
        redfish = RedfishClient(session, bmcs.clock)
        wrong = [one(bmcs, password="wrong") for _ in range(5)]

        async def logins_after(seconds):
            bmcs.advance(seconds)
            reads = (redfish.system(*each) for each in wrong)
            for fault in await asyncio.gather(*reads, return_exceptions=True):
                assert "HTTP 401 (The user name or the password is wrong.); check" in str(fault)
            return len(bmcs.seen)

        assert [await logins_after(seconds) for seconds in (0, 59, 1)] == [1, 1, 2]
        await redfish.system(*(right := one(bmcs, password=PASSWORD)))

        for _ in range(3):  # as clients that remember nothing would
            with pytest.raises(Blocked):
                await RedfishClient(session).system(*wrong[0])
        with pytest.raises(Blocked, match="The account is locked"):
            await redfish.system(*right)
        bmcs.advance(60)
        await redfish.system(*right)


@pytest.mark.parametrize("odd", [b"1e999", b"NaN", b'"\\ud800"', b'"\xff\t"'])
async def test_an_odd_value_does_not_hide_the_power_state(redfish, odd):
    with simulated_bmcs() as bmcs:
        bmcs.edit = lambda _, answer: web.Response(body=b'%b,"UUID":%b}' % (answer.body[:-1], odd))
        system = await redfish.read(one(bmcs)[0])
        assert (system.off, system.uuid.isprintable()) == (False, True)


async def test_a_bmc_that_cites_the_request_does_not_publish_the_password(redfish):
    def cite(request, _):
        message = f"Header 'Authorization: {request.headers['Authorization']}' is invalid."
        return web.json_response({"error": {"message": message}}, status=400)

    with simulated_bmcs() as bmcs:
        bmcs.edit = cite
        with pytest.raises(Blocked, match=r"Authorization: Basic \.\.\.=*' is invalid"):
            await redfish.read(one(bmcs)[0])


async def test_the_bmcs_own_explanation_is_cited_as_short_inert_text(redfish):
    with simulated_bmcs("read-only-account") as bmcs:
        system = await redfish.system(*one(bmcs))
        with pytest.raises(Blocked, match=r"HTTP 403 \(The account may only read\.\); the account"):
            await redfish.reset(system, "GracefulShutdown")
        details = [7, {"MessageId": "iLO.2.Expired"}, {"Message": "\x1b[2J\nnew" + "x" * 9000}]
        body = {"error": {"@Message.ExtendedInfo": details}}
        bmcs.edit = lambda *_: web.json_response(body, status=403)
        with pytest.raises(Blocked, match=r"iLO\.2\.Expired \\x1b\[2J newx+\.\.\.\)") as fault:
            await redfish.read(system.bmc)
        assert len(str(fault.value)) < 500
