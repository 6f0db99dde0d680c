"""Services and payloads from the `_pb2` modules that protoc generates. They match `rdma-rpc/protobuf` in Node.js."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any, cast

from google.protobuf import descriptor_pb2, symbol_database
from google.protobuf.message import Message

from .contracts import Method, Service, method, service
from .encoding.codecs import codec
from .encoding.faults import NOTHING
from .encoding.payloads import Payload, Streamed, stream
from .errors import Data, invalid

__all__ = ["protobuf_message", "protobuf_service"]

# protoc-gen-es puts a dollar sign after these names.
_RESERVED_IN_JAVASCRIPT = ("constructor", "toString", "toJSON", "valueOf")


def protobuf_service(module: ModuleType, name: str | None = None) -> Service[Any, Any]:
    """The contract of a service in a `_pb2` module. Its methods have the names that the .proto file gives them.

    `name` may be left out if the module has only one service.
    """
    services = getattr(getattr(module, "DESCRIPTOR", None), "services_by_name", None)
    if services is None:
        raise invalid("protobuf_service() takes a module that protoc has generated, such as store_pb2.")
    matches = [each for each in services.values() if name in (None, each.name, each.full_name)]
    if len(matches) != 1:
        raise invalid(f"Name one of the services of {module.__name__}. It has {', '.join(services) or 'none'}.")
    # Older releases of protobuf show which sides are streamed only in this form.
    described = descriptor_pb2.ServiceDescriptorProto()
    matches[0].CopyToProto(described)
    return service(matches[0].full_name, {each.name: _method_of(each) for each in described.method})


def protobuf_message(message_class: type[Any]) -> Payload:
    """One message as a payload. A sender passes a message or a dict of its fields, and its receiver gets a message."""
    if not (isinstance(message_class, type) and issubclass(message_class, Message)):
        raise invalid("protobuf_message() takes the class of a message, such as store_pb2.Item.")
    return _codec_of(cast(Any, message_class))


@cache
def _codec_of(message_class: Any) -> Payload:
    """A connection binds a method once for each codec, so each class has only one."""
    full_name = message_class.DESCRIPTOR.full_name

    def encode(value: Data) -> bytes:
        if value is NOTHING:
            value = {}
        if isinstance(value, Mapping):
            value = message_class(**value)
        if not isinstance(value, message_class):
            raise TypeError(f"Expected a {full_name} or a dict of its fields, but got {type(value).__name__}")
        return bytes(value.SerializeToString())

    payload = codec(f"protobuf:{full_name}", encode, message_class.FromString)
    payload.protobuf_files = list(_with_imports(message_class.DESCRIPTOR.file, {}).values())
    return payload


def _with_imports(file: Any, found: dict[str, bytes]) -> dict[str, bytes]:
    if file.name not in found:
        for imported in file.dependencies:
            _with_imports(imported, found)
        found[file.name] = file.serialized_pb
    return found


def _method_of(described: Any) -> Method:
    name = described.name[0].lower() + described.name[1:]
    return method(
        _side_of(described.input_type, described.client_streaming),
        _side_of(described.output_type, described.server_streaming),
        idempotent=described.options.idempotency_level != descriptor_pb2.MethodOptions.IDEMPOTENCY_UNKNOWN,
        name=f"{name}$" if name in _RESERVED_IN_JAVASCRIPT else name,
    )


def _side_of(type_name: str, is_streamed: bool) -> Payload | Streamed:
    payload = protobuf_message(symbol_database.Default().GetSymbol(type_name.removeprefix(".")))
    return stream(payload) if is_streamed else payload
