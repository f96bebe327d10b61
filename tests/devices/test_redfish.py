import asyncio
import gc
import ssl

import aiohttp
import pytest
import trustme

from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import RedfishClient, WrongSystem
from joulie.devices.redfish_http import Bmc
from joulie.devices.redfish_tls import tls_context
from tests.support.sushy import PASSWORD, sushy_emulator

UUID = "4c4c4544-0042-3010-8056-b4c04f4d3332"
KEYS = {"address": "https://bmc.invalid/redfish/v1/Systems/1", "username": "u", "password": "p"}
OTHER_CA = trustme.CA()


@pytest.fixture(scope="module")
def sushy(tmp_path_factory):
    with sushy_emulator(tmp_path_factory.mktemp("sushy"), delays=True) as sushy:
        yield sushy


@pytest.fixture
async def redfish():
    async with aiohttp.ClientSession() as session:
        yield RedfishClient(session)


@pytest.mark.slow
async def test_it_shuts_one_system_down_and_powers_another_on(sushy, redfish):
    async def switch(state, kind):
        identity, keys = sushy.take(state)
        bmc = Bmc.of(keys | {"password": f"{PASSWORD}\r\n"})
        before = await redfish.system(bmc, identity.upper())
        assert before.off == (state == "Off")
        await redfish.reset(before, kind)
        while (await redfish.sleeping_system(bmc, identity)).off == before.off:  # noqa: ASYNC110
            await asyncio.sleep(0.25)
        return sushy.system(identity).state

    async with asyncio.timeout(120):
        states = await asyncio.gather(switch("On", "GracefulShutdown"), switch("Off", "On"))
    assert states == ["Off", "On"]


async def test_another_machine_a_wrong_password_and_an_unknown_authority_are_refused(
    sushy, redfish
):
    identity, keys = sushy.take()
    with pytest.raises(WrongSystem, match=f"{identity} and the Node's systemUUID is {UUID}"):
        await redfish.system(Bmc.of(keys), UUID)
    with pytest.raises(Blocked, match=r"HTTP 401.*; check the username"):
        await redfish.system(Bmc.of(keys | {"password": "wrong"}), identity)
    for ca in ("", OTHER_CA.cert_pem.bytes().decode()):
        with pytest.raises(DeviceError, match=r"unknown issuer.*ca\.crt"):
            await redfish.system(Bmc.of(keys | {"ca.crt": ca}), identity)
    with pytest.raises(Blocked, match="no ComputerSystem"):
        await redfish.system(
            Bmc.of(keys | {"address": keys["address"].rpartition("/")[0]}), identity
        )


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"address": "http://bmc.invalid/redfish/v1/Systems/1"}, "not an https URL"),
        ({"address": "https://root:hunter2@bmc.invalid/"}, "without a password"),
        ({"address": "https://[bmc"}, "not an https URL"),
        ({"username": "", "password": ""}, "lacks username and password"),
        ({"ca.crt": "hunter2"}, "no certificate"),
        ({"fingerprint": "ab" * 32 + "\nhunter2"}, "fingerprint: line 2 is no SHA-256"),
        ({"fingerprint": "SHA1 Fingerprint=" + ":".join(["AB"] * 20)}, "64 hexadecimal digits"),
        ({"fingerprint": "sha256:"}, "line 1 is no SHA-256"),
    ],
)
def test_a_bad_secret_is_named_without_citing_it(change, complaint):
    with pytest.raises(ValueError, match=complaint) as refusal:
        Bmc.of(KEYS | change)
    assert "hunter2" not in str(refusal.value)


def test_an_authority_is_not_held_to_the_strict_rules_of_python_3_13(monkeypatch):
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    context = tls_context(trustme.CA().cert_pem.bytes().decode(), frozenset())
    assert context.verify_mode == ssl.CERT_REQUIRED
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT


def test_a_fleet_of_authorities_does_not_keep_a_tls_context_each():
    def contexts():
        gc.collect()
        return sum(isinstance(each, ssl.SSLContext) for each in gc.get_objects())

    before, authority = contexts(), OTHER_CA.cert_pem.bytes().decode()
    bmcs = [Bmc.of(KEYS | {"ca.crt": f"BMC {number}\n{authority}"}) for number in range(400)]
    assert contexts() - before < len(bmcs) / 2
