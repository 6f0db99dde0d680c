"""Runs one batch, and captures each call's result before the function can run again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from ..calls.failures import public_error
from ..encoding.snapshot import copy_error
from ..errors import Data, RpcError, is_cancellation, log
from .entries import Entry


def run_batch(function: Callable[..., Data], batch: list[Entry]) -> None:
    # Calls may have ended while the batch waited for its thread.
    if wanted := [entry for entry in batch if entry.queued.ended_by is None]:
        try:
            _capture(wanted, function([entry.input for entry in wanted], [entry.call for entry in wanted]))
        except BaseException as thrown:
            _fail_by(wanted, thrown)


async def run_async_batch(function: Callable[..., Data], batch: list[Entry]) -> None:
    try:
        _capture(batch, await function([entry.input for entry in batch], [entry.call for entry in batch]))
    except BaseException as thrown:
        if is_cancellation(thrown):
            raise
        _fail_by(batch, thrown)


def fail_batch(batch: list[Entry], error: RpcError) -> None:
    for entry in batch:
        entry.error = copy_error(error)


def _fail_by(batch: list[Entry], thrown: BaseException) -> None:
    method = batch[0].call.method
    error = public_error(thrown, method)
    if error is thrown:
        log.warning("A batch of %d calls of %s failed: %s", len(batch), method, error)
    fail_batch(batch, error)


def _capture(batch: list[Entry], returned: Data) -> None:
    if returned is None and all(entry.call.served.is_oneway for entry in batch):
        return
    rule = f"A batch of {len(batch)} must return a list with a result for each input, but it returned"
    if not isinstance(returned, Iterable) or isinstance(returned, str | bytes | set | Mapping):
        raise TypeError(f"{rule} one {type(returned).__name__}.")
    # Each result is captured as it is taken, since a generator may yield one buffer again and again.
    results, count = iter(returned), 0
    for count, result in enumerate(islice(results, len(batch)), 1):
        _capture_one(batch[count - 1], result)
    if count < len(batch):
        raise ValueError(f"{rule} {count}.")
    for _ in results:
        raise ValueError(f"{rule} more.")


def _capture_one(entry: Entry, result: Data) -> None:
    try:
        if isinstance(result, BaseException):
            entry.error = copy_error(result) if isinstance(result, RpcError) else result
        else:
            entry.capture(result)
    except Exception as error:
        entry.error = error
