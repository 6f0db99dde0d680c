from __future__ import annotations

import asyncio
import random
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from math import inf
from typing import Any, NoReturn, Self, TypeAlias

from .calls.caller import Caller, Options
from .calls.caller_middleware import CallerSide
from .calls.captured import Captured
from .calls.endpoint import LoadOptions
from .calls.failures import failed, timed_out
from .calls.methods import SHAPES, Contract, Declared, check_name, declare
from .calls.middleware import Middleware, check_middleware
from .calls.outgoing_call import OutgoingCall
from .catalogue import Catalogue
from .client import create_client
from .contracts import ClientT, Service
from .dialler import Dialler
from .encoding.faults import NOTHING
from .encoding.payloads import VALUE, Payload
from .errors import Data, RpcError, invalid, log, unavailable
from .forks import current_process, inherited
from .handshake import Credentials
from .links.address import parse_address
from .memory.expose import Expose
from .memory.one_sided import OneSided
from .options import DEFAULT_KEEPALIVE, DEFAULT_LIMITS, Keepalive, Limits, RdmaOptions, check_seconds
from .session import Session, Settings
from .stats import Stats, stats_of
from .wire.fields import Metadata, copy_metadata

_MIN_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 5
# A session that ends sooner counts towards the back-off, as a failed attempt does.
_SHORT_SESSION_SECONDS = 1

# The input, the timeout and the options of a call as they were when it was made, or why they cannot be sent.
_Request: TypeAlias = tuple[object, float, Options] | Exception


async def connect(
    address: str,
    *,
    credentials: Credentials | None = None,
    tls: ssl.SSLContext | None = None,
    limits: Limits = DEFAULT_LIMITS,
    keepalive: Keepalive | None = DEFAULT_KEEPALIVE,
    expose: Expose | None = None,
    revoke_timeout: float = 10,
    rdma: RdmaOptions | None = None,
    use: Sequence[Middleware] = (),
    timeout: float = 20,
    reconnect: bool = True,
) -> Connection:
    """Fails if it cannot reach the server. Once it has succeeded, it reconnects for as long as it stays open."""
    settings = Settings(limits, keepalive, LoadOptions(), rdma, expose, revoke_timeout)
    dialler = Dialler(parse_address(address), settings, credentials, tls, check_seconds("timeout", timeout))
    middleware = check_middleware(use)
    try:
        return Connection(dialler, await dialler.dial(), reconnect, middleware)
    except RpcError as error:
        raise failed(error) from error.__cause__


class Connection(OneSided):
    """A client of one server. It belongs to the event loop that called `connect`."""

    def __init__(
        self, dialler: Dialler, session: Session, reconnects: bool, middleware: tuple[Middleware, ...]
    ) -> None:
        self._middleware = middleware
        self._counts = session.endpoint.counts
        self._dialler = dialler
        self._loop = session.loop
        self._process = current_process()
        self._catalogue = Catalogue(session)
        self._memory = session.memory
        # A server that is closing still answers its open calls while the next session is dialled.
        self._sessions = {session}
        self._declared: dict[str, Contract] = {}
        self._problem: RpcError | None = None
        self._reconnects = reconnects
        self._is_closed = False
        self._changed = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_connected(session))

    @property
    def transport(self) -> str:
        """Of the latest connection: `shm`, `rdma` or `tcp`."""
        return self._catalogue.session.peer.transport

    def stats(self) -> Stats:
        return stats_of(self._dialler.settings.endpoint, self._sessions)

    def client(self, service: Service[Any, ClientT]) -> ClientT:
        """An object with a function for each method of the service. Each takes the options of `call`."""
        client: ClientT = create_client(self, service)
        return client

    def declare(
        self, name: str, *, input: Declared = None, output: Declared = None, errors: Mapping[str, Payload] | None = None
    ) -> None:
        """Gives a method's payloads, for a server whose reflection is off."""
        self._declared[name] = declare(name, input, output, errors)

    def call(
        self,
        name: str,
        input: object = NOTHING,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        on_metadata: Callable[[Metadata], None] | None = None,
        wait_for_ready: bool = False,
        contract: Contract | None = None,
    ) -> Coroutine[Any, Any, Data]:
        """Returns the method's result. An input that is an iterator or an async iterable is sent as a stream."""
        return self._call(name, self._capture(name, input, timeout, metadata, on_metadata, wait_for_ready, contract))

    def stream(
        self,
        name: str,
        input: object = NOTHING,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        on_metadata: Callable[[Metadata], None] | None = None,
        wait_for_ready: bool = False,
        contract: Contract | None = None,
    ) -> AsyncGenerator[Data, None]:
        """Yields the method's items. The call starts when it is first read, and closing it cancels the call."""
        return self._stream(name, self._capture(name, input, timeout, metadata, on_metadata, wait_for_ready, contract))

    def send(
        self,
        name: str,
        input: object = NOTHING,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        wait_for_ready: bool = False,
        contract: Contract | None = None,
    ) -> Coroutine[Any, Any, None]:
        """Returns once the one-way message is on its way, and waits while the handlers are behind."""
        return self._send(name, self._capture(name, input, timeout, metadata, None, wait_for_ready, contract))

    async def close(self, grace: float = 5) -> None:
        """Gives open calls `grace` seconds to finish."""
        check_seconds("grace", grace)
        if self._process.is_parent:
            return
        self._is_closed = True
        self._changed.set()
        self._keeper.cancel()
        for session in self._sessions:
            session.close(grace)
        await asyncio.wait([self._keeper])
        for session in self._sessions:
            await session.link.released.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _capture(
        self,
        name: str,
        input: object,
        timeout: float | None,
        metadata: Metadata | None,
        on_metadata: Callable[[Metadata], None] | None,
        wait_for_ready: bool,
        contract: Contract | None,
    ) -> _Request:
        """A coroutine runs only later, so this takes the input over while the program still waits."""
        try:
            catalogue = self._catalogue
            contract = contract or self._declared.get(name) or catalogue.contracts.get(name)
            if metadata is not None:
                metadata = copy_metadata(metadata, f"The metadata of {name}")
            if not _is_streamed(contract, input):
                payload = None if contract is None else contract.input or VALUE
                input = Captured(catalogue.session, payload, input, "INVALID_ARGUMENT", "input", name)
            seconds = inf if timeout is None else check_seconds("timeout", timeout)
            return input, seconds, Options(inf, metadata, on_metadata, wait_for_ready, contract)
        except Exception as error:
            return error

    def _begin(self, request: _Request) -> tuple[object, Options]:
        self._counts.calls += 1
        if isinstance(request, Exception):
            raise failed(request) if isinstance(request, RpcError) else request
        input, timeout, options = request
        if timeout != inf:
            options.deadline = self._loop.time() + timeout
        return input, options

    async def _call(self, name: str, request: _Request) -> Data:
        try:
            input, options = self._begin(request)
            if self._middleware:
                return await self._wrap(name, input, options, True).call(partial(self._start, name, input, False))
            call = await self._start(name, input, False, options)
            # The call may take long, and its input has left.
            del request, input
            return await call.result()
        except BaseException as error:
            self._fail(error)

    async def _stream(self, name: str, request: _Request) -> AsyncGenerator[Data, None]:
        try:
            input, options = self._begin(request)
            if self._middleware:
                wrapped = self._wrap(name, input, options, False)
                async with aclosing(wrapped.stream(partial(self._start, name, input, True))) as items:
                    async for item in items:
                        yield item
                        del item
            else:
                with closing(await self._start(name, input, True, options)) as call:
                    del request, input
                    while await call.wait_for_item():
                        yield call.take_item()
        except BaseException as error:
            self._fail(error)

    async def _send(self, name: str, request: _Request) -> None:
        try:
            input, options = self._begin(request)
            if not isinstance(input, Captured):
                raise failed(invalid(f"{name} is called one-way, so its input cannot be a stream."))
            if self._middleware:
                await self._wrap(name, input, options, False).send(partial(self._post, name, input))
            else:
                await self._post(name, input, options)
        except BaseException as error:
            self._fail(error)

    def _wrap(self, name: str, input: object, options: Options, has_output: bool) -> CallerSide:
        return CallerSide(self._middleware, str(self._dialler.address), name, input, options, has_output)

    def _fail(self, error: BaseException) -> NoReturn:
        """What middleware raises passes unchanged. It has been given the call's own error as a failed call's."""
        self._counts.failed_calls += 1
        try:
            if isinstance(error, RpcError) and not self._middleware:
                raise failed(error) from error.__cause__
            raise error
        finally:
            del error

    async def _start(self, name: str, input: object, streams_output: bool, options: Options) -> OutgoingCall:
        caller, contract = self._ready(options) or await self._prepare(name, options)
        streams_input = contract.streams_input or type(input) is not Captured
        binding = caller.bind(name, SHAPES[streams_input, streams_output], contract)
        return OutgoingCall(caller, binding, input, options)

    async def _post(self, name: str, input: Captured, options: Options) -> None:
        caller, contract = self._ready(options) or await self._prepare(name, options)
        try:
            async with asyncio.timeout_at(None if options.deadline == inf else options.deadline):
                await caller.send_oneway(caller.bind(name, "oneway", contract), input, options)
        except TimeoutError:
            raise timed_out(name) from None

    def _ready(self, options: Options) -> tuple[Caller, Contract] | None:
        """None if the method is new to this connection, or there is no connection."""
        if self._process.is_parent:
            raise inherited("The connection", "Connect again in the child.")
        session = self._catalogue.session
        if options.contract is None or session.stops_taking_calls.is_set():
            return None
        return session.caller, options.contract

    async def _prepare(self, name: str, options: Options) -> tuple[Caller, Contract]:
        check_name(name)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(None if options.deadline == inf else options.deadline):
                while True:
                    catalogue = await self._connected(options.waits_for_ready)
                    contract = options.contract or await catalogue.look_up(name, options)
                    if not catalogue.session.stops_taking_calls.is_set():
                        return catalogue.session.caller, contract
        raise timed_out(name)

    async def _connected(self, waits: bool) -> Catalogue:
        while self._catalogue.session.stops_taking_calls.is_set():
            if self._is_closed:
                raise RpcError("FAILED_PRECONDITION", f"The connection to {self._dialler.address} is closed.")
            if not waits or not self._reconnects:
                problem = self._problem or self._catalogue.session.closed_by
                why = "The server is closing." if problem is None else problem.message
                raise unavailable(f"There is no connection to {self._dialler.address}. {why}")
            self._changed.clear()
            await self._changed.wait()
        return self._catalogue

    async def _keep_connected(self, session: Session) -> None:
        short_sessions = 0
        while self._reconnects:
            opened_at = self._loop.time()
            await session.stops_taking_calls.wait()
            short_sessions = short_sessions + 1 if self._loop.time() - opened_at < _SHORT_SESSION_SECONDS else 0
            session = await self._redial(doublings=max(0, short_sessions - 1))
            self._problem = None
            self._sessions = {session, *(old for old in self._sessions if not old.link.released.is_set())}
            self._catalogue = Catalogue(session)
            self._memory = session.memory
            self._changed.set()

    async def _redial(self, doublings: int) -> Session:
        """The jitter keeps the clients of a restarted server from coming back all at once."""
        pause = _MIN_PAUSE_SECONDS * 2 ** min(doublings, 16)
        while True:
            pause = min(pause, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(random.uniform(pause / 2, pause))
            try:
                return await self._dialler.dial()
            except RpcError as error:
                self._problem = error
                pause *= 2
                write = log.debug if error.code == "UNAVAILABLE" else log.warning
                write("Cannot reconnect to %s: %s", self._dialler.address, error)


def _is_streamed(contract: Contract | None, input: object) -> bool:
    if contract is not None and contract.streams_input:
        return True
    return type(input) is not dict and isinstance(input, (AsyncIterable, Iterator))
