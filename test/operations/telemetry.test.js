import { context, metrics, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { batched, method, RpcError, service, stream, value } from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { afterAll, beforeEach, expect, onTestFinished, test } from 'vitest'
import { collect, dial, failureOf, localPair, localServer, range } from '../support/index.js'

const front = service('shop.front', { order: method(value(), value()), watch: method(value(), stream(value())) })
const stock = service('shop.stock', { take: method(value(), value()) })

function tracing() {
  const exporter = new InMemorySpanExporter()
  return { exporter, provider: new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }) }
}

function metering() {
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })()
  const provider = new MeterProvider({ readers: [reader] })
  const read = async () => {
    const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics)
    return Object.fromEntries(all.map((metric) => [metric.descriptor.name, metric]))
  }
  return { provider, read }
}

const { exporter, provider } = tracing()
provider.register()
const tracer = trace.getTracer('test')
beforeEach(() => exporter.reset())
afterAll(() => {
  for (const api of [trace, context, propagation]) api.disable()
})

const traced = (options) => ({ both: { use: [telemetry(options)] } })
const spanOf = (name, kind) => exporter.getFinishedSpans().find((span) => span.name === name && span.kind === kind)
const watch = async function* () {}

function inSpan(name, work) {
  return tracer.startActiveSpan(name, { root: true }, (span) => work().finally(() => span.end()))
}

test('one trace spans the client, the server and a nested call', async () => {
  const back = await localPair(stock, { take: () => tracer.startSpan('query').end() }, traced())
  const order = async (_, call) => {
    await new Promise(setImmediate)
    await back.client.take(undefined, { parent: call })
  }
  const { client } = await localPair(front, { order, watch }, traced())
  await inSpan('checkout', () => client.order())

  const chain = [
    spanOf('checkout', SpanKind.INTERNAL),
    spanOf('shop.front/order', SpanKind.CLIENT),
    spanOf('shop.front/order', SpanKind.SERVER),
    spanOf('shop.stock/take', SpanKind.CLIENT),
    spanOf('shop.stock/take', SpanKind.SERVER),
    spanOf('query', SpanKind.INTERNAL),
  ]
  expect(exporter.getFinishedSpans()).toHaveLength(chain.length)
  expect(new Set(chain.map((span) => span.spanContext().traceId)).size).toBe(1)
  const ids = chain.map((span) => span.spanContext().spanId)
  expect(chain.map((span) => span.parentSpanContext?.spanId)).toEqual([undefined, ...ids.slice(0, -1)])
  expect(chain[2].parentSpanContext.isRemote).toBe(true)
})

test('calls that share a connection keep their own traces and baggage', async () => {
  const order = async () => {
    await new Promise(setImmediate)
    return [trace.getActiveSpan().spanContext().traceId, propagation.getActiveBaggage().getEntry('n').value]
  }
  const { client } = await localPair(front, { order, watch }, traced())
  const one = async (n) => {
    const baggage = propagation.createBaggage({ n: { value: String(n) } })
    const seen = await context.with(propagation.setBaggage(context.active(), baggage), () => client.order())
    expect(seen).toEqual([trace.getActiveSpan().spanContext().traceId, String(n)])
  }
  await Promise.all(range(20).map((n) => inSpan('request', () => one(n))))
})

test('a call without a trace, or with a malformed one, does not join the trace that opened the server', async () => {
  const server = await inSpan('start-up', () => localServer({ use: [telemetry()] }))
  server.add(stock, { take() {} })
  const client = (await dial(server.address)).client(stock)
  await client.take()
  await client.take(undefined, { metadata: { traceparent: new Uint8Array(3) } })
  const served = exporter.getFinishedSpans().filter((span) => span.kind === SpanKind.SERVER)
  expect(served.map((span) => span.parentSpanContext)).toEqual([undefined, undefined])
})

test('spans carry the attributes of the RPC conventions', async () => {
  const { client, server } = await localPair(stock, { take() {} }, traced())
  await client.take()
  const port = Number(new URL(server.address).port)
  const shared = {
    'rpc.system.name': 'rdma-rpc',
    'rpc.method': 'shop.stock/take',
    'rpc.status_code': 'OK',
    'network.transport': 'tcp',
    'network.peer.address': '127.0.0.1',
  }
  expect(spanOf('shop.stock/take', SpanKind.CLIENT).attributes).toEqual({
    ...shared,
    'network.peer.port': port,
    'server.address': '127.0.0.1',
    'server.port': port,
  })
  const served = spanOf('shop.stock/take', SpanKind.SERVER)
  expect(served.attributes).toEqual({ ...shared, 'network.peer.port': expect.any(Number) })
})

test("a caller's span starts with the servers as they were named, and its metric has them too", async () => {
  const servers = [await localServer(), await localServer()]
  const addresses = servers.map((server) => server.add(stock, { take() {} }).address)
  const named = addresses[0].replace('127.0.0.1', 'localhost')
  for (const [where, expected] of [
    [named, { 'server.address': 'localhost', 'server.port': Number(new URL(named).port) }],
    [addresses, { 'server.address': addresses.join() }],
  ]) {
    const { provider: meterProvider, read } = metering()
    let atStart
    const look = (_, next) => {
      atStart = { ...trace.getActiveSpan().attributes }
      return next()
    }
    await (await dial(where, { use: [telemetry({ meterProvider }), look] })).client(stock).take()
    const identity = { 'rpc.system.name': 'rdma-rpc', 'rpc.method': 'shop.stock/take', ...expected }
    expect(atStart).toEqual(identity)
    expect((await read())['rpc.client.call.duration'].dataPoints[0].attributes).toEqual({
      ...identity,
      'rpc.status_code': 'OK',
    })
  }
})

test.each([
  ['a refusal', new RpcError('NOT_FOUND', 'no s3cret here'), 'NOT_FOUND', SpanStatusCode.UNSET],
  ['a fault', new RpcError('DATA_LOSS', 's3cret is gone'), 'DATA_LOSS', SpanStatusCode.ERROR],
  ['a bug', new TypeError('s3cret'), 'INTERNAL', SpanStatusCode.ERROR],
])('%s gets its status on both ends, and no text is recorded', async (_, thrown, code, servedStatus) => {
  const { client } = await localPair(stock, { take: () => Promise.reject(thrown) }, traced())
  await failureOf(client.take('s3cret', { metadata: { token: 's3cret' } }))
  const [made, served] = [SpanKind.CLIENT, SpanKind.SERVER].map((kind) => spanOf('shop.stock/take', kind))
  expect(made.attributes).toMatchObject({ 'rpc.status_code': code, 'error.type': code })
  expect(made.status.code).toBe(SpanStatusCode.ERROR)
  expect(served.attributes['rpc.status_code']).toBe(code)
  expect(served.status.code).toBe(servedStatus)
  expect(JSON.stringify([made, served].map((span) => [span.attributes, span.events, span.status]))).not.toContain(
    's3cret',
  )
})

test("a handler's span has the code that its caller gets when a nested call fails", async () => {
  const back = await localPair(stock, { take: () => Promise.reject(new RpcError('NOT_FOUND', 'none')) })
  const { client } = await localPair(front, { order: () => back.client.take(), watch }, traced())
  const { code } = await failureOf(client.order())
  expect(code).toBe('INTERNAL')
  expect(spanOf('shop.front/order', SpanKind.SERVER).attributes['rpc.status_code']).toBe(code)
})

test("a stream's span lasts until its end, and is active inside the generator", async () => {
  const { client } = await localPair(
    front,
    {
      order() {},
      async *watch() {
        for (const _ of range(3)) {
          await new Promise(setImmediate)
          yield trace.getActiveSpan().isRecording() && trace.getActiveSpan().spanContext().spanId
        }
      },
    },
    traced(),
  )
  const items = await collect(client.watch())
  expect(items).toEqual(Array(3).fill(spanOf('shop.front/watch', SpanKind.SERVER).spanContext().spanId))
})

test('durations go to the given providers, in seconds and by method and status', async () => {
  const [traces, meters] = [tracing(), metering()]
  const take = async (fails) => {
    await new Promise((resolve) => setTimeout(resolve, 20))
    if (fails) throw new RpcError('UNAVAILABLE', 'no')
  }
  const startedAt = performance.now()
  const options = { tracerProvider: traces.provider, meterProvider: meters.provider }
  const { client } = await localPair(stock, { take }, traced(options))
  for (const fails of [false, false, true]) await client.take(fails).catch(() => {})
  const elapsedSeconds = (performance.now() - startedAt) / 1000

  expect([traces.exporter.getFinishedSpans().length, exporter.getFinishedSpans().length]).toEqual([6, 0])
  const recorded = await meters.read()
  const identity = { 'rpc.system.name': 'rdma-rpc', 'rpc.method': 'shop.stock/take' }
  for (const { descriptor, dataPoints } of [
    recorded['rpc.client.call.duration'],
    recorded['rpc.server.call.duration'],
  ]) {
    expect(descriptor.unit).toBe('s')
    const isCaller = descriptor.name.includes('client')
    const shared = {
      ...identity,
      ...(isCaller && { 'server.address': '127.0.0.1', 'server.port': expect.any(Number) }),
    }
    expect(dataPoints.map(({ attributes, value }) => [attributes, value.count])).toEqual([
      [{ ...shared, 'rpc.status_code': 'OK' }, 2],
      [{ ...shared, 'rpc.status_code': 'UNAVAILABLE', 'error.type': 'UNAVAILABLE' }, 1],
    ])
    expect(dataPoints[0].value.min).toBeGreaterThan(0.015)
    expect(dataPoints[0].value.sum).toBeLessThan(elapsedSeconds)
  }
})

test("a server's load is measured, from before its first call", async () => {
  const meters = metering()
  const use = [telemetry({ meterProvider: meters.provider })]
  const take = () => new Promise(() => {})
  const { server, client } = await localPair(stock, { take }, { server: { use, maxMemoryBytes: 2 ** 20 } })
  const read = async (name) => (await meters.read())[`rdma_rpc.server.${name}`].dataPoints[0].value
  const names = ['calls.shed', 'queue.delay', 'memory.usage', 'memory.limit']
  expect(await Promise.all(names.map(read))).toEqual([0, 0, 0, 2 ** 20])
  client.take('x'.repeat(10_000)).catch(() => {})
  await expect.poll(() => read('memory.usage')).toBeGreaterThan(10_000)
  expect(await read('memory.usage')).toBe(server.stats().memoryBytes)
})

test('the sizes of batches and the waits for them are measured', async () => {
  const meters = metering()
  const use = [telemetry({ meterProvider: meters.provider })]
  const take = batched((inputs) => inputs, { maxSize: 3, maxWaitMs: 60_000 })
  const { server, client } = await localPair(stock, { take }, { server: { use } })
  await Promise.all(range(6).map((index) => client.take(index)))
  const read = async (name) => (await meters.read())[`rdma_rpc.server.batch.${name}`].dataPoints
  const attributes = { 'rpc.method': 'shop.stock/take' }
  expect(await read('size')).toMatchObject([{ attributes, value: { count: 2, sum: 6 } }])
  const sum = expect.closeTo(server.stats().batchWaitMs / 1000, 6)
  expect(await read('wait')).toMatchObject([{ attributes, value: { count: 6, sum } }])
})

test("a connection's waiting calls and ejected servers are measured", async () => {
  const meters = metering()
  const broken = (await localServer()).add(stock, { take: () => Promise.reject(new RpcError('UNAVAILABLE', 'no')) })
  const sound = (await localServer()).add(stock, { take: (hangs) => hangs && new Promise(() => {}) })
  const addresses = [broken.address, sound.address]
  const use = [telemetry({ meterProvider: meters.provider })]
  const connection = await dial(addresses, { use, maxCallsPerServer: 1 })
  const client = connection.client(stock)
  for (const _ of range(6)) await client.take(false).catch(() => {})
  for (const _ of range(3)) failureOf(client.take(true))
  const recorded = await meters.read()
  const points = ['calls.queued', 'servers.ejected', 'ejections'].map(
    (name) => recorded[`rdma_rpc.client.${name}`].dataPoints[0],
  )
  expect(points).toMatchObject(
    [2, 1, 1].map((value) => ({ value, attributes: { 'server.address': addresses.join() } })),
  )
  await connection.close({ graceMs: 0 })
  const afterClose = await meters.read()
  const valueAfterClose = (name) => afterClose[`rdma_rpc.client.${name}`].dataPoints[0].value
  expect(['calls.queued', 'ejections'].map(valueAfterClose)).toEqual([0, 1])
})

test('a global meter provider that is registered after the middleware was made is used', async () => {
  const { client } = await localPair(stock, { take() {} }, traced())
  await client.take()
  const meters = metering()
  metrics.setGlobalMeterProvider(meters.provider)
  onTestFinished(() => metrics.disable())
  await client.take()
  expect((await meters.read())['rpc.client.call.duration'].dataPoints[0].value.count).toBe(1)
})
