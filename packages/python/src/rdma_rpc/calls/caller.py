from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import TYPE_CHECKING

from ..encoding.binary import Body, WithSpans
from ..encoding.codecs import Codec
from ..encoding.payloads import VALUE, Payload
from ..encoding.schemas import Adapted, Schema
from ..errors import RpcError, exhausted, log, protocol_error
from ..wire import frames
from ..wire.fields import Fields, Metadata, copy_metadata, encode_fields, prefixed, within_metadata_limit
from .captured import Captured
from .failures import connection_lost, timed_out
from .host import Host
from .methods import Contract, agree
from .windows import SendWindow

if TYPE_CHECKING:
    from .outgoing_call import OutgoingCall

_MAX_METHODS = 2**16
_MAX_CALL_ID = 2**30
_MAX_TIMEOUT_MS = 2**53 - 1


@dataclass(slots=True)
class Options:
    deadline: float = inf
    """By the loop's clock."""
    metadata: Metadata | None = None
    on_metadata: Callable[[Metadata], None] | None = None
    waits_for_ready: bool = False
    contract: Contract | None = None


@dataclass(slots=True)
class Binding:
    name: str
    shape: str
    id: int
    input: Payload
    output: Payload | RpcError
    """It changes if the handler describes another schema: to its reader, or to why there can be none."""
    errors: Mapping[str, Payload]


def _identity(payload: Payload) -> object:
    """Two codecs with one id may still take and give different values."""
    return payload if type(payload) is Codec else payload.id


class Caller:
    """The calling half of a connection. Only the end that dialled calls, so its ids are even."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.calls: dict[int, OutgoingCall] = {}
        self.waiting_oneways = 0
        self._bindings: dict[tuple[object, ...], Binding] = {}
        self._by_id: list[Binding] = []
        self._last_id = 0
        self._oneways = SendWindow(host, 0, host.terms.peer_window_bytes)
        self._oneway_turn = asyncio.Lock()
        self.has_sent_oneways = False

    def bind(self, name: str, shape: str, contract: Contract) -> Binding:
        input = contract.input or VALUE
        output = VALUE if shape == "oneway" else contract.output or VALUE
        signature = (name, shape, _identity(input), _identity(output))
        binding = self._bindings.get(signature)
        if binding is None:
            if len(self._by_id) == _MAX_METHODS:
                raise exhausted(f"One connection can call at most {_MAX_METHODS:,} different methods.")
            binding = self._bindings[signature] = Binding(name, shape, len(self._by_id), input, output, {})
            self._by_id.append(binding)
            fields: dict[str, object] = {"name": name, "shape": shape, "input": input.id, "output": output.id}
            schemas = {"inputSchema": input.description, "outputSchema": output.description}
            fields |= {key: description for key, description in schemas.items() if description is not None}
            self.host.outbox.post(frames.BIND, 0, encode_fields(fields), 0, binding.id)
        binding.errors = contract.errors
        return binding

    def on_described(self, method_id: int, body: Body) -> None:
        ours = self._by_id[method_id].output if method_id < len(self._by_id) else None
        if not isinstance(ours, Schema) or isinstance(ours, Adapted):
            raise protocol_error("it described a method twice, or one that has no schema")
        binding = self._by_id[method_id]
        try:
            binding.output = agree("a schema", Fields(body).get("outputSchema"), ours, f"The output of {binding.name}")
        except RpcError as error:
            binding.output = error

    def next_id(self) -> int:
        while True:
            self._last_id = (self._last_id + 2) % _MAX_CALL_ID
            if self._last_id != 0 and self._last_id not in self.calls:
                return self._last_id

    def with_options(self, name: str, options: Options, body: bytes) -> tuple[bytes, int]:
        """The body of a call, and its flags."""
        host = self.host
        if host.outbox.queued_bytes > host.outbox.max_queued_bytes:
            raise host.outbox.over_limit()
        if options.metadata is None and options.deadline == inf:
            return body, 0
        fields: dict[str, object] = {}
        if options.metadata is not None:
            fields["metadata"] = copy_metadata(options.metadata, f"The metadata of {name}")
        if options.deadline != inf:
            remaining = options.deadline - host.loop.time()
            if remaining <= 0:
                raise timed_out(name)
            fields["timeoutMs"] = ceil(min(remaining * 1000, _MAX_TIMEOUT_MS))
        encoded = within_metadata_limit(encode_fields(fields), host.terms.max_metadata_bytes, f"The metadata of {name}")
        return prefixed(encoded, body), frames.HAS_OPTIONS

    async def send_oneway(self, binding: Binding, input: Captured, options: Options) -> None:
        host = self.host
        body = input.body_for(host, binding.input)
        self.waiting_oneways += 1
        try:
            async with self._oneway_turn:
                await self._oneways.room()
                # The timeout limits only the wait to send, so the handler gets no deadline.
                body, flags = self.with_options(binding.name, replace(options, deadline=inf), body)
                if type(body) is WithSpans:
                    await host.offer(0, body, "input", binding.name)
                if self._oneways.is_closed:
                    raise connection_lost(binding.name, host.closed_by or RpcError("CANCELLED", "It is closing."))
                self.has_sent_oneways = True
                self._oneways.send(frames.ONEWAY, body, flags, binding.id)
        finally:
            self.waiting_oneways -= 1
            host.note_progress()

    def on_frame(self, kind: int, call_id: int, body: Body) -> None:
        """Frames of a call that has ended here may still be on their way, so an unknown id is no fault."""
        if call := self.calls.get(call_id):
            call.on_frame(kind, body)
        elif call_id == 0 and kind == frames.CREDIT:
            self._oneways.on_credit(body)
        elif call_id == 0 and kind == frames.ERROR:
            error = Fields.before(body)[0].error()
            log.warning("%s drops the one-way messages of a method: %s", self.host.peer.address, error)
        elif call_id == 0:
            raise protocol_error(f"a frame of type {kind} has no call id")

    def stop_oneways(self) -> None:
        self._oneways.close()

    def close(self, error: RpcError) -> None:
        self._oneways.close()
        for call in list(self.calls.values()):
            call.end(connection_lost(call.binding.name, error))
