"""The option `expose`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import TYPE_CHECKING, TypeAlias

from ..encoding.binary import Array
from ..errors import RpcError, invalid, log
from .blocks import Span
from .region import Access, rights_of

if TYPE_CHECKING:
    from ..calls.host import Peer

Exposed: TypeAlias = Mapping[str, tuple[Array, Access]]
Expose: TypeAlias = "Exposed | Callable[[Peer], Exposed | Awaitable[Exposed]]"


def name_of(name: str) -> str:
    return f"The array of the exposed region {name!r}"


def check_exposed(exposed: object) -> Exposed:
    """Returns a copy, so that later changes have no effect."""
    example = '{"table": (array, "r")}'
    if not isinstance(exposed, Mapping):
        raise invalid(f"expose must be, or return, a dict such as {example}.")
    for name, entry in exposed.items():
        if not isinstance(name, str) or not isinstance(entry, tuple | list) or len(entry) != 2:
            raise invalid(f"The exposed region {name!r} needs a str as its name, an array and an access: {example}.")
        rights_of(entry[1], f"The access of the exposed region {name!r}")
        Span.grantable(entry[0], "w" in entry[1], name_of(name))
    return {name: (array, access) for name, (array, access) in exposed.items()}


async def exposed_to(peer: Peer, expose: Expose) -> Exposed:
    if not callable(expose):
        return expose
    try:
        exposed = expose(peer)
        return check_exposed(await exposed if isawaitable(exposed) else exposed)
    except Exception as cause:
        log.error("The function `expose` failed for %s.", peer.address, exc_info=cause)
        raise RpcError("INTERNAL", "The function `expose` failed. Its process's log has the cause.") from cause
