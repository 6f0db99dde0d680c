import json
from contextlib import aclosing

import pytest
from conftest import fails, until

from rdma_rpc import DeclaredError, Server, codec, method, oneway, service, stream, struct, value

POINT = struct({"x": "u8"})
JSON = codec("json", lambda item: json.dumps(item).encode(), json.loads)


class FullError(DeclaredError):
    reason = "full"


async def test_a_client_follows_its_own_contract_without_reflection(dial):
    told = []
    shop = service("a/shop", {"class_": method(POINT, POINT, name="class"), "tell": oneway(value())})
    handlers = {"class_": lambda point, _: point, "tell": lambda news, _: told.append(news)}
    connection = await dial(Server(reflection=False).add(shop, handlers))
    other = connection.client(service("a/shop", {"class_": method(value(), value(), name="class")}))
    assert await connection.client(shop).class_({"x": 1}, timeout=60) == {"x": 1}
    with fails("FAILED_PRECONDITION", "a/shop/class"):
        await other.class_({"x": 1})
    await connection.client(shop).tell()
    await until(lambda: told == [None])


async def test_a_stream_may_be_yielded_or_returned(dial):
    closed = []

    class Handlers:
        def plain(self, *_):
            try:
                yield from range(10**9)
            finally:
                closed.append("plain")

        async def asynchronous(self, *_):
            try:
                for number in range(10**9):
                    yield number
            finally:
                closed.append("asynchronous")

        async def returns_plain(self, *_):
            return self.plain()

        def returns_asynchronous(self, *_):
            return self.asynchronous()

    names = ["plain", "asynchronous", "returns_plain", "returns_asynchronous"]
    feed = service("feed", {name: method(value(), stream(value())) for name in names})
    client = (await dial(Server().add(feed, Handlers()))).client(feed)
    for name in names:
        async with aclosing(getattr(client, name)()) as items:
            assert [await anext(items), await anext(items)] == [0, 1]
        await until(lambda: closed)
        assert name.endswith(closed.pop())


async def test_a_declared_error_is_caught_by_its_class_and_is_not_passed_on(dial):
    errors = {FullError: POINT}
    methods = {"put": method(value(), value(), errors=errors), "watch": method(value(), stream(value()), errors=errors)}
    shop = service("shop", {**methods, "relay": methods["put"]})

    def refuse(*_):
        raise FullError({"x": 7}, "RESOURCE_EXHAUSTED")

    async def relay(*_):
        await client.put()

    client = (await dial(Server().add(shop, {"put": refuse, "watch": refuse, "relay": relay}))).client(shop)
    for start in client.put, lambda: anext(client.watch()):
        with pytest.raises(FullError) as caught:
            await start()
        assert (caught.value.code, caught.value.reason, caught.value.data) == ("RESOURCE_EXHAUSTED", "full", {"x": 7})
    with fails("INTERNAL"):
        await client.relay()


def test_handlers_that_do_not_fit_add_nothing():
    shop = service("shop", {"get": method(value(), value()), "put": method(value(), value())})
    server = Server()

    def fine(request, call): ...

    def yields(request, call):
        yield

    for handlers, words in [
        ({"get": fine, "putt": fine}, "lack a function for put"),
        ({"get": fine, "put": lambda request: None}, "two arguments"),
        ({"get": fine, "put": yields}, "its output is no stream"),
        (FullError, "Pass an instance"),
    ]:
        with fails("INVALID_ARGUMENT", words):
            server.add(shop, handlers)
    with fails("INVALID_ARGUMENT", "is no service"):
        server.add("shop", {})
    server.add(shop, {"get": fine, "put": fine})


async def test_a_codec_that_fails_fails_that_call_alone(dial):
    shop = service("shop", {"echo": method(JSON, JSON)})
    connection = await dial(Server().add(shop, {"echo": lambda item, _: item}))

    def client_with(encode):
        return connection.client(service("shop", {"echo": method(codec("json", encode, bytes), JSON)}))

    with fails("INVALID_ARGUMENT", "could not encode it: TypeError"):
        await connection.client(shop).echo({1})
    with fails("INVALID_ARGUMENT", "must encode to bytes, not to str"):
        await client_with(json.dumps).echo(1)
    with fails("INVALID_ARGUMENT", "could not decode it: JSONDecodeError"):
        await client_with(bytes).echo(b"{")
    with fails("FAILED_PRECONDITION", "Declare it with codec()"):
        await connection.call("shop/echo", 1)
    assert await connection.client(shop).echo(["x" * 200_000]) == ["x" * 200_000]
