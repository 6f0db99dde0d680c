from __future__ import annotations

from ..errors import Code, FailedCallError, RpcError


def failed(error: RpcError) -> FailedCallError:
    failure = FailedCallError(error.code, error.message, error.reason, error.data)
    failure.__cause__ = error.__cause__
    return failure


def timed_out(name: str) -> RpcError:
    return RpcError("DEADLINE_EXCEEDED", f"The call {name} ran out of time.")


def connection_lost(name: str, cause: RpcError) -> RpcError:
    code: Code = "CANCELLED" if cause.code == "CANCELLED" else "UNAVAILABLE"
    return RpcError(code, f"The call {name} lost its connection. {cause.message}")
