"""Shedding, fairness and statistics."""

import asyncio
import threading
import time
from math import inf

import pytest
from conftest import fails, serving, until

from rdma_rpc import RpcError
from rdma_rpc.load import call_queue
from rdma_rpc.load.call_queue import CallQueue, Cost, Overload


class Simulation:
    """One queue on a clock of its own, in front of a handler that runs one call at a time."""

    def __init__(self, monkeypatch, sheds=True):
        self.now, self.cost, self.queue = 1.0, Cost(), CallQueue(Overload(sheds))
        self.completed = self.shed = 0
        monkeypatch.setattr(call_queue, "monotonic", lambda: self.now)

    def run(self, arrivals, timeout, seconds_of):
        """`arrivals` are times from 0, and `seconds_of` gives the handler's time by a call's number."""
        calls = [SimulatedCall(self, 1 + at, timeout, seconds_of(number)) for number, at in enumerate(arrivals)][::-1]
        while calls or self.queue.length:
            if not self.queue.length:
                self.now = max(self.now, calls[-1].arrived_at)
            while calls and calls[-1].arrived_at <= self.now:
                self.queue.add(calls[-1], calls.pop())
            if call := self.queue.take(self.now):
                self.now += call.seconds
                self.cost.durations.append(call.seconds)
                self.completed += self.now <= call.deadline
        return self


class SimulatedCall:
    host, started_at, ended_by = None, 0, None

    def __init__(self, simulation, at, timeout, seconds):
        self.simulation, self.cost, self.seconds = simulation, simulation.cost, seconds
        self.arrived_at, self.deadline = at, at + timeout

    def expire(self):
        self.ended_by = RpcError("DEADLINE_EXCEEDED", "")

    def shed(self):
        self.simulation.shed += 1
        self.ended_by = RpcError("RESOURCE_EXHAUSTED", "")


def evenly(rate, seconds):
    return [number / rate for number in range(int(rate * seconds))]


@pytest.mark.parametrize("load", [2, 5, 10])
@pytest.mark.parametrize("seconds", [0.001, 0.02, 0.06])
def test_an_overloaded_queue_completes_most_of_its_capacity(monkeypatch, load, seconds):
    simulation = Simulation(monkeypatch).run(evenly(load / seconds, 4), 0.1, lambda _: seconds)
    assert simulation.completed >= 0.9 * 4 / seconds


def test_without_shedding_an_overloaded_queue_completes_little(monkeypatch):
    simulation = Simulation(monkeypatch, sheds=False).run(evenly(100, 4), 0.1, lambda _: 0.02)
    assert (simulation.shed, simulation.completed < 20) == (0, True)


@pytest.mark.parametrize(
    ("arrivals", "seconds_of"),
    [
        (evenly(900, 3), lambda _: 0.001),
        (evenly(500, 3), lambda number: 0.45 if number % 600 == 100 else 0.0001),
        (evenly(100, 3), lambda number: 0.15 if 50 <= number < 53 else 0.001),
        ([burst for burst in range(3) for _ in range(480)], lambda _: 0.001),
    ],
    ids=["near capacity", "pauses", "costly calls", "bursts"],
)
def test_a_queue_below_its_capacity_sheds_nothing(monkeypatch, arrivals, seconds_of):
    simulation = Simulation(monkeypatch).run(arrivals, 0.5, seconds_of)
    assert (simulation.shed, simulation.completed) == (0, len(arrivals))


async def test_connections_take_turns_for_the_threads_and_stats_show_the_queue(dial):
    order, may_start = [], threading.Event()
    server = serving(work=lambda name, call: order.append(may_start.wait(60) and name), options={"threads": 1})
    busy, other = await dial(server), await dial(server)
    calls = [asyncio.create_task(busy.call("a/work", "busy")) for _ in range(10)]
    await until(lambda: server._settings.endpoint.threads.queue.length == 9)
    calls.append(asyncio.create_task(other.call("a/work", "other")))
    await until(lambda: server._settings.endpoint.threads.queue.length == 10)
    stats = server.stats()
    assert (stats.connections, stats.active_calls, stats.queued_calls, busy.stats().active_calls) == (2, 11, 10, 10)
    assert stats.queue_delay > 0 and 0 < stats.memory_bytes < stats.max_memory_bytes < inf
    may_start.set()
    await asyncio.gather(*calls)
    assert order.index("other") == 2


async def test_connections_take_turns_for_the_event_loop_and_keep_their_order(dial):
    order = []

    async def work(name, call):
        time.sleep(0.002)
        order.append(name)

    server = serving(work=work)
    busy, other = await dial(server), await dial(server)
    for connection in busy, other:
        connection.declare("a/work")
    await asyncio.gather(*(busy.call("a/work", number) for number in range(40)), other.call("a/work", "other"))
    assert order.index("other") < 20
    assert [name for name in order if name != "other"] == [*range(40)]


async def test_totals_include_the_connections_that_have_ended(dial):
    server = serving(options={"reflection": False})
    connection = await dial(server)
    for name in "a/echo", "a/missing":
        connection.declare(name)
    await connection.call("a/echo", bytes(100_000))
    await connection.send("a/echo")
    with fails("UNIMPLEMENTED"):
        await connection.call("a/missing")
    await connection.close()
    await until(lambda: server.stats().connections == 0)
    for stats in server.stats(), connection.stats():
        assert (stats.connections, stats.active_calls, stats.calls, stats.failed_calls) == (0, 0, 3, 1)
        assert 100_000 < stats.bytes_sent < 102_000 and 100_000 < stats.bytes_received < 102_000 and stats.sends > 3
