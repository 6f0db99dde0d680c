import asyncio
import functools
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import collect, fails, serving, until

from rdma_rpc import Pool, RpcError, Server, batched, method, move, service, struct, value


def outcomes(calls):
    async def outcome(call):
        try:
            return await call
        except RpcError as error:
            return error.code

    return asyncio.gather(*map(outcome, calls))


async def passing(call, next):
    await next()


def decorated(handler):
    @functools.wraps(handler)
    async def wrapper(request, call):
        return await handler(request, call)

    return wrapper


class Gate:
    """A batch function whose batches wait until the test lets them go."""

    def __init__(self):
        self.batches, self.opened = [], threading.Event()

    def __call__(self, inputs, calls):
        self.batches.append(inputs)
        self.opened.wait(60)
        return inputs


async def test_a_lone_call_runs_at_once_and_those_of_all_connections_share_the_next_batches(dial):
    gate = Gate()
    server = serving(run=batched(max_size=4)(gate))
    connections = [await dial(server), await dial(server)]
    first = asyncio.create_task(connections[0].call("a/run", "first"))
    await until(lambda: gate.batches)
    rest = outcomes(connections[number % 2].call("a/run", number) for number in range(3))
    await until(lambda: server.stats().queued_calls == 3)
    gate.opened.set()
    assert [await first, await rest, sorted(gate.batches[1])] == ["first", [0, 1, 2], [0, 1, 2]]
    stats = server.stats()
    assert (stats.batches, stats.batched_calls, stats.batch_wait > 0, stats.memory_bytes) == (2, 4, True, 0)


async def test_full_batches_follow_each_other_and_leave_no_descriptor_open(dial):
    def eventfds():
        return sum("eventfd" in str(path.resolve()) for path in Path("/proc/self/fd").iterdir())

    gate = Gate()
    connection = await dial(serving(run=batched(max_size=2)(gate)))
    before = eventfds()
    calls = outcomes(connection.call("a/run", number) for number in range(21))
    await until(lambda: eventfds() == before + 1)
    gate.opened.set()
    assert [await calls, eventfds()] == [list(range(21)), before]


async def test_max_wait_ends_when_the_batch_is_full_and_spares_a_deadline(dial):
    sizes = batched(max_size=3, max_wait=3600)(lambda inputs, calls: [len(inputs)] * len(inputs))
    connection = await dial(serving(sizes=sizes))
    early = outcomes(connection.call("a/sizes") for _ in range(2))
    await asyncio.sleep(0.02)
    assert [await connection.call("a/sizes"), await early] == [3, [3, 3]]
    assert await connection.call("a/sizes", timeout=1) == 1


async def test_only_inputs_with_equal_keys_share_a_batch(dial):
    @batched(max_size=2, max_wait=3600, key=lambda request: request["shape"])
    async def stack(inputs, calls):
        return [[it["shape"] for it in inputs]] * len(inputs)

    connection = await dial(serving(stack=stack))
    requests = [{"shape": [1]}, {"shape": [2]}, {}, {"shape": {}}, {"shape": [1]}, {"shape": [2]}]
    results = await outcomes(connection.call("a/stack", request) for request in requests)
    assert results == [[[1], [1]], [[2], [2]], "INTERNAL", "INTERNAL", [[1], [1]], [[2], [2]]]


@pytest.mark.parametrize(("threads", "at_once"), [(8, 3), (2, 2)])
async def test_concurrency_and_threads_bound_the_batches_that_run(dial, threads, at_once):
    gate = Gate()
    server = serving(run=batched(max_size=1, concurrency=3)(gate), options={"threads": threads})
    connection = await dial(server)
    results = outcomes(connection.call("a/run", number) for number in range(10))
    await until(lambda: len(gate.batches) >= at_once)
    await asyncio.sleep(0.02)
    assert len(gate.batches) == at_once
    gate.opened.set()
    assert await results == list(range(10))


@pytest.mark.parametrize(
    ("returned", "logged"),
    [
        (lambda: [1], "but it returned 1."),
        (lambda: [1, 2, 3], "but it returned more."),
        (lambda: None, "one NoneType"),
        (lambda: {"a": 1, "b": 2}, "one dict"),
        (lambda: sys.exit(1), "SystemExit"),
    ],
)
async def test_a_raise_or_a_wrong_length_fails_the_batch_and_is_logged_once(dial, caplog, returned, logged):
    connection = await dial(serving(run=batched(max_size=2, max_wait=3600)(lambda *_: returned())))
    assert await outcomes(connection.call("a/run") for _ in range(2)) == ["INTERNAL"] * 2
    assert (caplog.text.count("The handler of a/run failed"), logged in caplog.text) == (1, True)


async def test_each_instance_batches_its_own_method_and_an_invalid_input_never_reaches_it(dial):
    class Model:
        def __init__(self, factor):
            self.factor = factor

        @batched(max_size=2, max_wait=3600)
        def run(self, inputs, calls):
            return np.stack([it["x"] for it in inputs]) * self.factor

    server = Server()
    for factor in 2, 3:
        server.add(service(f"by{factor}", {"run": method(struct({"x": "u8"}), value())}), Model(factor))
    connection = await dial(server)
    for factor in 2, 3:
        connection.declare(f"by{factor}/run", input=struct({"x": "u16"}))
    calls = [connection.call(f"by{factor}/run", {"x": x}) for x in (1, 256, 5) for factor in (2, 3)]
    assert await outcomes(calls) == [2, 3, "INVALID_ARGUMENT", "INVALID_ARGUMENT", 10, 15]
    with fails("FAILED_PRECONDITION"):
        await collect(connection.stream("by2/run", {"x": 1}))


async def test_a_handler_may_put_many_inputs_of_its_own_into_a_batch(dial):
    buffer = np.empty((2, 1))

    @batched(max_size=2)
    def double(numbers, calls):
        buffer[: len(numbers), 0] = numbers
        return buffer[: len(numbers)].__imul__(2)

    async def total(numbers, call):
        return [float(row[0]) for row in await asyncio.gather(*(double(number, call) for number in numbers))]

    assert await (await dial(serving(total=total))).call("a/total", [1, 2, 3, 4, 5]) == [2, 4, 6, 8, 10]


async def test_inputs_of_a_handler_that_has_failed_still_settle(dial):
    identity, tasks = batched(max_size=1)(lambda inputs, calls: inputs), []

    async def leave(_, call):
        tasks.extend(asyncio.create_task(identity(number, call)) for number in range(3))
        raise RpcError("ABORTED", "On purpose.")

    with fails("ABORTED"):
        await (await dial(serving(leave=leave))).call("a/leave")
    assert await asyncio.gather(*tasks) == [0, 1, 2]


async def test_a_cancelled_call_s_block_stays_valid_while_its_batch_runs_and_results_may_move(dial):
    pool, gate = Pool(128), Gate()
    server = serving(run=batched(max_size=2, max_wait=3600)(lambda blocks, calls: map(move, gate(blocks, calls))))
    connection = await dial(server)
    blocks = [pool.empty(64, np.uint8) for _ in range(2)]
    blocks[0][:], blocks[1][:] = 1, 2
    cancelled, kept = (asyncio.create_task(connection.call("a/run", move(blocks.pop(0)))) for _ in range(2))
    await until(lambda: gate.batches)
    cancelled.cancel()
    await until(lambda: server.stats().failed_calls == 1)
    assert sorted(int(block.sum()) for block in gate.batches.pop()) == [64, 128]
    gate.opened.set()
    assert (await kept).sum() == 128
    del kept
    await until(lambda: pool.free_bytes == 128 and server.stats().memory_bytes == 0)


async def test_one_way_messages_are_batched_and_need_no_results(dial, caplog):
    notes = []
    server = serving(note=batched()(lambda inputs, calls: notes.extend(inputs)))
    connection = await dial(server)
    for number in range(50):
        await connection.send("a/note", number)
    await connection.close()
    await server.close()
    assert (notes, caplog.text) == (list(range(50)), "")


@pytest.mark.parametrize("kind", ["def", "async def", "middleware", "decorator"])
async def test_each_caller_gets_its_own_result_under_random_cancellation_deadlines_and_failures(dial, kind):
    seed = random.randrange(2**32)
    chance, local, sizes = random.Random(seed), threading.local(), []

    def model(inputs, calls):
        sizes.append(
            len({(it["key"], call.metadata["id"] == str(it["id"])) for it, call in zip(inputs, calls, strict=True)})
        )
        if any(it["fate"] == "poison" for it in inputs):
            raise RpcError("DATA_LOSS", "The batch was poisoned.")
        rows = vars(local).setdefault("rows", np.empty((8, 4)))
        rows[: len(inputs)] = [[it["id"]] for it in inputs]
        failures = {"refuse": lambda row: calls[0].error("refused", row, "ABORTED"), "garble": lambda _: object()}
        return [failures.get(it["fate"], lambda row: row)(row) for it, row in zip(inputs, rows, strict=False)]

    def plain(inputs, calls):
        time.sleep(chance.random() / 500)
        return model(inputs, calls)

    async def asynchronous(inputs, calls):
        await asyncio.sleep(chance.random() / 500)
        return model(inputs, calls)

    run = batched(max_size=8, max_wait=0.001, concurrency=2, key=lambda it: it["key"])
    run = run(asynchronous if kind == "async def" else plain)
    options = {"use": [passing] * (kind == "middleware")}
    server = serving(run=decorated(run) if kind == "decorator" else run, options=options)
    connections, seen = [await dial(server) for _ in range(2)], set()
    allowed = {"late": {"DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"}, "refuse": {"ABORTED"}, "garble": {"INTERNAL"}}

    async def one(number):
        (fate,) = chance.choices(["plain", "cancel", "late", "refuse", "garble", "poison"], [50, 15, 15, 12, 6, 2])
        request = {"id": number, "key": chance.randrange(2), "fate": fate}
        timeout = chance.random() / 100 if fate == "late" else None
        call = chance.choice(connections).call("a/run", request, timeout=timeout, metadata={"id": str(number)})
        try:
            result = await asyncio.wait_for(call, chance.random() / 100 if fate == "cancel" else None)
            assert (result.tolist(), fate in ("plain", "cancel", "late")) == ([number] * 4, True), seed
            seen.add("OK")
        except TimeoutError:
            assert fate == "cancel", seed
        except RpcError as error:
            assert error.code in {"DATA_LOSS", *allowed.get(fate, ())}, (seed, error)
            assert error.code != "ABORTED" or error.data.tolist() == [number] * 4, seed
            seen.add(error.code)

    async def caller(first):
        for number in range(first, 400, 25):
            await one(number)

    await asyncio.gather(*map(caller, range(25)))
    assert {"OK", "ABORTED"} <= seen and set(sizes) == {1}, seed
    await until(lambda: (server.stats().active_calls, server.stats().memory_bytes) == (0, 0))
    assert not server._settings.endpoint.batch_queues


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: batched(max_size=0), "max_size must be an int from 1"),
        (lambda: batched(max_wait=float("inf")), "finite"),
        (lambda: batched(key="shape"), "key must be a function"),
        (lambda: batched()(lambda inputs: inputs), "(inputs, calls)"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with fails("INVALID_ARGUMENT", words):
        mistake()


async def test_a_batched_handler_refuses_the_event_loop_of_a_thread(dial, caplog):
    double = batched()(lambda inputs, calls: [2 * it for it in inputs])
    connection = await dial(serving(run=lambda request, call: asyncio.run(double(request, call))))
    with fails("INTERNAL"):
        await connection.call("a/run", 1)
    assert "Await it in an `async def` handler" in caplog.text
