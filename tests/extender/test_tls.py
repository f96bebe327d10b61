import asyncio
import ssl

import pytest
import trustme

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.extender.settings import Settings
from joulie.extender.tls import renewing_context
from joulie.sim.sandbox.processes import LOOPBACK


async def is_trusted(port, authority):
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port, ssl=context)
    except ssl.SSLCertVerificationError:
        return False
    writer.close()
    return True


async def test_a_renewed_certificate_is_served_once_both_its_files_are_there(tmp_path):
    cert_file, key_file = tmp_path / "tls.crt", tmp_path / "tls.key"
    old, new = trustme.CA(), trustme.CA()
    first, second = old.issue_cert(LOOPBACK), new.issue_cert(LOOPBACK)
    first.cert_chain_pems[0].write_to_path(cert_file)
    first.private_key_pem.write_to_path(key_file)
    context = renewing_context(cert_file, key_file)

    async with await asyncio.start_server(
        lambda _, w: w.close(), LOOPBACK, 0, ssl=context
    ) as server:
        port = server.sockets[0].getsockname()[1]
        assert await is_trusted(port, old)
        second.cert_chain_pems[0].write_to_path(cert_file)
        assert await is_trusted(port, old)
        key_file.unlink()
        assert await is_trusted(port, old)
        second.private_key_pem.write_to_path(key_file)
        assert await is_trusted(port, new)
        assert not await is_trusted(port, old)


def test_an_unusable_certificate_stops_the_start(tmp_path):
    with pytest.raises(InputError, match="set both or neither"):
        load(Settings, {"EXTENDER_TLS_CERT_FILE": "tls.crt"})
    with pytest.raises(InputError, match=r"tls\.crt.*No such file.*EXTENDER_TLS_CERT_FILE"):
        renewing_context(tmp_path / "tls.crt", tmp_path / "tls.key")
