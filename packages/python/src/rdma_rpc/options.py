from __future__ import annotations

from dataclasses import dataclass
from ipaddress import ip_address
from math import ceil, inf, log2
from typing import TypedDict

from .errors import invalid
from .load.host_memory import available_bytes

KIB = 1024
MIB = 1024 * KIB
MAX_WINDOW_BYTES = 1024 * MIB

_RANGES = {
    "max_message_bytes": (1, 2046 * MIB),
    "max_metadata_bytes": (64, 512 * KIB),
    # Each level takes two of the interpreter's 1,000 frames.
    "max_depth": (1, 256),
    "max_queued_bytes": (1, 2**53 - 1),
    "max_buffered_bytes": (1, 2**53 - 1),
    "stream_window_bytes": (1, MAX_WINDOW_BYTES),
    "max_block_bytes": (1, 2**47),
    "max_calls_per_connection": (1, 2**24),
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds of each connection. They mean what the Node.js options of the same names do."""

    max_message_bytes: int = 64 * MIB
    max_metadata_bytes: int = 32 * KIB
    max_depth: int = 128
    max_queued_bytes: int = 256 * MIB
    max_buffered_bytes: int = 1024 * MIB
    stream_window_bytes: int = 256 * KIB
    max_calls_per_connection: int = 65_536
    max_block_bytes: int = min(1024 * MIB, available_bytes() // 4)
    """Of the spans that have been copied in and are still in use, on all connections together."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            check_integer(name, getattr(self, name), least, most)
        if self.stream_window_bytes > self.max_buffered_bytes:
            raise invalid("stream_window_bytes must not be above max_buffered_bytes, or no stream could open.")


@dataclass(frozen=True, kw_only=True)
class Keepalive:
    """A peer that is quiet for `interval` seconds is pinged, and dropped if it stays so for `timeout` more."""

    interval: float = 10
    timeout: float = 20

    def __post_init__(self) -> None:
        for name in ("interval", "timeout"):
            if not 0 < check_seconds(f"The keepalive's {name}", getattr(self, name)) < inf:
                raise invalid(f"The keepalive's {name} must be finite and above 0. Pass keepalive=None to have none.")


class RdmaOptions(TypedDict, total=False):
    """They mean what the Node.js options of the same names do."""

    source_address: str
    traffic_class: int
    ack_timeout: float
    queue_depth: int
    buffer_bytes: int
    windows: bool
    relaxed_ordering: bool


class RdmaSettings:
    """RdmaOptions, checked and with their defaults."""

    def __init__(self, options: RdmaOptions | None) -> None:
        options = {} if options is None else options
        names = RdmaOptions.__annotations__
        if not isinstance(options, dict):
            raise invalid(f'rdma must be a dict such as {{"traffic_class": 106}}, but is {options!r}.')
        if unknown := [name for name in options if name not in names]:
            raise invalid(f"{unknown[0]!r} is no option of rdma. Choose from {', '.join(names)}.")
        source, traffic_class = options.get("source_address"), options.get("traffic_class")
        self.source_address = None if source is None else _check_ip("source_address", source)
        self.traffic_class = None if traffic_class is None else check_integer("traffic_class", traffic_class, 0, 255)
        self.ack_timeout_exponent = _ack_timeout_exponent(options.get("ack_timeout"))
        self.queue_depth = check_integer("queue_depth", options.get("queue_depth", 24), 1, 4096)
        self.buffer_bytes = check_integer("buffer_bytes", options.get("buffer_bytes", 8 * KIB), KIB, 16 * MIB)
        self.windows = _check_flag("windows", options.get("windows", True))
        self.relaxed_ordering = _check_flag("relaxed_ordering", options.get("relaxed_ordering", False))


def _ack_timeout_exponent(seconds: float | None) -> int | None:
    """The card waits for 4.096 µs times two to this power. With 0 it would wait for ever."""
    if seconds is None:
        return None
    if not 0 < check_seconds("ack_timeout", seconds) <= 3600:
        raise invalid(f"ack_timeout must be above 0 and at most 3,600 seconds, but is {seconds!r}.")
    return max(1, ceil(log2(seconds / 4.096e-6)))


def _check_ip(name: str, given: object) -> str:
    try:
        return str(ip_address(str(given)))
    except ValueError:
        raise invalid(f"{name} must be an IP address of this host, without a port, but is {given!r}.") from None


def _check_flag(name: str, given: object) -> bool:
    if not isinstance(given, bool):
        raise invalid(f"{name} must be True or False, but is {given!r}.")
    return given


def check_integer(name: str, given: object, least: int, most: int) -> int:
    if type(given) is not int or not least <= given <= most:
        raise invalid(f"{name} must be an int from {least:,} to {most:,}, but is {given!r}.")
    return given


def check_seconds(name: str, given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, (int, float)) or not given >= 0:
        raise invalid(f"{name} must be a number of seconds that is not negative, but is {given!r}.")
    return given


DEFAULT_LIMITS = Limits()
DEFAULT_KEEPALIVE = Keepalive()
