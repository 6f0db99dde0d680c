import {
  type Attributes,
  context,
  type Histogram,
  type MeterProvider,
  metrics,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type TextMapGetter,
  type TextMapPropagator,
  type TextMapSetter,
  type TracerProvider,
  trace,
} from '@opentelemetry/api'
import { type Code, checkOptionNames, performance, RpcError } from '@rdma-rpc/core'
import type { CallInfo, Metadata, Middleware } from './api/calls.js'
import type { Peer } from './api/peer.js'
import { clientMetrics, StatsMetrics, serverMetrics } from './otel-stats.js'
import { type BatchObserver, forTarget, type MiddlewareHooks, watchEndpoint } from './support/middleware-hooks.js'
import { publicCode } from './support/nested-errors.js'

/** Each defaults to the one that is registered globally. */
export interface TelemetryOptions {
  tracerProvider?: TracerProvider
  meterProvider?: MeterProvider
  propagator?: TextMapPropagator
}

const scope = 'rdma-rpc'

/** A handler that refuses a bad request has not failed, so only these mark its span as an error. */
const handlerFaults: readonly Code[] = [
  'UNKNOWN',
  'DEADLINE_EXCEEDED',
  'UNIMPLEMENTED',
  'INTERNAL',
  'UNAVAILABLE',
  'DATA_LOSS',
]

/** The usual boundaries begin at 5 ms, where nearly every call here would share one bucket. */
const bucketSeconds = [
  ...[0.000005, 0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025],
  ...[0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10],
]
const bucketSizes = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]

const succeeded: Attributes = { 'rpc.status_code': 'OK' }

const carrier: TextMapGetter<Metadata> & TextMapSetter<Metadata> = {
  keys: (metadata) => Object.keys(metadata),
  get: (metadata, key) => (typeof metadata[key] === 'string' ? metadata[key] : undefined),
  set(metadata, key, text) {
    metadata[key] = text
  },
}

/**
 * Middleware for both ends that records a span and a duration for each call, by OpenTelemetry's RPC conventions.
 * It records no payload, metadata or error message, as those can hold secrets.
 */
export function telemetry(options: TelemetryOptions = {}): Middleware {
  checkOptionNames('telemetry()', options, { tracerProvider: true, meterProvider: true, propagator: true })
  const tracer = (options.tracerProvider ?? trace).getTracer(scope)
  const propagator = options.propagator ?? propagation
  const servers = new StatsMetrics(serverMetrics)
  const connections = new StatsMetrics(clientMetrics)
  const histograms = histogramsOf(options.meterProvider, [servers, connections])
  const onBatch: BatchObserver = (method, waitsMs) => {
    const { batchSize, batchWait } = histograms()
    const attributes = { 'rpc.method': method }
    batchSize.record(waitsMs.length, attributes)
    for (const waitMs of waitsMs) batchWait.record(waitMs / 1000, attributes)
  }
  const hooksFor = (target?: Attributes): MiddlewareHooks => ({
    [forTarget](addresses) {
      const described = describeTarget(addresses)
      return Object.assign(recording(described), hooksFor(described))
    },
    [watchEndpoint](stats, batchObservers) {
      histograms()
      if (target !== undefined) return connections.watch(target, stats)
      batchObservers.add(onBatch)
      return servers.watch({}, stats)
    },
  })

  /** Without a `target`, as when other middleware wraps this one, a caller's span names the peer that it reached. */
  const recording =
    (target?: Attributes): Middleware =>
    async (call, next) => {
      const isCaller = call.side === 'caller'
      // What is active when a call arrives belongs to whatever opened the connection, so it is not the parent.
      const parent = isCaller ? context.active() : propagator.extract(ROOT_CONTEXT, call.metadata, carrier)
      // Merging these objects by spreading them would take V8 longer than the call itself.
      const attributes: Attributes = { 'rpc.system.name': scope, 'rpc.method': call.method }
      if (isCaller && target) Object.assign(attributes, target)
      const kind = isCaller ? SpanKind.CLIENT : SpanKind.SERVER
      const span = tracer.startSpan(call.method, { kind, attributes }, parent)
      const inside = trace.setSpan(parent, span)
      if (isCaller) propagator.inject(inside, call.metadata, carrier)

      const startedAt = performance.now()
      let outcome = succeeded
      try {
        await context.with(inside, next)
      } catch (thrown) {
        outcome = describeFailure(call, thrown)
        if ('error.type' in outcome) span.setStatus({ code: SpanStatusCode.ERROR })
        throw thrown
      } finally {
        const seconds = (performance.now() - startedAt) / 1000
        histograms()[call.side].record(seconds, Object.assign({}, attributes, outcome), inside)
        if (span.isRecording()) {
          span.setAttributes(outcome)
          if (call.peer) describePeer(span, call.peer, isCaller && target === undefined)
        }
        span.end()
      }
    }
  return Object.assign(recording(), hooksFor())
}

type Histograms = Record<CallInfo['side'] | 'batchSize' | 'batchWait', Histogram>

/** Unlike a tracer, a meter does not follow a global provider that is registered later, so ask at each call. */
function histogramsOf(given: MeterProvider | undefined, observed: readonly StatsMetrics[]): () => Histograms {
  let current: (Histograms & { provider: MeterProvider }) | undefined
  return () => {
    const provider = given ?? metrics.getMeterProvider()
    if (current?.provider !== provider) {
      const meter = provider.getMeter(scope)
      const create = (name: string, description: string, unit = 's', buckets = bucketSeconds): Histogram =>
        meter.createHistogram(name, { description, unit, advice: { explicitBucketBoundaries: buckets } })
      for (const each of observed) each.register(meter)
      current = {
        provider,
        caller: create('rpc.client.call.duration', 'The duration of outgoing calls.'),
        handler: create('rpc.server.call.duration', 'The duration of incoming calls.'),
        batchSize: create('rdma_rpc.server.batch.size', 'The calls in each batch.', '{call}', bucketSizes),
        batchWait: create('rdma_rpc.server.batch.wait', 'How long each call waited for its batch.'),
      }
    }
    return current
  }
}

function describeFailure({ side }: CallInfo, thrown: unknown): Attributes {
  const code = side === 'handler' ? publicCode(thrown) : thrown instanceof RpcError ? thrown.code : 'UNKNOWN'
  const isError = side === 'caller' || handlerFaults.includes(code)
  return { 'rpc.status_code': code, ...(isError && { 'error.type': code }) }
}

const peerAttributes = new WeakMap<Peer, { address: string; attributes: Attributes }>()

/** For spans only: on a metric, the ports of clients would make a new series for each connection. */
function describePeer(span: Span, peer: Peer, isServer: boolean): void {
  const { transport, address } = peer
  let known = peerAttributes.get(peer)
  if (known?.address !== address) {
    known = { address, attributes: describeAddress('network.peer', address) }
    peerAttributes.set(peer, known)
  }
  span.setAttribute('network.transport', transport).setAttributes(known.attributes)
  if (isServer) span.setAttributes(describeAddress('server', address))
}

/** The conventions want the group of servers as it was configured, and no port where that has several addresses. */
function describeTarget(addresses: readonly string[]): Attributes {
  return addresses.length === 1
    ? describeAddress('server', String(addresses[0]))
    : { 'server.address': addresses.map(String).join() }
}

function describeAddress(role: string, text: string): Attributes {
  const [, address, port] = /^\w+:\/\/\[?(.*?)\]?(?::(\d+))?$/.exec(text) ?? []
  return { [`${role}.address`]: address, ...(port !== undefined && { [`${role}.port`]: Number(port) }) }
}
