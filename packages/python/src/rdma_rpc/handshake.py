"""From a link to an open session, on either end."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import TypeAlias

from .calls.host import Peer, Terms
from .encoding.binary import Body
from .errors import FailedCallError, RareWarning, RpcError, exhausted, invalid, is_cancellation, log, protocol_error
from .links.link import Link
from .memory.expose import exposed_to
from .options import MAX_WINDOW_BYTES, Limits
from .session import Session, Settings
from .wire import frames
from .wire.fields import Fields, Metadata, copy_metadata, encode_fields, within_metadata_limit

# Room in a hello beside the credentials.
_HELLO_OVERHEAD_BYTES = 3840

Credentials: TypeAlias = Metadata | Callable[[], Metadata | Awaitable[Metadata]]
Authenticate: TypeAlias = Callable[[Metadata, Peer], object]


class Handshake:
    """Awaits one frame at a time. A step runs as its frame arrives, since the next frame may be the first call."""

    def __init__(self, link: Link, settings: Settings, has_dialled: bool) -> None:
        self.session = Session(link, settings, has_dialled, self._on_frame)
        self._settings = settings
        self._steps: Mapping[int, Callable[[Body], None]] = {}
        self._woken = asyncio.Event()
        self.session.on_end = self._woken.set

    async def expect(self, steps: Mapping[int, Callable[[Body], None]]) -> None:
        self._steps = steps
        self._woken.clear()
        if self.session.closed_by is None:
            await self._woken.wait()
        if self._steps:
            raise self.session.closed_by or protocol_error("its handshake ended early")

    async def expose(self) -> list[tuple[str, int]]:
        """Grants the peer what this end exposes, and returns the field `regions`."""
        return await self.session.memory.expose(await exposed_to(self.session.peer, self._settings.expose))

    def _on_frame(self, kind: int, flags: int, method_id: int, call_id: int, body: Body) -> None:
        step = self._steps.get(kind)
        if step is None:
            raise protocol_error(f"a frame of type {kind} does not fit the handshake")
        step(body)
        self._steps = {}
        self._woken.set()


async def obtain(credentials: Credentials | None, limits: Limits) -> Metadata:
    try:
        given = await _settled(credentials()) if callable(credentials) else credentials or {}
    except Exception as cause:
        raise RpcError("UNAUTHENTICATED", f"The credentials function raised {type(cause).__name__}.") from cause
    checked = copy_metadata(given, "The credentials")
    within_metadata_limit(encode_fields(checked), limits.max_metadata_bytes, "The set of credentials")
    return checked


async def greet(handshake: Handshake, credentials: Metadata) -> None:
    """The dialling end: hello, the server's welcome, and ready."""
    session = handshake.session

    def on_welcome(body: Body) -> None:
        welcome = Fields(body)
        session.terms = _agree(session.limits, welcome)
        session.memory.on_exposed(welcome.get("regions"))
        session.open()

    session.trust()
    session.outbox.post(frames.HELLO, 0, encode_fields({**_own_terms(session.limits), "credentials": credentials}))
    await handshake.expect({frames.WELCOME: on_welcome})
    session.outbox.post(frames.READY, 0, encode_fields({"regions": await handshake.expose()}))


async def probe(handshake: Handshake) -> Fields:
    """Asks an auto:// listener what it offers."""
    offers: list[Fields] = []
    handshake.session.outbox.post(frames.PROBE)
    await handshake.expect({frames.OFFER: lambda body: offers.append(Fields(body))})
    handshake.session.leave()
    return offers[0]


async def admit(handshake: Handshake, gate: Gate | None, offer: Mapping[str, object]) -> None:
    """The listening end. The session is open afterwards, unless the client only probed."""
    session = handshake.session
    limits = session.limits
    hellos: list[Metadata] = []

    def over_limit() -> RpcError:
        return exhausted(f"The credentials are over {limits.max_metadata_bytes:,} bytes (max_metadata_bytes).")

    def on_hello(body: Body) -> None:
        if len(body) > session.inbox.max_bytes:
            raise over_limit()
        hello = Fields(body)
        session.terms = _agree(limits, hello)
        hellos.append(hello.metadata("credentials"))
        if len(encode_fields(hellos[0])) > limits.max_metadata_bytes:
            raise over_limit()

    def on_probe(_: Body) -> None:
        session.outbox.post(frames.OFFER, 0, encode_fields(offer))
        session.leave()

    def on_ready(body: Body) -> None:
        session.memory.on_exposed(Fields(body).get("regions"))
        session.open()

    session.inbox.max_bytes = limits.max_metadata_bytes + _HELLO_OVERHEAD_BYTES
    session.inbox.over_limit = over_limit
    await handshake.expect({frames.HELLO: on_hello, frames.PROBE: on_probe})
    if not hellos:
        return
    if gate is not None:
        session.peer.auth = await gate.check(hellos[0], session.peer)
    session.trust()
    regions = await handshake.expose()
    welcome: dict[str, object] = {**_own_terms(limits), **session.health, "regions": regions}
    session.outbox.post(frames.WELCOME, 0, encode_fields(welcome))
    await handshake.expect({frames.READY: on_ready})


class Gate:
    """Runs a server's `authenticate`. Only a truthy result admits a client."""

    def __init__(self, authenticate: Authenticate) -> None:
        if not callable(authenticate):
            raise invalid("authenticate must be a function of (credentials, peer).")
        self._authenticate = authenticate
        self._falsy_result = RareWarning(
            "%s was refused because authenticate returned %s. Return a truthy value to admit a client."
        )

    async def check(self, credentials: Metadata, peer: Peer) -> object:
        try:
            if auth := await _settled(self._authenticate(credentials, peer)):
                return auth
            self._falsy_result.log(peer.address, auth if auth is None or auth is False else "a falsy value")
        except BaseException as error:
            if is_cancellation(error):
                raise
            # The error may quote the credentials, so only its type is logged.
            log.info("%s failed to authenticate: %s", peer.address, type(error).__name__)
            if isinstance(error, RpcError) and not isinstance(error, FailedCallError):
                raise
        raise RpcError("UNAUTHENTICATED", "The credentials were not accepted.")


async def _settled(result: object) -> object:
    """A coroutine is truthy, so one that a function returns without awaiting it must not count as its result."""
    return await _settled(await result) if isawaitable(result) else result


def _own_terms(limits: Limits) -> dict[str, object]:
    return {
        "maxMessageBytes": limits.max_message_bytes,
        "maxMetadataBytes": limits.max_metadata_bytes,
        "maxDepth": limits.max_depth,
        "streamWindowBytes": limits.stream_window_bytes,
    }


def _agree(limits: Limits, theirs: Fields) -> Terms:
    return Terms(
        max_message_bytes=min(limits.max_message_bytes, theirs.integer("maxMessageBytes", 1)),
        max_metadata_bytes=min(limits.max_metadata_bytes, theirs.integer("maxMetadataBytes", 1)),
        max_depth=min(limits.max_depth, theirs.integer("maxDepth", 1)),
        peer_window_bytes=theirs.integer("streamWindowBytes", 1, MAX_WINDOW_BYTES),
    )
