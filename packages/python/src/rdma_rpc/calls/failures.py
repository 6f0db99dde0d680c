from __future__ import annotations

from ..encoding.binary import WithSpans
from ..encoding.payloads import VALUE
from ..errors import Code, FailedCallError, RpcError, log
from ..wire.fields import encode_fields, error_fields, prefixed
from .host import Host
from .registry import Served


def failed(error: RpcError) -> FailedCallError:
    failure = FailedCallError(error.code, error.message, error.reason, error.data)
    failure.__cause__ = error.__cause__
    return failure


def timed_out(name: str) -> RpcError:
    return RpcError("DEADLINE_EXCEEDED", f"The call {name} ran out of time.")


def connection_lost(name: str, cause: RpcError) -> RpcError:
    code: Code = "CANCELLED" if cause.code == "CANCELLED" else "UNAVAILABLE"
    return RpcError(code, f"The call {name} lost its connection. {cause.message}")


def public_code(thrown: BaseException) -> Code:
    """The code that a caller gets for what its handler raised."""
    if not isinstance(thrown, RpcError):
        return "INTERNAL"
    passes_on = not isinstance(thrown, FailedCallError) or thrown.code in ("CANCELLED", "DEADLINE_EXCEEDED")
    return thrown.code if passes_on else "INTERNAL"


def public_error(thrown: BaseException, method: str) -> RpcError:
    """What a caller may learn of what its handler raised. The rest is logged."""
    if isinstance(thrown, RpcError) and not isinstance(thrown, FailedCallError):
        return thrown
    if (code := public_code(thrown)) != "INTERNAL":
        return RpcError(code, f"A call made by {method} was cancelled or ran out of time.")
    log.error("The handler of %s failed.", method, exc_info=thrown)
    return RpcError("INTERNAL", f"{method} failed. The log of the end that serves it has the cause.")


def encode_error(error: RpcError, host: Host, served: Served) -> bytes:
    """The body of an `error` frame."""
    fields, data = error_fields(error), b""
    if error.reason is not None:
        payload = served.contract.errors.get(error.reason, VALUE)
        data = host.encode(payload, error.data, "INTERNAL", "error's data", served.name)
        if type(data) is WithSpans:
            raise RpcError("INTERNAL", f"The data of an error of {served.name} cannot hold a moved array.")
        fields |= {"reason": str(error.reason), "encoding": payload.id}
        if payload.description is not None:
            fields["schema"] = payload.description
    return prefixed(encode_fields(fields), data)
