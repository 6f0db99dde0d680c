"""A handler, and a caller's source, behave as they would in plain Python."""

import asyncio
import contextvars
import functools
import inspect
import sqlite3
import threading
import time
import weakref
from contextlib import aclosing

import numpy as np
import pytest
from conftest import collect, fails, serving, until

from rdma_rpc import Limits, RpcError, stream, value
from rdma_rpc.load import threads

SMALL_WINDOW = Limits(stream_window_bytes=64)
variable = contextvars.ContextVar("variable", default=None)


class Panic(BaseException):
    pass


RAISED = [Panic, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, StopIteration]


async def waits_after(*items):
    for item in items:
        yield item
    await asyncio.Future()


@pytest.mark.parametrize("length", [10, 10_000])
async def test_a_result_is_captured_before_its_thread_runs_anything_else(dial, length):
    shared = np.empty(length, np.float32)

    def fill(number, call):
        shared[:] = number
        return shared

    def count(_, call):
        for number in range(50):
            yield fill(number, call)

    connection = await dial(serving(fill=fill, count=count, options={"threads": 1}))
    results = await asyncio.gather(*(connection.call("a/fill", number) for number in range(50)))
    for arrays in results, await collect(connection.stream("a/count")):
        assert [set(array.tolist()) for array in arrays] == [{number} for number in range(50)]


async def test_a_generator_has_one_thread_and_one_context_to_itself_until_its_finally(dial):
    local, ends = threading.local(), []

    def rows(name, call):
        local.name, token = name, variable.set(name)
        try:
            for (number,) in sqlite3.connect(":memory:").execute("values (1), (2), (3), (4), (5), (6)"):
                yield [number, local.name, variable.get()]
        finally:
            variable.reset(token)
            ends.append(local.__dict__.pop("name") == name)

    async def first(name):
        async with aclosing(connection.stream("a/rows", name)) as rows:
            return await anext(rows)

    server = serving(rows=rows, peek=lambda *_: [vars(local), variable.get()], options={"threads": 2})
    connection = await dial(server, limits=SMALL_WINDOW)
    *streams, left, peeked = await asyncio.gather(
        *(collect(connection.stream("a/rows", name)) for name in "abcd"), first("e"), connection.call("a/peek")
    )
    assert streams == [[[number, name, name] for number in range(1, 7)] for name in "abcd"]
    assert (left, peeked) == ([1, "e", "e"], [{}, None])
    await until(lambda: ends == [True] * 5)


async def test_threads_bounds_the_handlers_that_run_and_not_those_that_wait(dial):
    running, most, go_on = [], [], asyncio.Event()

    def upload(items, call):
        for _ in items:
            running.append(None)
            time.sleep(0.002)
            most.append(len(running))
            running.pop()

    async def source():
        yield 1
        await go_on.wait()
        yield 2

    server = serving(upload=upload, endless=lambda *_: iter(int, 1), ping=lambda *_: "pong", options={"threads": 2})
    connection = await dial(server, limits=SMALL_WINDOW)
    unread = [connection.stream("a/endless") for _ in range(3)]
    uploads = asyncio.gather(*(connection.call("a/upload", source()) for _ in range(6)))
    assert [await anext(items) for items in unread] == [0, 0, 0]
    await until(lambda: len(most) == 6)
    assert await connection.call("a/ping") == "pong"
    go_on.set()
    await uploads
    assert len(most) == 12 and max(most) <= 2
    for items in unread:
        await items.aclose()


async def test_one_connection_cannot_take_all_the_threads_for_streams(dial):
    started = []

    def upload(items, call):
        started.append(None)
        return sum(items)

    server = serving(upload=upload, ping=lambda *_: "pong", options={"max_stream_threads": 4})
    greedy, other = await dial(server), await dial(server)
    uploads = [asyncio.create_task(greedy.call("a/upload", waits_after(1))) for _ in range(2)]
    await until(lambda: len(started) == 2)
    with fails("RESOURCE_EXHAUSTED", "max_stream_threads"):
        await greedy.call("a/upload", waits_after(1))
    assert [await greedy.call("a/ping"), await other.call("a/upload", iter([1, 2]))] == ["pong", 3]
    for task in uploads:
        task.cancel()
    await until(lambda: not server._settings.endpoint.threads._stream_count)
    assert await greedy.call("a/upload", iter([4])) == 4


async def test_a_generator_that_paused_inside_a_lock_resumes_past_those_that_wait_for_it(dial, monkeypatch, caplog):
    monkeypatch.setattr(threads, "_DEADLOCK_SECONDS", 0.02)
    lock = threading.Lock()

    def tokens(_, call):
        with lock:
            yield from range(10)

    connection = await dial(serving(tokens=tokens, options={"threads": 1}), limits=SMALL_WINDOW)
    assert await asyncio.gather(*(collect(connection.stream("a/tokens")) for _ in range(3))) == [[*range(10)]] * 3
    assert "may hold their lock" in caplog.text


@pytest.mark.parametrize("kind", RAISED)
async def test_a_call_settles_whatever_its_handler_raises(dial, kind):
    def plain(*_):
        raise kind

    async def coroutine(*_):
        plain()

    async def later(*_):
        await asyncio.sleep(0)
        plain()

    def generator(*_):
        yield plain()

    async def async_generator(*_):
        yield plain()

    connection = await dial(
        serving(**{it.__name__: it for it in (plain, coroutine, later, generator, async_generator)})
    )
    for name in "plain", "coroutine", "later":
        with fails("INTERNAL", "The log of the end"):
            await connection.call(f"a/{name}")
        await connection.send(f"a/{name}")
    for name in "generator", "async_generator":
        with fails("INTERNAL", "The log of the end"):
            await collect(connection.stream(f"a/{name}"))
    assert await connection.call("a/echo", 1) == 1


@pytest.mark.parametrize("kind", RAISED)
async def test_a_call_settles_whatever_its_source_raises(dial, kind):
    def plain():
        yield 1
        raise kind

    async def asynchronous():
        yield 1
        raise kind

    connection = await dial(serving(count=lambda items, call: len(list(items))))
    for source in plain, asynchronous:
        with fails("CANCELLED", "The source of the input"):
            await connection.call("a/count", source())


async def test_a_call_settles_when_its_error_cannot_be_encoded(dial):
    class BrokenError(RpcError):
        def __init__(self):
            pass

    async def broken(*_):
        raise BrokenError

    async def large(_, call):
        raise call.error("large", np.ones(100_000))

    connection = await dial(serving(broken=broken, large=large))
    with fails("INTERNAL"):
        await connection.call("a/broken")
    with pytest.raises(RpcError) as caught:
        await connection.call("a/large")
    assert caught.value.data.sum() == 100_000


async def test_a_source_that_blocks_stops_neither_the_loop_nor_the_timeout(dial):
    may_go_on, threads_seen = threading.Event(), []

    def microphone():
        try:
            threads_seen.append(threading.get_ident())
            yield variable.get()
            may_go_on.wait(60)
            yield "late"
        finally:
            threads_seen.append(threading.get_ident())

    connection = await dial(serving(same=lambda items, call: items))
    variable.set("heard")
    replies = connection.stream("a/same", microphone())
    assert await anext(replies) == "heard"
    await replies.aclose()
    with fails("DEADLINE_EXCEEDED"):
        await collect(connection.stream("a/same", iter(lambda: may_go_on.wait(60), True), timeout=0.02))
    may_go_on.set()
    await until(lambda: len(threads_seen) == 2)
    assert threads_seen[0] == threads_seen[1] != threading.get_ident()


async def test_items_leave_while_an_async_generator_computes(dial):
    received = []

    async def tokens(_, call):
        for _ in range(5000):
            if received:
                return
            time.sleep(0.002)
            yield 1

    async for item in (await dial(serving(tokens=tokens))).stream("a/tokens"):
        received.append(item)
    assert len(received) < 5000


def bare(handler):
    return lambda *arguments: handler(*arguments)


def wrapping(handler):
    return functools.wraps(handler)(bare(handler))


def awaiting(handler):
    async def wrapper(request, call):
        result = handler(request, call)
        return await result if inspect.iscoroutine(result) else result

    return wrapper


@pytest.mark.parametrize("decorate", [bare, wrapping, awaiting, functools.partial])
async def test_decorators_and_returned_iterators_work(dial, decorate):
    def plain(text, call):
        yield from text

    async def asynchronous(text, call):
        for letter in text:
            yield letter

    async def join(letters, call):
        return "".join(await collect(letters))

    streams = {"plain": plain, "asynchronous": asynchronous, "iterator": lambda text, call: iter(text)}
    server = serving(**{name: decorate(handler) for name, handler in {**streams, "join": join}.items()})
    server.method("a/declared", output=stream(value()))(decorate(lambda text, call: list(text)))
    connection = await dial(server)
    for name in *streams, "declared":
        assert await collect(connection.stream(f"a/{name}", "ab")) == ["a", "b"]
    assert await connection.call("a/join", iter("ab")) == "ab"
    with fails("FAILED_PRECONDITION", "stream"):
        await connection.call("a/plain", "ab")
    with fails("FAILED_PRECONDITION", "returned one str"):
        await collect(connection.stream("a/echo", "ab"))


async def test_a_decorator_may_add_an_argument_and_set_a_context_variable(dial):
    async def handler(request, call, database):
        return [database, variable.get()]

    @functools.wraps(handler)
    def wrapper(request, call):
        variable.set("set")
        return handler(request, call, "database")

    assert await (await dial(serving(run=wrapper))).call("a/run") == ["database", "set"]


async def test_a_handler_cannot_tell_that_its_task_started_other_calls(dial):
    strong, weak = set(), weakref.WeakSet()

    async def meddle(how, call):
        task = asyncio.current_task()
        is_fresh = not (task in strong or task in weak or task.cancelling() or variable.get())
        if how in ("strong", "weak"):
            (strong if how == "strong" else weak).add(task)
        elif how == "variable":
            variable.set(1)
        elif how == "cancel":
            task.cancel()
        elif how == "timeout":
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Future()
        return is_fresh

    connection = await dial(serving(meddle=meddle))
    ways = ["none", "strong", "weak", "variable", "cancel", "timeout"] * 5
    assert await asyncio.gather(*(connection.call("a/meddle", how) for how in ways)) == [True] * 30


async def test_a_program_may_make_its_tasks_eager(dial):
    """Before Python 3.12 this runs with ordinary tasks."""

    async def total(numbers, call):
        return sum(await collect(numbers))

    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
    server = serving()
    server.method("a/total", input=stream(value()))(total)
    connection = await dial(server)
    waiting = asyncio.create_task(connection.call("a/total", waits_after(1)))
    assert [await connection.call("a/total", [1, number]) for number in range(3)] == [1, 2, 3]
    waiting.cancel()
