from __future__ import annotations

from typing import TYPE_CHECKING

from .host import Host
from .windows import OnewayWindow

if TYPE_CHECKING:
    from .incoming_call import IncomingCall


class RunningCalls:
    """The calls that one connection serves. The event loop holds their tasks only weakly."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.calls: dict[int, IncomingCall] = {}
        self.oneways: set[IncomingCall] = set()
        self.abandoned: set[IncomingCall] = set()
        """These calls are over, but their handlers run on."""
        self.oneway_window = OnewayWindow(host)
