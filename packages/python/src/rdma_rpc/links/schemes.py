"""Chooses a link by its scheme. The two that need the extension are imported when they are first used."""

from __future__ import annotations

import errno
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import RpcError, invalid, unavailable
from ..options import RdmaSettings
from . import tcp
from .address import Address
from .link import Link, Listener, OnArrival

_NEEDS = {"shm": "Linux and a C++ compiler", "rdma": "Linux, a C++ compiler, libibverbs-dev and librdmacm-dev"}


async def dial(address: Address, tls: ssl.SSLContext | None, rdma: RdmaSettings) -> Link:
    with _explained("connect to", address, tls):
        if address.scheme == "shm":
            from . import shm

            return await shm.dial(address)
        if address.scheme == "rdma":
            from .rdma import connecting

            return await connecting.dial(address, rdma)
        return await tcp.dial(address, tls)


async def listen(address: Address, tls: ssl.SSLContext | None, rdma: RdmaSettings, on_arrival: OnArrival) -> Listener:
    with _explained("listen on", address, tls):
        if address.scheme == "shm":
            from . import shm

            return await shm.listen(address, on_arrival)
        if address.scheme == "rdma":
            from .rdma import connecting

            return await connecting.listen(address, rdma, on_arrival)
        return await tcp.listen(address, tls, on_arrival)


@contextmanager
def _explained(action: str, address: Address, tls: object) -> Iterator[None]:
    if tls is not None and not isinstance(tls, ssl.SSLContext):
        raise invalid("tls must be an ssl.SSLContext.")
    if tls is not None and address.scheme != "tcp":
        raise invalid(f"{address.scheme}:// has no TLS. Use tcp:// or auto:// with tls.")
    try:
        yield
    except ImportError as error:
        remedy = f"Install rdma-rpc again on a host with {_NEEDS[address.scheme]}, or use tcp://."
        raise unavailable(f"Cannot {action} {address}: its extension does not load ({error}). {remedy}") from error
    except (OSError, UnicodeError) as error:
        is_limit = getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
        message = f"Cannot {action} {address}: {error}"
        raise RpcError("RESOURCE_EXHAUSTED" if is_limit else "UNAVAILABLE", message) from error
