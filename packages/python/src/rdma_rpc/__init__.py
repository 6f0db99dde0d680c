"""The Python peer of rdma-rpc: a client and a server, over RDMA, shared memory and TCP."""

from .batching.batched import batched
from .calls.call import Call
from .calls.host import Peer
from .calls.middleware import Middleware, MiddlewareCall
from .connection import Connection, connect
from .contracts import DeclaredError, Service, method, oneway, service
from .encoding.codecs import codec
from .encoding.payloads import Payload, bytes_, stream, value
from .encoding.schemas import dict_of, list_of, one_of, optional, struct, tensor
from .encoding.tensors import Tensor
from .encoding.value_writer import BigInt
from .errors import Code, RpcError
from .memory.move import move
from .memory.pool import Pool
from .memory.region import Grant, Region
from .options import Keepalive, Limits, RdmaOptions
from .server import Server
from .stats import ServerStats, Stats
from .wire.fields import Metadata

__all__ = [
    "BigInt",
    "Call",
    "Code",
    "Connection",
    "DeclaredError",
    "Grant",
    "Keepalive",
    "Limits",
    "Metadata",
    "Middleware",
    "MiddlewareCall",
    "Payload",
    "Peer",
    "Pool",
    "RdmaOptions",
    "Region",
    "RpcError",
    "Server",
    "ServerStats",
    "Service",
    "Stats",
    "Tensor",
    "batched",
    "bytes_",
    "codec",
    "connect",
    "dict_of",
    "list_of",
    "method",
    "move",
    "one_of",
    "oneway",
    "optional",
    "service",
    "stream",
    "struct",
    "tensor",
    "value",
]
