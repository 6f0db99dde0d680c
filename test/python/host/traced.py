"""A traced server that calls the Node.js server at the given address. Its `spans` are those that have ended."""

import asyncio
import os
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rdma_rpc import Server, connect
from rdma_rpc.otel import telemetry

# Before the provider is set, as when a module builds its server on import.
server = Server(use=[telemetry()])
exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)


@server.method("model/spans")
async def spans(_, call):
    return [
        {
            "name": f"python {span.kind.name} {span.name}",
            "traceId": f"{span.context.trace_id:032x}",
            "spanId": f"{span.context.span_id:016x}",
            "parentId": f"{span.parent.span_id:016x}",
        }
        for span in exporter.get_finished_spans()
    ]


async def main():
    loop = asyncio.get_running_loop()
    store = await connect(sys.argv[1], use=[telemetry()])
    store.declare("store/get")

    @server.method("model/run")
    def run(key, call):
        with trace.get_tracer("model").start_as_current_span("infer"):
            return asyncio.run_coroutine_threadsafe(store.call("store/get", key), loop).result()

    print(await server.listen("tcp://127.0.0.1:0"), flush=True)
    loop.add_reader(sys.stdin, os._exit, 0)
    await asyncio.Future()


asyncio.run(main())
