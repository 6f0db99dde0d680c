from __future__ import annotations

import re
from typing import NamedTuple

from ..errors import invalid

_NETWORK = re.compile(r"(rdma|tcp|auto)://(?:\[([\w:.%-]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)
_SHM = re.compile(r"shm://([\w.-]{1,80})", re.ASCII)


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
    if not isinstance(text, str):
        why = "it is not a str"
    elif match := _SHM.fullmatch(text):
        return Address("shm", match[1])
    elif match := _NETWORK.fullmatch(text):
        if int(match[4]) < 2**16:
            return Address(match[1], match[2] or match[3], int(match[4]))
        why = "the port is above 65535"
    elif text.startswith("shm://"):
        why = "the name must be 1 to 80 letters, digits, dots, dashes or underscores"
    elif not text.startswith(("rdma://", "tcp://", "auto://")):
        why = "its scheme is missing or unknown"
    elif not re.search(r":\d+\Z", text):
        why = "it does not end in a port"
    else:
        why = "the host or port is not valid (an IPv6 address needs brackets)"
    forms = "rdma://host:port, tcp://host:port, auto://host:port or shm://name"
    raise invalid(f"Cannot use the address {text!r}: {why}. Write {forms}.")
