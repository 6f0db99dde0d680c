from __future__ import annotations

from ..errors import Code, RpcError, shorten


class PayloadError(Exception):
    """A value that cannot be written or read. Each container on the way out adds its key to the path."""

    def __init__(self, problem: str, is_limit: bool = False) -> None:
        super().__init__(problem)
        self._is_limit = is_limit
        self._path = ""

    def within(self, key: object) -> None:
        self._path = f"[{shorten(repr(key), 40)}]{self._path}"

    def as_rpc_error(self, code: Code, what: str) -> RpcError:
        place = f"value{shorten(self._path)}: " if self._path else ""
        return RpcError("RESOURCE_EXHAUSTED" if self._is_limit else code, f"{what}: {place}{self}.")


def too_deep(max_depth: int) -> PayloadError:
    return PayloadError(f"it is nested more than {max_depth} deep (max_depth)", is_limit=True)


def misfit(value: object, expected: str) -> PayloadError:
    return PayloadError(f"it must be {expected}, but is of the type {type(value).__name__}")
