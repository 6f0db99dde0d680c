import { randomUUID } from 'node:crypto'
import { getEventListeners } from 'node:events'
import { describe, expect, test } from 'vitest'
import { collect, dial, failureOf, useServer } from '../../support/index.js'
import { answeredKinds, everyKind, kinds } from '../calls/kinds.fixture.js'
import { filler, streamWindowBytes } from './stages.fixture.js'

const options = { streamWindowBytes, reconnect: false }
const shared = useServer(new URL('./stages.fixture.js', import.meta.url), { service: kinds, connect: options })

const streamsInput = (kind) => ['clientStream', 'twoWay', 'channel'].includes(kind)
const streamsOutput = (kind) => ['serverStream', 'twoWay', 'channel'].includes(kind)

const stages = {
  'in middleware': () => true,
  'in its handler': () => true,
  midway: (kind) => kind !== 'unary',
  stalled: (kind) => kind !== 'unary',
  'after the input': streamsInput,
}

const hasOutput = (kind, stage) => streamsOutput(kind) && !(kind === 'channel' && stage === 'in middleware')

/** `code` is what the caller gets, and `signal` what the handler's signal gets. */
const endings = {
  "the caller's signal": { code: 'CANCELLED', signal: 'CANCELLED', end: (call) => call.controller.abort() },
  "the caller's cancel()": {
    code: 'CANCELLED',
    signal: 'CANCELLED',
    appliesTo: hasOutput,
    end: async (call) => (await call.returned).cancel(),
  },
  'the caller leaving its loop': {
    code: 'CANCELLED',
    signal: 'CANCELLED',
    appliesTo: hasOutput,
    end: async (call) => (await call.returned)[Symbol.asyncIterator]().return(),
  },
  'the caller closing': {
    code: 'CANCELLED',
    signal: 'CANCELLED',
    disconnects: true,
    end: (call) => call.connection.close({ graceMs: 0 }),
  },
  'the handler throwing': {
    code: 'ABORTED',
    appliesTo: (kind, stage) => stage !== 'stalled' || kind === 'clientStream',
    end: (call) => shared.server.fail(call.id),
  },
  "the handler's cancel()": {
    code: 'CANCELLED',
    signal: 'CANCELLED',
    appliesTo: (kind, stage) => streamsInput(kind) && stage !== 'in middleware',
    end: (call) => shared.server.cancelInput(call.id),
  },
  'the server disconnecting': {
    code: 'UNAVAILABLE',
    signal: 'CANCELLED',
    disconnects: true,
    end: (call) => shared.server.disconnect(call.id),
  },
}

/** Not a generator, which could not be closed while it waits. */
function sourceFor(stage) {
  const source = {
    isFinished: false,
    pulls: 0,
    [Symbol.asyncIterator]: () => source,
    async next() {
      if (stage === 'stalled' || source.pulls++ === 0) return { value: stage === 'stalled' ? filler : 'item' }
      return stage === 'after the input' ? source.return() : new Promise(() => {})
    },
    async return() {
      source.isFinished = true
      return { done: true }
    },
  }
  return source
}

async function feedChannel(messages, stage) {
  do await messages.send(stage === 'stalled' ? filler : 'item')
  while (stage === 'stalled')
  if (stage === 'after the input') await messages.end()
}

function start(connection, kind, stage, controller = new AbortController()) {
  const id = randomUUID()
  const callOptions = { signal: controller.signal, metadata: { id, stage } }
  const stub = connection.client(kinds)[kind]
  const source = streamsInput(kind) && kind !== 'channel' ? sourceFor(stage) : undefined
  const returned = Promise.resolve(kind === 'channel' ? stub(callOptions) : stub(source, callOptions))
  const fed = returned.then((messages) => kind === 'channel' && feedChannel(messages, stage)).catch(() => {})
  const outcome = () => (streamsOutput(kind) ? returned.then(collect) : returned)
  return { id, connection, controller, source, returned, fed, outcome }
}

async function expectNothingLeft({ connection, controller, source, fed }) {
  await fed
  expect(getEventListeners(controller.signal, 'abort')).toEqual([])
  await expect.poll(() => [connection.stats().activeCalls, source?.isFinished ?? true]).toEqual([0, true])
  await expect.poll(shared.server.stats).toMatchObject({ activeCalls: 0 })
  expect([...connection.logs, ...(await shared.server.logs())]).toEqual([])
}

describe.each(answeredKinds)('a %s call', (kind) => {
  const cases = Object.keys(stages)
    .filter((stage) => stages[stage](kind))
    .flatMap((stage) => Object.entries(endings).map(([name, ending]) => [stage, name, ending]))
    .filter(([stage, , { appliesTo }]) => appliesTo?.(kind, stage) ?? true)

  test.each(cases)('%s is ended by %s', async (stage, _, { code, signal, disconnects, end }) => {
    const call = start(disconnects ? await dial(shared.server.address, options) : shared.connection, kind, stage)
    await shared.server.reached(call.id)
    await end(call)
    expect((await failureOf(call.outcome())).code).toBe(code)
    const events = [stage !== 'in middleware' && 'finally', 'onEnd', signal && `signal ${signal}`].filter(Boolean)
    await expect.poll(() => shared.server.events(call.id)).toEqual(events)
    await expectNothingLeft(call)
  })

  test('is cancelled in the tick that made it', async () => {
    const call = start(shared.connection, kind, 'midway')
    call.controller.abort()
    expect((await failureOf(call.outcome())).code).toBe('CANCELLED')
    await expect.poll(() => shared.server.events(call.id)).toContain('signal CANCELLED')
    await expectNothingLeft(call)
  })
})

test.each(everyKind)('a %s call whose signal has fired already is never sent', async (kind) => {
  const controller = new AbortController()
  controller.abort()
  const before = shared.connection.stats().bytesSent
  const call = start(shared.connection, kind, 'midway', controller)
  expect((await failureOf(call.outcome())).code).toBe('CANCELLED')
  await expectNothingLeft(call)
  expect(shared.connection.stats().bytesSent).toBe(before)
})

test('a one-way message can be taken back while it waits for the window, but not once it has left', async () => {
  const connection = await dial(shared.server.address, options)
  const { oneway } = connection.client(kinds)
  const controller = new AbortController()
  const send = (id, signal) => oneway(filler, { signal, metadata: { id, stage: 'in its handler' } })
  await send('left', controller.signal)
  const waiting = failureOf(send('waiting', controller.signal))
  const next = send('next')
  controller.abort()
  expect((await waiting).code).toBe('CANCELLED')
  for (const id of ['left', 'next']) await shared.server.reached(id).then(() => shared.server.fail(id))
  await next
  await expect.poll(() => shared.server.events('next')).toEqual(['finally', 'onEnd'])
  expect(await shared.server.events('left')).toEqual(['finally', 'onEnd'])
  expect(await shared.server.events('waiting')).toEqual([])
})
