from __future__ import annotations

import re
from ipaddress import IPv6Address
from typing import NamedTuple

from ..errors import invalid

_NETWORK = re.compile(r"(rdma|tcp|auto)://(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII | re.IGNORECASE)
_SHM = re.compile(r"shm://([\w.-]{1,80})", re.ASCII | re.IGNORECASE)


class Address(NamedTuple):
    scheme: str
    host: str
    """For shm, the name."""
    port: int = 0

    def __str__(self) -> str:
        if self.scheme == "shm":
            return f"shm://{self.host}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_address(text: object) -> Address:
    """As in any URL, the scheme's letter case does not matter. That of a shared-memory name does."""
    if not isinstance(text, str):
        why = "it is not a str"
    elif match := _SHM.fullmatch(text):
        return Address("shm", match[1])
    elif match := _NETWORK.fullmatch(text):
        if match[2] and not _is_ipv6(match[2]):
            why = "brackets hold an IPv6 address only"
        elif int(match[4]) >= 2**16:
            why = "the port is above 65535"
        else:
            return Address(match[1].lower(), match[2] or match[3], int(match[4]))
    elif text.lower().startswith("shm://"):
        why = "the name must be 1 to 80 letters, digits, dots, dashes or underscores"
    elif not text.lower().startswith(("rdma://", "tcp://", "auto://")):
        why = "its scheme is missing or unknown"
    elif not re.search(r":\d+\Z", text):
        why = "it does not end in a port"
    else:
        why = "the host or port is not valid (an IPv6 address needs brackets)"
    forms = "rdma://host:port, tcp://host:port, auto://host:port or shm://name"
    raise invalid(f"Cannot use the address {text!r}: {why}. Write {forms}.")


def _is_ipv6(host: str) -> bool:
    try:
        IPv6Address(host)
    except ValueError:
        return False
    return True
