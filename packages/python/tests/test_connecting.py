"""Addresses, authentication and reconnecting."""

import random
import sys

import pytest
from conftest import fails, serving, until

from rdma_rpc import Server, connect
from rdma_rpc.links import schemes
from rdma_rpc.links.address import Address, parse_address
from rdma_rpc.wire.fields import Fields, encode_fields


async def is_right(credentials):
    return credentials["token"] == "right"


async def forgets_to_await(credentials, peer):
    return is_right(credentials)


@pytest.mark.parametrize(
    ("authenticate", "logged"),
    [
        (lambda credentials, peer: credentials["token"] == "right", "returned False"),
        (lambda credentials, peer: {"right": "reader"}.get(credentials["token"]), "returned None"),
        (lambda credentials, peer: ["reader"] * (credentials["token"] == "right"), "returned a falsy value"),
        (forgets_to_await, "returned False"),
        (lambda credentials, peer: credentials["token"] == "right" or sys.exit(1), ""),
    ],
)
async def test_only_a_truthy_result_admits_a_client(authenticate, logged, address, caplog):
    async with serving(options={"authenticate": authenticate}) as server:
        bound = await server.listen(address)
        with fails("UNAUTHENTICATED", "not accepted"):
            await connect(bound, credentials={"token": "wrong"})
        async with await connect(bound, credentials={"token": "right"}) as connection:
            assert await connection.call("a/echo", 1) == 1
    assert logged in caplog.text


def test_an_address_is_spelt_as_in_node():
    assert parse_address("TCP://Host:80") == Address("tcp", "Host", 80)
    assert parse_address("Shm://Model") == Address("shm", "Model")
    assert parse_address("RDMA://[fe80::1%eth0]:1") == Address("rdma", "fe80::1%eth0", 1)
    with fails("INVALID_ARGUMENT", "IPv6 address only"):
        parse_address("tcp://[localhost]:80")
    with fails("INVALID_ARGUMENT", "does not end in a port"):
        parse_address("TCP://host")


async def test_the_pause_grows_while_connections_die_young(dial, monkeypatch):
    pauses = []
    monkeypatch.setattr(random, "uniform", lambda least, most: pauses.append(most) or 0)
    server = Server()
    await dial(server)
    for count in range(1, 9):
        await until(lambda: any(session.closed_by is None for session in server._sessions))
        for session in list(server._sessions):
            session.close(0)
        await until(lambda count=count: len(pauses) == count)
    assert pauses == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]


@pytest.mark.parametrize(
    ("hosts", "chosen"),
    [
        ({}, "127.0.0.1"),
        ({"rdmaHosts": ["192.0.2.1", "127.0.0.1"]}, "127.0.0.1"),
        ({"rdmaHosts": ["192.0.2.1"]}, "192.0.2.1"),
    ],
)
async def test_auto_dials_rdma_at_the_ip_address_that_made_the_offer_unless_no_card_has_it(monkeypatch, hosts, chosen):
    dialled, real_dial = [], schemes.dial

    async def offer_rdma(handshake):
        handshake.session.leave()
        return Fields(encode_fields({"rdmaPort": 7, **hosts}))

    async def note(address, *rest, **options):
        dialled.append(address)
        if address.scheme == "rdma":
            raise TimeoutError
        return await real_dial(address, *rest, **options)

    monkeypatch.setattr("rdma_rpc.dialler.probe", offer_rdma)
    monkeypatch.setattr(schemes, "dial", note)
    async with Server() as server:
        port = parse_address(await server.listen("tcp://127.0.0.1:0")).port
        await (await connect(f"auto://localhost:{port}")).close()
    assert dialled[1] == Address("rdma", chosen, 7)
