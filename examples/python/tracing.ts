import { NodeTracerProvider, type ReadableSpan } from '@opentelemetry/sdk-trace-node'

/** Prints each span as tracing.py does. A deployment would export its spans to a collector. */
function print(span: ReadableSpan): void {
  const [seconds, nanoseconds] = span.duration
  const ms = (seconds * 1e3 + nanoseconds / 1e6).toFixed(2)
  console.log(`trace ${span.spanContext().traceId} gateway ${span.name} ${span.attributes['rpc.status_code']} ${ms} ms`)
}

export function startTracing(): void {
  const printer = { onStart() {}, onEnd: print, async forceFlush() {}, async shutdown() {} }
  new NodeTracerProvider({ spanProcessors: [printer] }).register()
}
