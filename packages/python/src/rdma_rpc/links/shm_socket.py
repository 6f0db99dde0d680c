"""The socket of docs/protocol/shm.md, and the pools that pass over it. It outlives its link while blocks are lent."""

from __future__ import annotations

import asyncio
import os
import socket
import struct
import weakref
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from .. import _native
from ..errors import RpcError, exhausted, protocol_error
from ..memory.blocks import ALIGNMENT, Block, Memory, Span, from_any_thread
from .lingering import lingering
from .remote_memory import Key, LinkGrant

PACKET = struct.Struct("<B3xIQ")
MAX_PACKET_BYTES = 1024
WELCOME, REFUSAL, _POOL, _POOL_CLOSED, _GIFT_POOL, _KEPT, _LEAVING, _RETURNED = range(1, 9)
_DOORBELL = b"\0"
_MAX_POOLS = 1024


class Owner(Protocol):
    def on_packet(self) -> None: ...

    def on_end(self, error: RpcError | None) -> None: ...


def adopt_memory(fds: list[int], size: int) -> _native.Mapping:
    """Memory that is too small, or could shrink, would let the peer crash this process."""
    if not fds or size == 0:
        raise protocol_error("its memory is empty, or was lost for lack of descriptors")
    try:
        return _native.adopt_mapping(fds[0], size)
    except ValueError as error:
        raise protocol_error(str(error)) from None
    except OSError as error:
        raise exhausted(f"Cannot map the peer's memory: {error}. Check `ulimit -n`.") from error


class _SharedGrant(LinkGrant):
    """Nothing can take a mapping back, so it ends only when the peer stops or leaves."""

    def __init__(self, key: Key, span: Span, table: dict[Key, set[_SharedGrant]]) -> None:
        super().__init__(key, span)
        self._table = table
        table.setdefault(key, set()).add(self)

    def withdraw(self, peer_has_stopped: bool) -> None:
        if peer_has_stopped and self.span is not None:
            self._table[self.key].remove(self)
            if not self._table[self.key]:
                del self._table[self.key]
            self.end()


class ControlSocket:
    def __init__(self, control: socket.socket) -> None:
        self._socket = control
        self._loop = asyncio.get_running_loop()
        self._schedule = from_any_thread(self._loop)
        self._owner: Owner | None = None
        self._peer_pools: dict[int, Memory] = {}
        # The ids of each pool of ours that the peer has, by whether it was passed for gifts.
        self._own_pools: weakref.WeakKeyDictionary[Memory, dict[bool, int]] = weakref.WeakKeyDictionary()
        self._last_pool_id = 0
        # A block that went back and forth can be granted, and kept, more than once.
        self._granted: dict[Key, set[_SharedGrant]] = {}
        self._kept_by_peer: Counter[Key] = Counter()
        self._kept: Counter[Key] = Counter()
        # The kept blocks that the program has let go of, on any thread.
        self._released: deque[tuple[Key, Callable[[], None]]] = deque()

    def start(self, owner: Owner) -> None:
        self._owner = owner
        self._loop.add_reader(self._socket, self._on_readable)

    def grant(self, span: Span, is_gift: bool) -> LinkGrant:
        memory = span.block.memory
        ids = self._own_pools.get(memory, {})
        if is_gift not in ids:
            if sum(map(len, self._own_pools.values())) >= _MAX_POOLS:
                raise exhausted(
                    f"Cannot share more than {_MAX_POOLS:,} pools with one peer. Use fewer and larger ones."
                )
            self._last_pool_id += 1
            packet = PACKET.pack(_GIFT_POOL if is_gift else _POOL, self._last_pool_id, memory.size)
            try:
                socket.send_fds(self._socket, [packet], [_native.mapping_fd(memory.mapping)])
            except OSError as error:
                raise exhausted(f"Cannot pass a pool to the peer: {error}.") from error
            ids = self._own_pools[memory] = {**ids, is_gift: self._last_pool_id}
            weakref.finalize(memory, _tell_of_close, weakref.ref(self), self._last_pool_id)
        return _SharedGrant(Key(ids[is_gift], span.offset), span, self._granted)

    def find(self, pool_id: int) -> Memory:
        if pool_id not in self._peer_pools:
            # A key can overtake its pool, which is then waiting in the socket.
            for _ in range(4 * _MAX_POOLS):
                if self._owner is None or not self._receive() or pool_id in self._peer_pools:
                    break
        try:
            return self._peer_pools[pool_id]
        except KeyError:
            why = "its pool is closed or was never granted"
            raise RpcError("FAILED_PRECONDITION", f"Cannot reach the peer's memory: {why}.") from None

    def keep(self, key: Key, size: int, on_release: Callable[[], None]) -> Block:
        memory = self.find(key.rkey)
        if key.addr % ALIGNMENT != 0 or key.addr + size > memory.size:
            raise RpcError("OUT_OF_RANGE", "Cannot keep a span that is no block of its pool.")
        self._kept[key] += 1
        return Block(memory, key.addr, size, partial(self._release, key, on_release))

    def leave(self) -> None:
        """Shutting the socket down would give the peer back all its memory, so that waits for the last kept block."""
        self._owner = None
        self._peer_pools.clear()
        # If one of these is lost, the peer waits for the end of the socket.
        if self._kept and all(self._send(_KEPT, *key) for key in self._kept.elements()):
            self._send(_LEAVING)
        if self._kept or self._granted:
            lingering.add(self)
            self._continue_closing()
        else:
            self._close()

    def continue_if_loop_is_closed(self) -> None:
        if not self._loop.is_closed():
            return
        # The end of a grant cannot wake a task that the loop has left behind.
        with suppress(RuntimeError):
            self._give_back()
            for _ in range(4 * _MAX_POOLS):
                if self not in lingering or not self._receive():
                    break
            self._continue_closing()

    def _send(self, kind: int, number: int = 0, size: int = 0) -> bool:
        try:
            return self._socket.send(PACKET.pack(kind, number, size), socket.MSG_NOSIGNAL) > 0
        except OSError:
            return False

    def _release(self, key: Key, on_release: Callable[[], None]) -> None:
        self._released.append((key, on_release))
        self._schedule(self._give_back)
        if self in lingering and self._loop.is_closed():
            lingering.wake()

    def _give_back(self) -> None:
        while self._released:
            key, on_release = self._released.popleft()
            _count_down(self._kept, key)
            if self._owner is not None:
                on_release()
            else:
                self._send(_RETURNED, *key)
                self._continue_closing()

    def _continue_closing(self) -> None:
        if self._kept or self not in lingering:
            return
        if self._granted:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        else:
            self._close()

    def _close(self) -> None:
        lingering.discard(self)
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _on_readable(self) -> None:
        self._receive()
        self._continue_closing()

    def _receive(self) -> bool:
        """Returns whether there was a packet."""
        try:
            packet, fds, _, _ = socket.recv_fds(self._socket, MAX_PACKET_BYTES, 1)
        except BlockingIOError:
            return False
        except OSError:
            packet, fds = b"", []
        try:
            if packet:
                self._handle(packet, fds)
            else:
                self._loop.remove_reader(self._socket)
                self._after_poll(self._on_peer_end)
        except RpcError as error:
            self._after_poll(partial(self._tell_of_end, error))
        finally:
            for fd in fds:
                os.close(fd)
        return bool(packet)

    def _after_poll(self, step: Callable[[], None]) -> None:
        """A packet can be read within a poll, which must not see its link end. A link that has left has no polls."""
        if self._owner is None:
            step()
        else:
            self._loop.call_soon(step)

    def _handle(self, packet: bytes, fds: list[int]) -> None:
        if self._owner is not None:
            self._owner.on_packet()
        if packet == _DOORBELL:
            return
        if len(packet) < PACKET.size:
            raise protocol_error("it sent a packet that is too short")
        kind, number, size = PACKET.unpack_from(packet)
        key = Key(number, size)
        if kind in (_POOL, _GIFT_POOL) and self._owner is not None:
            self._map(number, size, fds)
        elif kind == _POOL_CLOSED:
            self._peer_pools.pop(number, None)
        elif kind == _KEPT and key in self._granted:
            self._kept_by_peer[key] += 1
        elif kind == _RETURNED and key in self._kept_by_peer and _count_down(self._kept_by_peer, key) == 0:
            self._end_grants(key)
        elif kind == _LEAVING:
            self._after_poll(self._on_peer_leaving)

    def _map(self, pool_id: int, size: int, fds: list[int]) -> None:
        if pool_id in self._peer_pools or len(self._peer_pools) == _MAX_POOLS:
            raise protocol_error("it passed a pool twice, or too many")
        self._peer_pools[pool_id] = Memory.of(adopt_memory(fds, size), size)

    def _end_grants(self, key: Key) -> None:
        for grant in list(self._granted.get(key, ())):
            grant.withdraw(peer_has_stopped=True)

    def _tell_of_end(self, error: RpcError | None) -> None:
        if self._owner is not None:
            self._owner.on_end(error)

    def _on_peer_leaving(self) -> None:
        self._tell_of_end(None)
        for key in self._granted.keys() - self._kept_by_peer.keys():
            self._end_grants(key)
        self._continue_closing()

    def _on_peer_end(self) -> None:
        self._kept_by_peer.clear()
        self._on_peer_leaving()


def _count_down(counts: Counter[Key], key: Key) -> int:
    counts[key] -= 1
    return counts[key] or counts.pop(key)


def _tell_of_close(reference: weakref.ref[ControlSocket], pool_id: int) -> None:
    if (control := reference()) is not None:
        control._schedule(partial(control._send, _POOL_CLOSED, pool_id))
