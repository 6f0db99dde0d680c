"""Calls the shop at an address with grpcio, and prints what it gets. Its second argument is the descriptor, in hex."""

import json
import sys

import grpc
from google.protobuf import descriptor_pool, message_factory, timestamp_pb2

address, descriptor = sys.argv[1:]
assert timestamp_pb2.DESCRIPTOR, "The shop's file imports this one."
pool = descriptor_pool.Default()
pool.AddSerializedFile(bytes.fromhex(descriptor))
described = pool.FindMessageTypeByName("shop.Item")
# Protobuf 4.22 has replaced the factory by a function.
Item = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype
Item = Item(described)

channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])
token = [("token", "right")]


def stub(kind, name):
    return kind(f"/shop.Store/{name}", Item.SerializeToString, Item.FromString)


def failure(name, **options):
    try:
        get_item(Item(name=name), **options)
    except grpc.RpcError as error:
        return [error.code().name, error.details()]
    return None


get_item = stub(channel.unary_unary, "GetItem")
counts = [Item(count=count) for count in (1, 2, 3)]
seen = {
    "getItem": get_item(Item(name="tea" * 1000), metadata=token, compression=grpc.Compression.Gzip).name[:3],
    "watch": [item.count for item in stub(channel.unary_stream, "Watch")(Item(count=3), metadata=token)],
    "sum": stub(channel.stream_unary, "Sum")(iter(counts), metadata=token).count,
    "trade": [item.count for item in stub(channel.stream_stream, "Trade")(iter(counts), metadata=token)],
    "missing": failure("missing", metadata=token),
    "slow": failure("slow", metadata=token, timeout=0.2)[0],
    "stranger": failure("tea", metadata=[("token", "wrong")])[0],
}
print(json.dumps(seen))
