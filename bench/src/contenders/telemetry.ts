// Every call has a sampled span and a duration at each end, and carries its trace context. Nothing is exported.
import { performance } from 'node:perf_hooks'
import { context, metrics, propagation, ROOT_CONTEXT, SpanKind, trace } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node'
import { telemetry } from 'rdma-rpc/otel'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { plainSocket } from './plain-socket.js'
import { withFeatures } from './production.js'

class IdleReader extends MetricReader {
  protected async onForceFlush(): Promise<void> {}
  protected async onShutdown(): Promise<void> {}
}

new NodeTracerProvider().register()
metrics.setGlobalMeterProvider(new MeterProvider({ readers: [new IdleReader()] }))

export const ours = () => withFeatures('shm', { client: [telemetry()], server: [telemetry()] })

export function byHand(): Contender {
  const tracer = trace.getTracer('bench')
  const duration = metrics.getMeter('bench').createHistogram('rpc.call.duration')
  const attributes = { 'rpc.system.name': 'socket', 'rpc.method': 'bench/echo' }

  function begin(kind: SpanKind, parent = context.active()) {
    const start = performance.now()
    const span = tracer.startSpan('bench/echo', { kind, attributes }, parent)
    const end = () => {
      span.setAttribute('rpc.status_code', 'OK').end()
      duration.record((performance.now() - start) / 1000, { ...attributes, 'rpc.status_code': 'OK' })
    }
    return { active: trace.setSpan(parent, span), end }
  }

  const socket = plainSocket('unix', {
    respond: (send) => (id, method, body) => {
      const [carrier, received] = body as [object, Entry]
      const { active, end } = begin(SpanKind.SERVER, propagation.extract(ROOT_CONTEXT, carrier))
      context.with(active, send, undefined, id, method, received)
      end()
    },
  })
  return {
    serve: socket.serve,
    async connect(address) {
      const session = await socket.connect(address)
      async function echo(sent: Entry): Promise<Entry> {
        const { active, end } = begin(SpanKind.CLIENT)
        const carrier = {}
        propagation.inject(active, carrier)
        const reply = await session.echo([carrier, sent] as never)
        end()
        return reply
      }
      return { echo, close: session.close }
    },
  }
}
