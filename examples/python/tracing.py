"""Prints each span as tracing.ts does. A deployment would export its spans to a collector."""

from importlib.util import find_spec

from rdma_rpc import Middleware


def tracing_middleware() -> list[Middleware]:
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
        print("Install opentelemetry-sdk to see this worker's spans.", flush=True)
        return []

    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

    from rdma_rpc.otel import telemetry

    class Printer(SpanProcessor):
        def on_end(self, span: ReadableSpan) -> None:
            assert span.attributes and span.start_time and span.end_time
            status, ms = span.attributes["rpc.status_code"], (span.end_time - span.start_time) / 1e6
            print(f"trace {span.context.trace_id:032x} worker {span.name} {status} {ms:.2f} ms", flush=True)

    provider = TracerProvider()
    provider.add_span_processor(Printer())
    return [telemetry(tracer_provider=provider)]
