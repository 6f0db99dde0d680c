from __future__ import annotations

import asyncio
import secrets
import ssl
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from math import inf
from typing import Any, Self, TypeVar

from .calls.call import Handler
from .calls.endpoint import LoadOptions
from .calls.handler_middleware import serve_through
from .calls.methods import Declared, declare
from .calls.middleware import Middleware, check_middleware
from .contracts import HandlersOf, HandlersT, Service, handlers_of
from .encoding.payloads import VALUE, Payload, stream
from .errors import RareWarning, RpcError, invalid, log, unavailable
from .forks import Process, current_process, inherited
from .handshake import Authenticate, Gate, Handshake, admit
from .links import schemes
from .links.address import Address, parse_address
from .links.link import LINGER_SECONDS, Arrival, Listener
from .load.host_memory import available_bytes
from .memory.expose import Expose
from .monitor import WATCH, Monitor
from .options import DEFAULT_KEEPALIVE, DEFAULT_LIMITS, Keepalive, Limits, RdmaOptions, check_integer, check_seconds
from .session import Session, Settings
from .stats import ServerStats, ServerWatcher, server_stats_of

H = TypeVar("H", bound=Handler)

# Telling a client that the server is full takes a descriptor too. Further clients are dropped without a word.
_MAX_REFUSALS = 64


class Server:
    """Serves methods on any number of addresses."""

    def __init__(
        self,
        *,
        authenticate: Authenticate | None = None,
        tls: ssl.SSLContext | None = None,
        limits: Limits = DEFAULT_LIMITS,
        keepalive: Keepalive | None = DEFAULT_KEEPALIVE,
        expose: Expose | None = None,
        revoke_timeout: float = 10,
        rdma: RdmaOptions | None = None,
        threads: int = 8,
        max_stream_threads: int = 1024,
        max_memory_bytes: float | None = None,
        shed_load: bool = True,
        use: Sequence[Middleware] = (),
        reflection: bool = True,
        monitor: bool = False,
        max_connections: int = 10_000,
        max_handshakes: int = 2048,
        handshake_timeout: float = 20,
    ) -> None:
        if max_memory_bytes is None:
            max_memory_bytes = available_bytes() // 4
        elif max_memory_bytes != inf:
            check_integer("max_memory_bytes", max_memory_bytes, 1, 2**53)
        check_integer("threads", threads, 1, 1024)
        check_integer("max_stream_threads", max_stream_threads, 1, 2**20)
        load = LoadOptions(max_memory_bytes, threads, max_stream_threads, shed_load)
        self._settings = Settings(limits, keepalive, load, rdma, expose, revoke_timeout)
        self._gate = None if authenticate is None else Gate(authenticate)
        self._tls = tls
        self._max_connections = check_integer("max_connections", max_connections, 1, 2**24)
        self._max_handshakes = check_integer("max_handshakes", max_handshakes, 1, 2**24)
        self._handshake_timeout = check_seconds("handshake_timeout", handshake_timeout)
        self._listeners: list[Listener] = []
        self._handshakes: set[asyncio.Task[None]] = set()
        self._refusals: set[asyncio.Task[None]] = set()
        self._sessions: dict[Session, asyncio.Task[None]] = {}
        self._full = RareWarning("The server turns clients away. %s")
        self._is_closed = False
        # The process that listens. A server can be built before a fork, and listen in each child.
        self._process = Process()
        if reflection:
            self._settings.registry.add_reflection()
        endpoint = self._settings.endpoint
        if middleware := check_middleware(use):
            endpoint.serve = partial(serve_through, middleware)
        self._on_close: list[Callable[[], None]] = []
        for watcher in middleware:
            if isinstance(watcher, ServerWatcher):
                self._on_close.append(watcher.watch_server(self.stats))
                endpoint.batch_observers.append(watcher.on_batch)
        self._monitor = Monitor(endpoint, self.stats)
        if monitor:
            self.method(WATCH, input=VALUE, output=stream(VALUE))(self._monitor.watch)

    def add(self, service: Service[HandlersT, Any], handlers: HandlersOf[HandlersT]) -> Self:
        """Serves each method of the service with the method of `handlers` that has its name, or adds none."""
        registry = self._settings.registry
        with ExitStack() as undo:
            for method, handler in handlers_of(service, handlers):
                registry.add(method.name, handler, method.contract, method.is_oneway, method.is_idempotent)
                undo.callback(registry.methods.pop, method.name)
            undo.pop_all()
        return self

    def method(
        self,
        name: str,
        *,
        input: Declared = None,
        output: Declared = None,
        errors: Mapping[str, Payload] | None = None,
        oneway: bool = False,
        idempotent: bool = False,
    ) -> Callable[[H], H]:
        """Decorates the handler of `service/method`. Payloads that are not declared are the caller's."""
        contract = declare(name, input, output, errors)

        def add(handler: H) -> H:
            self._settings.registry.add(name, handler, contract, oneway, idempotent)
            return handler

        return add

    def set_serving(self, serving: bool, service: Service[Any, Any] | str | None = None) -> None:
        """Tells balancing clients whether to call here, for all services or for one. Calls that arrive are served."""
        name = service.name if isinstance(service, Service) else service
        if not isinstance(serving, bool) or not isinstance(name, str | None):
            raise invalid("set_serving() takes True or False, and then a service or its name.")
        health = self._settings.health
        others = [other for other in health["notServing"] if other != name]
        key, state = ("serving", serving) if name is None else ("notServing", others if serving else [*others, name])
        self._settings.health = {**health, key: state}
        for session in list(self._sessions):
            # A `def` handler, such as one that loads a model, may call this from its thread.
            session.loop.call_soon_threadsafe(session.send_health)

    def stats(self) -> ServerStats:
        return server_stats_of(self._settings.endpoint, self._sessions)

    async def listen(self, address: str) -> str:
        """Returns the bound address, with the port that was picked for port 0."""
        wanted = parse_address(address)
        if self._process.is_parent:
            raise inherited("The server", "Fork before it listens, or create another in the child.")
        self._process = current_process()
        listeners: list[Listener] = []
        offer: dict[str, object] = {}

        async def listen_on(at: Address) -> Address:
            listeners.append(await schemes.listen(at, self._tls, self._settings.rdma, partial(self._on_arrival, offer)))
            return listeners[-1].address

        try:
            # TCP comes last, so that no client sees half an offer. iWARP cannot share its port.
            if wanted.scheme == "auto" and self._tls is None:
                for fast in Address("shm", f"auto-{secrets.token_hex(16)}"), Address("rdma", wanted.host):
                    try:
                        bound = await listen_on(fast)
                        offer.update([("shm", bound.host) if fast.scheme == "shm" else ("rdmaPort", bound.port)])
                    except RpcError as error:
                        log.info("%s does not offer %s://: %s", wanted, fast.scheme, error)
            bound = await listen_on(wanted._replace(scheme="tcp") if wanted.scheme == "auto" else wanted)
            if self._is_closed:
                raise RpcError("FAILED_PRECONDITION", "The server is closed.")
        except BaseException:
            for listener in listeners:
                listener.close()
            raise
        self._listeners += listeners
        return str(bound._replace(scheme=wanted.scheme))

    async def close(self, grace: float = 5) -> None:
        """Stops listening, and gives running calls `grace` seconds to finish."""
        if self._process.is_parent:
            return
        deadline = asyncio.get_running_loop().time() + check_seconds("grace", grace)
        self._is_closed = True
        self._monitor.close()
        while self._listeners:
            self._listeners.pop().close()
        tasks = [*self._handshakes, *self._refusals]
        for task in tasks:
            task.cancel()
        for session in list(self._sessions):
            session.close(grace)
        if tasks or self._sessions:
            await asyncio.wait([*tasks, *self._sessions.values()])
        await self._settings.endpoint.finish_handlers(deadline, delivers=grace > 0)
        while self._on_close:
            self._on_close.pop()()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _on_arrival(self, offer: Mapping[str, object], arrival: Arrival) -> None:
        if len(self._handshakes) + len(self._sessions) >= self._max_connections:
            reason = f"It has its limit of {self._max_connections} connections (max_connections)."
        elif len(self._handshakes) >= self._max_handshakes:
            reason = f"It has its limit of {self._max_handshakes} unfinished handshakes (max_handshakes)."
        else:
            self._track(self._handshakes, asyncio.create_task(self._admit(arrival, offer)), arrival)
            return
        self._full.log(reason)
        if len(self._refusals) < _MAX_REFUSALS:
            self._track(self._refusals, asyncio.create_task(_refuse(arrival, reason)), arrival)
        else:
            arrival.discard()

    def _track(self, tasks: set[asyncio.Task[None]], task: asyncio.Task[None], arrival: Arrival) -> None:
        def on_done(_: object) -> None:
            tasks.remove(task)
            arrival.discard()
            if not task.cancelled() and (error := task.exception()) is not None:
                # Strangers must not be able to fill the log.
                write = log.debug if isinstance(error, OSError | RpcError) else log.error
                write("A client failed to connect.", exc_info=error)

        tasks.add(task)
        task.add_done_callback(on_done)

    async def _admit(self, arrival: Arrival, offer: Mapping[str, object]) -> None:
        deadline = asyncio.get_running_loop().time() + self._handshake_timeout
        async with asyncio.timeout_at(deadline):
            handshake = Handshake(await arrival.accept(), self._settings, has_dialled=False)
        session = handshake.session
        try:
            async with asyncio.timeout_at(deadline):
                await admit(handshake, self._gate, offer)
        except TimeoutError:
            session.abort(RpcError("DEADLINE_EXCEEDED", f"The handshake took over {self._handshake_timeout} s."))
        except RpcError as error:
            session.abort(error)
        finally:
            if session.has_opened:
                self._sessions[session] = asyncio.create_task(self._watch(session))
                session.send_health()
                if self._is_closed:
                    session.close(0)
            else:
                session.abort(unavailable("It is shutting down."))
                await session.link.released.wait()

    async def _watch(self, session: Session) -> None:
        try:
            await session.link.released.wait()
        finally:
            # The task is cancelled when its loop ends under a server that was never closed.
            session.close(0)
            del self._sessions[session]


async def _refuse(arrival: Arrival, reason: str) -> None:
    async with asyncio.timeout(LINGER_SECONDS):
        await arrival.refuse(reason)
