"""Cuts a forked child off from its parent's connections, so that neither its work nor its exit can disturb them."""

from __future__ import annotations

import asyncio
import os
import select
import selectors
import socket
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

from .errors import RpcError


class Process:
    """The process that made an object."""

    is_parent = False
    """True in a forked child, for the objects that it has inherited."""


class HasDescriptor(Protocol):
    def fileno(self) -> int:
        """-1 once it is closed."""


_current = Process()
_descriptors: WeakSet[HasDescriptor] = WeakSet()
_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def current_process() -> Process:
    return _current


def inherited(what: str, remedy: str) -> RpcError:
    return RpcError("FAILED_PRECONDITION", f"{what} belongs to the process that forked this one. {remedy}")


def keep_from_children(owner: HasDescriptor) -> None:
    """A child finds /dev/null under the descriptor's number. The running loop must be the one that watches it."""
    _descriptors.add(owner)
    _loops.add(asyncio.get_running_loop())


def _after_fork_in_child() -> None:
    global _current
    _current.is_parent = True
    _current = Process()
    if descriptors := [fd for owner in _descriptors if (fd := owner.fileno()) >= 0]:
        # Replaced, not closed: the owners would later close whatever had reused their numbers.
        with open(os.devnull, "r+b", buffering=0) as null:
            for fd in descriptors:
                os.dup2(null.fileno(), fd, inheritable=False)
    for loop in _loops:
        _separate_from_parent(loop)
    _descriptors.clear()
    _loops.clear()


def _separate_from_parent(loop: asyncio.AbstractEventLoop) -> None:
    """Gives an inherited loop an epoll instance and a wake-up socket of its own.

    A child that leaves through `asyncio.run` closes the loop, which would unregister the parent's wake-up socket.
    The parent would then miss the results of its threads.
    """
    selector = getattr(loop, "_selector", None)
    if not hasattr(select, "epoll") or not isinstance(selector, selectors.EpollSelector):
        return
    for name, fresh in zip(("_ssock", "_csock"), socket.socketpair(), strict=True):
        with fresh:
            fresh.setblocking(False)
            os.dup2(fresh.fileno(), getattr(loop, name).fileno(), inheritable=False)
    with selectors.EpollSelector() as own:
        for key in selector.get_map().values():
            # epoll refuses /dev/null.
            with suppress(OSError):
                own.register(key.fd, key.events)
        os.dup2(own.fileno(), selector.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
