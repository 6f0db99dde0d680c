from __future__ import annotations

from dataclasses import dataclass

from ..encoding.binary import Body, size_of
from ..errors import RpcError, exhausted, log, protocol_error, unavailable
from ..wire import frames
from ..wire.fields import Fields, encode_fields, error_fields, prefixed
from .host import Host
from .incoming_call import IncomingCall
from .registry import Registry, Served
from .windows import OnewayWindow, cost_of

_MAX_NAME_LENGTH = 513
_MAX_BINDING_BYTES = 16 * 2**20
_MAX_SCHEMA_BYTES = 256 * 1024
# Without a bound on handlers that outlive their calls, cancelling would get around the limit on calls.
_MAX_ABANDONED_HANDLERS = 65_536


@dataclass(slots=True)
class _Binding:
    bind: bytes
    """Empty if it is refused for good."""
    resolved: Served | RpcError
    methods: int
    """How many the registry had then. A refusal is looked at again once there are more."""
    was_reported: bool = False


class Callee:
    """The serving half of a connection: it admits or refuses each call."""

    def __init__(self, host: Host, registry: Registry) -> None:
        self.host = host
        self._registry = registry
        self._bindings: list[_Binding] = []
        self._binding_bytes = 0
        self._schema_bytes = 0
        # The event loop holds the tasks of these calls only weakly.
        self.calls: dict[int, IncomingCall] = {}
        self.oneways: set[IncomingCall] = set()
        self.abandoned: set[IncomingCall] = set()
        """These calls are over, but their handlers run on."""
        self.oneway_window = OnewayWindow(host)

    def on_bind(self, method_id: int, body: Body) -> None:
        if method_id != len(self._bindings):
            raise protocol_error("it bound a method id out of order")
        fields = Fields(body)
        self._binding_bytes += len(body)
        if len(fields.text("name")) > _MAX_NAME_LENGTH or self._binding_bytes > _MAX_BINDING_BYTES:
            raise protocol_error("the names of its methods are too long")
        for key in "shape", "input", "output":
            fields.text(key)
        if "inputSchema" in fields or "outputSchema" in fields:
            self._schema_bytes += len(body)
            if self._schema_bytes > _MAX_SCHEMA_BYTES:
                refusal = exhausted(f"The schemas of one connection may take {_MAX_SCHEMA_BYTES:,} bytes.")
                self._bindings.append(_Binding(b"", refusal, -1))
                return
        self._bindings.append(_Binding(bytes(body), self._resolve(method_id, fields), len(self._registry.methods)))

    def on_call(self, flags: int, method_id: int, call_id: int, body: Body) -> None:
        """A call, or with id 0 a one-way message."""
        host = self.host
        if method_id >= len(self._bindings):
            raise protocol_error(f"it called the method id {method_id} without binding it")
        if call_id in self.calls:
            raise protocol_error(f"it used the call id {call_id} twice")
        host.endpoint.counts.calls += 1
        served = self._bindings[method_id].resolved
        if type(served) is not Served:
            served = self._resolve_again(method_id)
        size = len(body) if type(body) is bytes else size_of(body)
        if call_id == 0:
            self.oneway_window.arrive(body)
        if not isinstance(served, Served):
            self._refuse(method_id, served, call_id, body)
        elif served.is_oneway is not (call_id == 0):
            raise protocol_error(f"it mistook the kind of {served.name}")
        elif call_id == 0:
            host.endpoint.dispatcher.add(IncomingCall(self, served, flags, 0, body, size))
            host.account.budget.make_room(host.account)
        elif objection := self._objection(size):
            self._refuse(method_id, objection, call_id, body)
        else:
            host.endpoint.dispatcher.add(IncomingCall(self, served, flags, call_id, body, size))

    def on_frame(self, kind: int, flags: int, call_id: int, body: Body) -> None:
        """Frames of a call that has ended here may still be on their way, so an unknown id is no fault."""
        if call := self.calls.get(call_id):
            call.on_frame(kind, flags, body)
        elif kind == frames.CANCEL:
            self.host.outbox.withdraw(call_id)

    def close(self, error: RpcError) -> None:
        """A sender cannot take a one-way message back, so its handler outlives the connection."""
        self.oneway_window.is_open = False
        for call in list(self.calls.values()):
            call.cancel(RpcError("CANCELLED", f"The call {call.method} lost its connection. {error.message}"))

    def _resolve(self, method_id: int, bind: Fields) -> Served | RpcError:
        try:
            served = self._registry.resolve(bind)
        except RpcError as error:
            return RpcError(error.code, error.message)
        if served.output.id != bind.text("output"):
            fields = encode_fields({"outputSchema": served.output.description})
            self.host.outbox.post(frames.DESCRIBED, 0, fields, 0, method_id)
        return served

    def _resolve_again(self, method_id: int) -> Served | RpcError:
        binding = self._bindings[method_id]
        if binding.bind and binding.methods != len(self._registry.methods):
            binding.resolved = self._resolve(method_id, Fields(binding.bind))
            binding.methods = len(self._registry.methods)
        return binding.resolved

    def _objection(self, input_bytes: int) -> RpcError | None:
        host = self.host
        limit = host.limits.max_calls_per_connection
        if host.peer_has_drained:
            return unavailable("The peer is closing, and takes no new calls.")
        if host.outbox.queued_bytes > host.outbox.max_queued_bytes:
            return host.outbox.over_limit()
        if len(self.calls) >= limit:
            remedy = "Make fewer at once, or raise its max_calls_per_connection."
            return exhausted(f"The peer runs its limit of {limit} calls on this connection. {remedy}")
        if not host.account.admits(input_bytes):
            return host.account.budget.exhausted()
        if len(self.abandoned) >= _MAX_ABANDONED_HANDLERS:
            return exhausted("The peer still runs too many handlers of calls that were cancelled.")
        return None

    def _refuse(self, method_id: int, error: RpcError, call_id: int, body: Body) -> None:
        """Nobody waits for a one-way message, so its refusal is logged on both ends, once for each method."""
        self.host.endpoint.counts.failed_calls += 1
        if call_id == 0:
            self.oneway_window.consume(cost_of(body))
            binding = self._bindings[method_id]
            if binding.was_reported:
                return
            binding.was_reported = True
            log.warning("Dropping the one-way messages of a method from %s: %s", self.host.peer.address, error)
        self.host.outbox.post(frames.ERROR, call_id, prefixed(encode_fields(error_fields(error))), frames.NEVER_RAN)
