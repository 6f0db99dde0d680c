import { AsyncLocalStorage } from 'node:async_hooks'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { batched, method, move, oneway, RpcError, service, value } from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'
import { describe, expect, onTestFinished, test } from 'vitest'
import { z } from 'zod'
import { deferred, dial, failureOf, localPair, pattern, range, scaled } from '../../support/index.js'
import { drained, holds, spanPair } from '../memory/spans.fixture.js'

const Model = service('Model', { run: method(value(), value(), { errors: { odd: value() } }) })
const forEver = 600_000

/** A model that doubles its inputs, and whose first batch, of the input 0, waits until it is released. */
async function busyModel(options, { contract = Model, ...ends } = {}) {
  const [gate, seen] = [deferred(), []]
  const run = batched(async (inputs) => {
    seen.push(inputs)
    await gate.promise
    return inputs.map((input) => 2 * input)
  }, options)
  const pair = await localPair(contract, { run }, ends)
  const first = pair.client.run(0)
  first.catch(() => {})
  await expect.poll(() => seen).toEqual([[0]])
  const queued = (count) => expect.poll(() => pair.server.stats().queuedCalls).toBe(count)
  return { ...pair, seen, queued, release: gate.resolve }
}

test('calls from all connections gather while the model is busy, and a lone call does not wait', async () => {
  const { client, server, seen, queued, release } = await busyModel({ maxSize: 4 })
  const other = (await dial(server.address)).client(Model)
  const calls = [client.run(1), client.run(2)]
  await queued(2)
  calls.push(other.run(3), other.run(4), other.run(5))
  await queued(5)
  expect(server.stats().queueDelayMs).toBeGreaterThan(0)
  release()
  expect(await Promise.all(calls)).toEqual([2, 4, 6, 8, 10])
  expect(seen).toEqual([[0], [1, 2, 3, 4], [5]])
  expect(server.stats()).toMatchObject({ batches: 3, batchedCalls: 6, queuedCalls: 0, memoryBytes: 0 })
  expect(server.stats().batchWaitMs).toBeGreaterThan(0)
})

test('keys keep inputs apart and take turns, and one that throws fails its call alone', async () => {
  const key = (input) => (input === 9 ? input.missing.field : [input % 2])
  const { client, seen, queued, release } = await busyModel({ maxSize: 2, key })
  const calls = [1, 3, 5, 2, 4].map((input) => client.run(input))
  expect((await failureOf(client.run(9))).code).toBe('INTERNAL')
  await queued(5)
  release()
  await Promise.all(calls)
  expect(seen).toEqual([[0], [1, 3], [2, 4], [5]])
})

test.each([
  ['bigints', () => [1n, [2]], () => [1, [2]]],
  ['numbers that JSON lacks', () => [Number.NaN], () => [Infinity]],
  ['missing values', () => [undefined], () => [null]],
  ['models', (models) => [models[0], 3], (models) => [models[1], 3]],
  ['functions', () => [Math.min], () => [Math.max]],
  ['an array and its spelling', () => [1], () => '[1]'],
  ['texts with commas', () => ['a,b'], () => ['a', 'b']],
  ['plain objects', () => ({ type: 'f', dims: [2] }), () => ({ type: 'f', dims: [3] })],
  ['typed arrays', () => Uint32Array.of(2, 3), () => Uint32Array.of(3, 2)],
])('keys tell %s apart, and equal ones share a batch', async (_, even, odd) => {
  const [models, seen] = [[new Map(), new Map()], []]
  const model = (inputs) => {
    seen.push(inputs)
    return inputs
  }
  const run = batched(model, { key: (input) => (input % 2 === 0 ? even : odd)(models) })
  await Promise.all(range(4).map((input) => run(input, {})))
  expect(seen.map(String)).toEqual(['0,2', '1,3'])
})

test('no more than `concurrency` batches run at once', async () => {
  const { client, seen, queued, release } = await busyModel({ maxSize: 1, concurrency: 3 })
  const calls = [1, 2, 3, 4].map((input) => client.run(input))
  await expect.poll(() => seen).toEqual([[0], [1], [2]])
  await queued(2)
  release()
  expect(await Promise.all(calls)).toEqual([2, 4, 6, 8])
})

test('an invalid, cancelled or expired call never reaches a batch, and frees its memory at once', async () => {
  const contract = service('Model', { run: method(z.number(), value()) })
  const { client, server, seen, queued, release } = await busyModel({}, { contract })
  const { memoryBytes } = server.stats()
  const controller = new AbortController()
  const failing = [client.run('text'), client.run(1, { signal: controller.signal }), client.run(2, { timeoutMs: 30 })]
  const codes = Promise.all(failing.map(async (call) => (await failureOf(call)).code))
  await failureOf(failing[2])
  controller.abort()
  expect(await codes).toEqual(['INVALID_ARGUMENT', 'CANCELLED', 'DEADLINE_EXCEEDED'])
  await queued(0)
  await expect.poll(() => server.stats().memoryBytes).toBe(memoryBytes)
  release()
  expect([await client.run(3), seen]).toEqual([6, [[0], [3]]])
})

test('the memory budget bounds the queue', async () => {
  const { client, release } = await busyModel({}, { server: { maxMemoryBytes: 256 * 1024 } })
  const calls = range(400).map((input) => client.run(input))
  expect((await failureOf(Promise.all(calls))).code).toBe('RESOURCE_EXHAUSTED')
  release()
  expect(await calls[100]).toBe(200)
})

describe('maxWaitMs', () => {
  const sizes = (options) =>
    localPair(Model, { run: batched((inputs) => inputs.map(() => inputs.length), { maxSize: 3, ...options }) })

  test('waits for a full batch, also with the calls that are left over', async () => {
    const { client, server } = await sizes({ maxWaitMs: forEver })
    const calls = range(4).map(() => client.run())
    await calls[0]
    await sleep(10)
    expect(server.stats().queuedCalls).toBe(1)
    expect(await Promise.all([...calls, client.run(), client.run()])).toEqual([3, 3, 3, 3, 3, 3])
  })

  test('ends, and sooner for a call with a deadline', async () => {
    expect(await (await sizes({ maxWaitMs: 10 })).client.run()).toBe(1)
    const { client } = await sizes({ maxWaitMs: forEver })
    expect(await Promise.all([client.run(), client.run(0, { timeoutMs: scaled(2000, 8000) })])).toEqual([2, 2])
  })
})

describe('failures', () => {
  async function outcomesOf(run, server) {
    const pair = await localPair(Model, { run: batched(run, { maxSize: 3, maxWaitMs: forEver }) }, { server })
    const outcomes = await Promise.all([1, 2, 3].map((input) => pair.client.run(input).catch((error) => error)))
    return { outcomes, logs: pair.server.logs }
  }

  test("in a result's place concern that call alone", async () => {
    const run = (_, calls) => [calls[0].error('odd', 1), 'fine', new RpcError('NOT_FOUND', 'No.')]
    expect(await outcomesOf(run)).toMatchObject({
      outcomes: [{ reason: 'odd', data: 1 }, 'fine', { code: 'NOT_FOUND' }],
      logs: [],
    })
  })

  test.each([
    ['Out of memory.', () => Promise.reject(new Error('Out of memory.'))],
    ['A batch of 3 inputs returned 2 results', (inputs) => inputs.slice(1)],
    ['A batch of 3 inputs returned no array', () => 'abc'],
    ['A batch of 3 inputs returned no array', () => {}],
  ])('of the batch reach every call and its middleware, and are logged once: %s', async (text, run) => {
    const seen = []
    const watch = (_, next) => next().catch((error) => void seen.push(error.message))
    const { outcomes, logs } = await outcomesOf(run, { use: [watch] })
    expect(outcomes.map(({ code }) => code)).toEqual(Array(3).fill('INTERNAL'))
    expect(seen).toEqual(Array(3).fill(expect.stringContaining(text)))
    expect(logs).toMatchObject([{ method: 'Model/run', error: expect.stringContaining(text) }])
  })
})

test('the blocks of a cancelled call stay valid while its batch runs, and its moved result is freed', async () => {
  const [started, gate] = [deferred(), deferred()]
  async function run(blocks) {
    started.resolve()
    await gate.promise
    return [move(await far.alloc(64)), blocks.every((block) => holds(block, 1))]
  }
  const { client, server, near, far } = await spanPair({ call: batched(run, { maxSize: 2, maxWaitMs: forEver }) })
  const block = await near.alloc(pattern(1000, 1))
  const controller = new AbortController()
  const cancelled = failureOf(client.call(block, { signal: controller.signal }))
  await expect.poll(() => server.stats().queuedCalls).toBe(1)
  const other = client.call(block)
  await started.promise
  controller.abort()
  await cancelled
  await expect.poll(() => server.stats().activeCalls).toBe(1)
  gate.resolve()
  expect(await other).toBe(true)
  await drained(far)
})

test("a batch sees no call's async context, and each call keeps its own", async () => {
  const storage = new AsyncLocalStorage()
  const use = [
    (call, next) =>
      storage.run(call.metadata.user, async () => {
        await next()
        call.output = [call.output, storage.getStore()]
      }),
  ]
  const run = batched((inputs) => inputs.map(() => storage.getStore() ?? 'none'))
  const { client } = await localPair(Model, { run }, { server: { use } })
  const outputs = await Promise.all(['a', 'b'].map((user) => client.run(0, { metadata: { user } })))
  expect(outputs.map(String)).toEqual(['none,a', 'none,b'])
})

test('one-way messages need no results, and a close waits until all have been in a batch', async () => {
  const seen = []
  const write = batched((inputs) => sleep(10).then(() => void seen.push(...inputs)), { maxSize: 5 })
  const { client, server } = await localPair(service('Log', { write: oneway(value()) }), { write })
  await Promise.all(range(50).map((index) => client.write(index)))
  await expect.poll(() => server.stats().calls).toBe(50)
  await server.close({ graceMs: 10 })
  expect([seen, server.logs]).toEqual([range(50), []])
})

test('a batched handler works in a test client, and when it is called directly', async () => {
  const run = batched((inputs) => Float64Array.from(inputs, (input) => input * inputs.length))
  const client = testClient(Model, { run })
  expect(await Promise.all([run(1), run(2)])).toEqual([2, 4])
  expect(await client.run(5)).toBe(5)
})

test.each([{ maxSize: 0 }, { maxWaitMs: -1 }, { concurrency: 1.5 }, { key: 'id' }, { max_size: 4 }])(
  'the options %j are refused by name',
  (options) => expect(() => batched(() => [], options)).toThrow(Object.keys(options)[0]),
)

test('under overload, calls are shed before any batch sees them, and batches stay full', async () => {
  const batches = []
  const model = (inputs) => {
    batches.push(inputs)
    return sleep(10, inputs)
  }
  const run = batched(model, { maxSize: 4 })
  const { client, server } = await localPair(Model, { run })
  const shed = []
  let next = 0
  const send = (id) =>
    client.run(id, { timeoutMs: 400 }).catch(({ code }) => code === 'RESOURCE_EXHAUSTED' && shed.push(id))
  const timer = setInterval(() => range(10).map(() => send(next++)), 1)
  onTestFinished(() => clearInterval(timer))
  await expect.poll(() => shed.length).toBeGreaterThan(100)
  clearInterval(timer)
  expect(batches.flat().filter((id) => shed.includes(id))).toEqual([])
  expect(server.stats().batchedCalls).toBeGreaterThan(3 * batches.length)
  expect(server.stats().shedCalls).toBeGreaterThanOrEqual(shed.length)
})

describe('each caller gets its own result under random cancellation, deadlines and failures', () => {
  const fates = fc.constantFrom('answer', 'answer', 'answer', 'refuse', 'cancel', 'expire', 'break')
  const plans = fc.array(fc.record({ fate: fates, turns: fc.nat(6), length: fc.constantFrom(4, 5000) }), {
    maxLength: 40,
    size: 'max',
  })
  const options = fc.record({
    maxSize: fc.integer({ min: 1, max: 8 }),
    concurrency: fc.integer({ min: 1, max: 3 }),
    maxWaitMs: fc.nat(1),
  })
  const turns = async (count) => {
    for (const _ of range(count)) await nextTurn()
  }
  async function slowReader(call, next) {
    await next()
    await turns(2)
    call.replyMetadata.length = String(call.output.length)
    await turns(2)
  }

  test.each([
    ['without middleware', []],
    ['with middleware that reads results late', [slowReader]],
  ])('%s', async (_, use) => {
    let run
    const { server, client } = await localPair(Model, { run: (input, call) => run(input, call) }, { server: { use } })
    const clients = [client, (await dial(server.address)).client(Model)]
    // Every batch writes its results into the same memory.
    const buffer = new Float32Array(8 * 5000)

    const property = fc.asyncProperty(plans, options, async (calls, limits) => {
      const broken = new Set()
      async function model(inputs) {
        await turns(inputs[0].turns % 3)
        if (inputs.some(({ fate }) => fate === 'break')) {
          for (const { id } of inputs) broken.add(id)
          throw new RpcError('ABORTED', 'The batch broke.')
        }
        const resultOf = ({ id, length }, index) => buffer.subarray(index * length, (index + 1) * length).fill(id)
        return inputs.map((input, index) =>
          input.fate === 'refuse' ? new RpcError('NOT_FOUND', String(input.id)) : resultOf(input, index),
        )
      }
      run = batched(model, { ...limits, key: ({ length }) => length })

      async function check(plan, id) {
        const { fate, length } = plan
        await turns(id % 7)
        const controller = new AbortController()
        if (fate === 'cancel') turns(plan.turns).then(() => controller.abort())
        const timeoutMs = fate === 'expire' ? 1 + plan.turns : undefined
        const outcome = await clients[id % 2]
          .run({ ...plan, id }, { signal: controller.signal, timeoutMs })
          .catch((error) => error)
        if (outcome.code === { cancel: 'CANCELLED', expire: 'DEADLINE_EXCEEDED' }[fate] && outcome.code) return
        if (fate === 'expire' && outcome.code === 'RESOURCE_EXHAUSTED') return
        if (broken.has(id)) expect(outcome.code).toBe('ABORTED')
        else if (fate === 'refuse') expect(outcome).toMatchObject({ code: 'NOT_FOUND', message: String(id) })
        else expect([outcome.length, outcome.every((element) => element === id)]).toEqual([length, true])
      }
      await Promise.all(calls.map(check))
      await expect
        .poll(() => server.stats(), { interval: 1 })
        .toMatchObject({ activeCalls: 0, queuedCalls: 0, memoryBytes: 0 })
    })
    await fc.assert(property, { numRuns: scaled(40, 3) })
  })
})
