from __future__ import annotations

import asyncio
import random
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import Any, Self

from .calls.caller import Caller, Options
from .calls.endpoint import LoadOptions
from .calls.failures import failed, timed_out
from .calls.methods import SHAPES, Contract, Declared, check_name, declare
from .calls.outgoing_call import OutgoingCall
from .catalogue import Catalogue
from .client import create_client
from .contracts import ClientT, Service
from .dialler import Dialler
from .encoding.payloads import NOTHING, Payload
from .errors import Data, RpcError, log, unavailable
from .forks import current_process, inherited
from .handshake import Credentials
from .links.address import parse_address
from .memory.expose import Expose
from .memory.one_sided import OneSided
from .options import DEFAULT_KEEPALIVE, DEFAULT_LIMITS, Keepalive, Limits, RdmaOptions, check_seconds
from .session import Session, Settings
from .wire.fields import Metadata

_MIN_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 5
# A session that ends sooner counts towards the back-off, as a failed attempt does.
_SHORT_SESSION_SECONDS = 1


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
    timeout: float = 20,
    reconnect: bool = True,
) -> Connection:
    """Fails if it cannot reach the server. Once it has succeeded, it reconnects for as long as it stays open."""
    settings = Settings(limits, keepalive, LoadOptions(), rdma, expose, revoke_timeout)
    dialler = Dialler(parse_address(address), settings, credentials, tls, check_seconds("timeout", timeout))
    try:
        return Connection(dialler, await dialler.dial(), reconnect)
    except RpcError as error:
        raise failed(error) from error.__cause__


class Connection(OneSided):
    """A client of one server. It belongs to the event loop that called `connect`."""

    def __init__(self, dialler: Dialler, session: Session, reconnects: bool) -> None:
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

    def client(self, service: Service[Any, ClientT]) -> ClientT:
        """An object with a function for each method of the service. Each takes the options of `call`."""
        client: ClientT = create_client(self, service)
        return client

    def declare(
        self, name: str, *, input: Declared = None, output: Declared = None, errors: Mapping[str, Payload] | None = None
    ) -> None:
        """Gives a method's payloads, for a server whose reflection is off."""
        self._declared[name] = declare(name, input, output, errors)

    async def call(
        self,
        name: str,
        input: object = NOTHING,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        on_metadata: Callable[[Metadata], None] | None = None,
        wait_for_ready: bool = False,
        contract: Contract | None = None,
    ) -> Data:
        """Returns the method's result. An input that is an iterator or an async iterable is sent as a stream."""
        options = Options(self._deadline_in(timeout), metadata, on_metadata)
        try:
            caller, contract = await self._prepare(name, contract, options, wait_for_ready)
            binding = caller.bind(name, SHAPES[_is_streamed(contract, input), False], contract)
            return await OutgoingCall(caller, binding, input, options).result()
        except RpcError as error:
            raise failed(error) from error.__cause__

    async def stream(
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
        options = Options(self._deadline_in(timeout), metadata, on_metadata)
        try:
            caller, contract = await self._prepare(name, contract, options, wait_for_ready)
            binding = caller.bind(name, SHAPES[_is_streamed(contract, input), True], contract)
            call = OutgoingCall(caller, binding, input, options)
            assert call.items is not None
            try:
                while (body := await call.items.next()) is not None:
                    yield call.decode(body)
            finally:
                call.abort()
                call.items.discard()
        except RpcError as error:
            raise failed(error) from error.__cause__

    async def send(
        self,
        name: str,
        input: object = NOTHING,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        wait_for_ready: bool = False,
        contract: Contract | None = None,
    ) -> None:
        """Returns once the one-way message is on its way, and waits while the handlers are behind."""
        options = Options(self._deadline_in(timeout), metadata)
        try:
            caller, contract = await self._prepare(name, contract, options, wait_for_ready)
            async with asyncio.timeout_at(None if timeout is None else options.deadline):
                await caller.send_oneway(caller.bind(name, "oneway", contract), input, options)
        except TimeoutError:
            raise failed(timed_out(name)) from None
        except RpcError as error:
            raise failed(error) from error.__cause__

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

    def _deadline_in(self, timeout: float | None) -> float:
        return inf if timeout is None else self._loop.time() + check_seconds("timeout", timeout)

    async def _prepare(
        self, name: str, given: Contract | None, options: Options, waits: bool
    ) -> tuple[Caller, Contract]:
        """Waits for nothing, unless the method is new to this connection or there is none."""
        if self._process.is_parent:
            raise inherited("The connection", "Connect again in the child.")
        catalogue = self._catalogue
        contract = given or self._declared.get(name) or catalogue.contracts.get(name)
        if contract is not None and not catalogue.session.stops_taking_calls.is_set():
            return catalogue.session.caller, contract
        check_name(name)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(None if options.deadline == inf else options.deadline):
                while True:
                    catalogue = await self._connected(waits)
                    contract = given or self._declared.get(name) or await catalogue.look_up(name, options)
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


def _is_streamed(contract: Contract, input: object) -> bool:
    return contract.streams_input or isinstance(input, AsyncIterable | Iterator)
