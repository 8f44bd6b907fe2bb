"""Temporal behind a TLS front that asks for a client certificate."""

import asyncio
import ssl
from contextlib import suppress

import pytest
import trustme

from orchestrator.cluster import ClusterError, connect, serving
from tests.support.graphs import add_one, line

pytestmark = [pytest.mark.anyio, pytest.mark.service]


async def test_the_sdks_variables_give_mutual_tls_and_an_api_key(
    temporal_address, postgres, queue, monkeypatch
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        replies, requests = await asyncio.open_connection(*temporal_address.split(":"))
        await asyncio.gather(copy(reader, requests), copy(replies, writer))

    front = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    address, flow = f"127.0.0.1:{front.sockets[0].getsockname()[1]}", line(add_one)
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("TEMPORAL_API_KEY", "the-temporal-key")
    with pytest.raises(ClusterError) as untrusted:
        async with connect(journal=postgres.location):
            pass
    assert "the-temporal-key" not in str(untrusted.value)

    ours = authority.issue_cert("worker.invalid")
    for name, pem in {
        "SERVER_CA_CERT": authority.cert_pem,
        "CLIENT_CERT": ours.cert_chain_pems[0],
        "CLIENT_KEY": ours.private_key_pem,
    }.items():
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_DATA", pem.bytes().decode())
    async with connect(journal=postgres.location, queue=queue) as cluster, serving(cluster, flow):
        assert cluster.temporal.api_key == "the-temporal-key"
        assert (await cluster.run(flow, 1)).output == 2
    front.close()
