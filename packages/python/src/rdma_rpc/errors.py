from __future__ import annotations

import asyncio
import logging
from math import inf
from time import monotonic
from typing import Any, Literal, TypeAlias, get_args

log = logging.getLogger("rdma_rpc")

# What a peer sends. As with json.loads, only the program knows its type.
Data: TypeAlias = Any

Code: TypeAlias = Literal[
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
]

# In the order of their numbers on the wire, from 1.
CODES: tuple[Code, ...] = get_args(Code)


class RpcError(Exception):
    """A failed call or connection. A declared error also has a `reason` and `data`."""

    def __init__(self, code: Code, message: str, reason: str | None = None, data: Data = None) -> None:
        if code not in CODES:
            raise ValueError(f"{code!r} is no error code. Choose from {', '.join(CODES)}.")
        super().__init__(code, message)
        self.code = code
        self.message = str(message)
        self.reason = reason
        self.data = data

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class FailedCallError(RpcError):
    """What a call of this end raises. It may hold another server's secrets, so a handler does not pass it on."""


class RareWarning:
    """A warning that peers can cause at will. It is logged at most once a minute, so they cannot fill the log."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._next_at = -inf

    def log(self, *arguments: object) -> None:
        if monotonic() >= self._next_at:
            self._next_at = monotonic() + 60
            log.warning(self._text, *arguments)


def invalid(message: str) -> RpcError:
    return RpcError("INVALID_ARGUMENT", message)


def exhausted(message: str) -> RpcError:
    return RpcError("RESOURCE_EXHAUSTED", message)


def unavailable(message: str) -> RpcError:
    return RpcError("UNAVAILABLE", message)


def protocol_error(what: str) -> RpcError:
    return RpcError("INTERNAL", f"The peer broke the protocol: {what}.")


def is_cancellation(error: BaseException) -> bool:
    """Whether the running task is being cancelled or destroyed, as opposed to a program's code raising the error."""
    if not isinstance(error, asyncio.CancelledError | GeneratorExit):
        return False
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return True
    return task is None or task.cancelling() > 0


def shorten(text: str, length: int = 200) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
