from __future__ import annotations

from collections.abc import Iterable

from ..errors import Code, RpcError, shorten

# An input or a field that was left out. An input then arrives as `undefined`, where None arrives as `null`.
NOTHING = object()


class PayloadError(Exception):
    """A value that cannot be written or read. Each container on the way out adds its key to the path."""

    def __init__(self, problem: str, is_limit: bool = False) -> None:
        super().__init__(problem)
        self.is_limit = is_limit
        self._path = ""

    def within(self, *keys: object) -> PayloadError:
        self._path = "".join(f"[{shorten(repr(key), 40)}]" for key in keys) + self._path
        return self

    def as_rpc_error(self, code: Code, what: str) -> RpcError:
        place = f"value{shorten(self._path)}: " if self._path else ""
        return RpcError("RESOURCE_EXHAUSTED" if self.is_limit else code, f"{what}: {place}{self}.")


def too_deep(max_depth: int) -> PayloadError:
    return PayloadError(f"it is nested more than {max_depth} deep (max_depth)", is_limit=True)


def misfit(value: object, expected: str) -> PayloadError:
    problem = f"it must be {expected}, but is of the type {type(value).__name__}"
    return PayloadError("it is missing" if value is NOTHING else problem)


def find_path(value: object, culprit: object, levels: int) -> list[object] | None:
    """The keys that lead to `culprit`, or to the first container beyond `levels`. msgpack's own walk keeps no path."""
    if value is culprit:
        return []
    members: Iterable[tuple[object, object]]
    if isinstance(value, dict):
        members = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        members = enumerate(value)
    else:
        return None
    if levels == 0:
        return []
    for key, member in members:
        if (path := find_path(member, culprit, levels - 1)) is not None:
            return [key, *path]
    return None
