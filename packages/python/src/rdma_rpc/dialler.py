from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar, cast

from .errors import RpcError, log
from .handshake import Credentials, Handshake, greet, obtain, probe
from .links import schemes
from .links.address import Address
from .links.link import Link
from .links.tcp import TcpLink
from .session import Session, Settings
from .wire.fields import Fields

T = TypeVar("T")

_OFFERED_NAME = re.compile("auto-[0-9a-f]{32}")
_MAX_FAST_LINK_SECONDS = 10


@dataclass(frozen=True)
class Dialler:
    """Opens sessions to one address."""

    address: Address
    settings: Settings
    credentials: Credentials | None
    tls: ssl.SSLContext | None
    timeout: float

    async def dial(self) -> Session:
        try:
            async with asyncio.timeout(self.timeout):
                credentials = await obtain(self.credentials, self.settings.limits)
                handshake = Handshake(await self._choose_link(), self.settings, has_dialled=True)
                await _or_close(handshake, lambda it: greet(it, credentials))
                return handshake.session
        except TimeoutError:
            raise RpcError("DEADLINE_EXCEEDED", f"Cannot connect to {self.address} within {self.timeout} s.") from None

    async def _dial(self, address: Address) -> Link:
        return await schemes.dial(address, self.tls, self.settings.rdma)

    async def _choose_link(self) -> Link:
        if self.address.scheme != "auto":
            return await self._dial(self.address)
        tcp = self.address._replace(scheme="tcp")
        if self.tls is None:
            link = cast(TcpLink, await self._dial(tcp))
            offer = await _or_close(Handshake(link, self.settings, has_dialled=True), probe)
            reasons = []
            for address in _offered(offer, link.peer_ip):
                try:
                    return await asyncio.wait_for(self._dial(address), min(self.timeout / 2, _MAX_FAST_LINK_SECONDS))
                except (RpcError, TimeoutError) as error:
                    reasons.append(str(error) or f"{address} did not answer in time.")
            log.warning("%s falls back to TCP. %s", self.address, " ".join(reasons) or "It offers no other link.")
        return await self._dial(tcp)


def _offered(offer: Fields, ip: str) -> list[Address]:
    """`ip` is where the offer came from. Resolving the name again could lead to another server."""
    offered = []
    if "shm" in offer and _OFFERED_NAME.fullmatch(offer.text("shm")):
        offered.append(Address("shm", offer.text("shm")))
    if "rdmaPort" in offer:
        # The server's cards can be on another network than TCP.
        hosts = offer.names("rdmaHosts") if "rdmaHosts" in offer else []
        host = ip if ip in hosts or not hosts else hosts[0]
        offered.append(Address("rdma", host, offer.integer("rdmaPort", 1, 65_535)))
    return offered


async def _or_close(handshake: Handshake, run: Callable[[Handshake], Awaitable[T]]) -> T:
    try:
        return await run(handshake)
    except BaseException:
        handshake.session.close(0)
        raise
