from __future__ import annotations

import asyncio
from dataclasses import replace

from .calls.caller import Options
from .calls.captured import Captured
from .calls.methods import REFLECTION, Contract, contract_of
from .calls.outgoing_call import OutgoingCall
from .encoding.faults import NOTHING
from .errors import Data, RpcError, protocol_error
from .session import Session

_UNDECLARED = Contract()


class Catalogue:
    """The contracts of one server, as its reflection gives them, so that a caller need not repeat them."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.contracts: dict[str, Contract] = {}
        self._listed: dict[str, Data] = {}
        self._has_reflection = True
        # First calls wait here in turn, so that they keep their order and share one question.
        self._turn = asyncio.Lock()

    async def look_up(self, name: str, options: Options) -> Contract:
        async with self._turn:
            if name not in self._listed and self._has_reflection:
                await self._ask(name, options)
            if name not in self._listed:
                # A server with reflection may add the method later.
                return _UNDECLARED if self._has_reflection else self.contracts.setdefault(name, _UNDECLARED)
            try:
                return self.contracts.setdefault(name, contract_of(self._listed[name], name))
            except (KeyError, TypeError, AttributeError):
                raise protocol_error(f"its description of {name} is malformed") from None

    async def _ask(self, name: str, options: Options) -> None:
        """With the call's metadata, which the server's middleware may demand."""
        caller = self.session.caller
        if self.session.stops_taking_calls.is_set():
            return
        binding = caller.bind(REFLECTION, "unary", _UNDECLARED)
        nothing = Captured(self.session, binding.input, NOTHING, "INVALID_ARGUMENT", "input", REFLECTION)
        try:
            services = await OutgoingCall(caller, binding, nothing, replace(options, on_metadata=None)).result()
        except RpcError as error:
            # These are this call's own, or pass. Any other means that reflection is off, or not for this client.
            if error.code in (
                "DEADLINE_EXCEEDED",
                "UNAVAILABLE",
                "CANCELLED",
                "RESOURCE_EXHAUSTED",
                "INVALID_ARGUMENT",
            ):
                raise RpcError(error.code, f"Cannot ask for the payloads of {name}. {error.message}") from None
            self._has_reflection = False
            return
        try:
            self._listed = {f"{it['name']}/{method['name']}": method for it in services for method in it["methods"]}
        except (KeyError, TypeError, IndexError):
            raise protocol_error("its list of services is malformed") from None
