"""For a program that a scenario drives: each line of input names a task, and the answer is a number."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter

Task = Callable[..., Awaitable[float]]


async def answer(tasks: Mapping[str, Task]) -> None:
    """The rest of a line is the task's numeric arguments."""
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = line.split()
        print(await tasks[name](*map(float, arguments)), flush=True)


async def per_second(operation: Callable[[], Awaitable[object]], ms: float) -> float:
    count, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < ms / 1000:
        await operation()
        count += 1
    return count / elapsed
