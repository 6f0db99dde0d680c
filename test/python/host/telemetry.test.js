import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { context, propagation, SpanKind, trace } from '@opentelemetry/api'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { method, service, value } from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { expect, onTestFinished, test } from 'vitest'
import { pythonEnvironment, pythonProgram } from '../../../tools/setup/python.js'
import { dial, localServer } from '../../support/index.js'

const store = service('store', { get: method(value(), value()) })
const model = service('model', { run: method(value(), value()), spans: method(value(), value()) })

test('one trace runs from Node.js through a Python handler and back to Node.js', async () => {
  const exporter = new InMemorySpanExporter()
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register()
  onTestFinished(() => {
    for (const api of [trace, context, propagation]) api.disable()
  })
  const server = (await localServer({ use: [telemetry()] })).add(store, { get: (key) => `${key}'s value` })
  const script = fileURLToPath(new URL('traced.py', import.meta.url))
  const env = { ...process.env, ...pythonEnvironment() }
  const python = spawn(pythonProgram(), [script, server.address], { env, stdio: ['pipe', 'pipe', 'inherit'] })
  onTestFinished(() => python.kill())
  const [address] = await once(createInterface(python.stdout), 'line')
  const client = (await dial(address, { use: [telemetry()] })).client(model)

  expect(await client.run('a')).toBe("a's value")
  const spans = exporter.getFinishedSpans().map((span) => ({
    name: `node ${SpanKind[span.kind]} ${span.name}`,
    ...span.spanContext(),
    parentId: span.parentSpanContext?.spanId,
  }))
  spans.push(...(await client.spans()))
  const parentOf = ({ parentId }) => spans.find(({ spanId }) => spanId === parentId)?.name
  expect(Object.fromEntries(spans.map((span) => [span.name, parentOf(span)]))).toStrictEqual({
    'node CLIENT model/run': undefined,
    'python SERVER model/run': 'node CLIENT model/run',
    'python INTERNAL infer': 'python SERVER model/run',
    'python CLIENT store/get': 'python INTERNAL infer',
    'node SERVER store/get': 'python CLIENT store/get',
  })
  expect(new Set(spans.map(({ traceId }) => traceId)).size).toBe(1)
})
