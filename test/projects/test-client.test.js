import { AsyncLocalStorage } from 'node:async_hooks'
import { channel, createPool, isError, method, oneway, service, stream, value } from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'
import { expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { collect, failureOf, runProgram } from '../support/index.js'

const shop = service('shop', {
  price: method(z.object({ item: z.string() }), z.number(), { errors: { SOLD_OUT: z.object({ until: z.date() }) } }),
  echo: method(value(), value()),
  double: method(stream(value()), stream(value())),
  chat: channel(value(), value()),
  note: oneway(value()),
  toString: method(value(), value()),
})
const quiet = { debug() {}, info() {}, warn() {}, error() {} }

test('values are encoded, so the handler gets a copy, of any size', async () => {
  const echo = vi.fn((input) => input)
  const input = { at: new Date(5), data: new Uint8Array(3 * 2 ** 20).fill(7) }
  const reply = await testClient(shop, { echo }).echo(input)
  expect(echo.mock.calls[0][0] === input).toBe(false)
  expect([reply.at, Buffer.compare(reply.data, input.data)]).toEqual([input.at, 0])
})

test('inputs are validated, declared errors arrive, and other errors are hidden', async () => {
  const price = ({ item }, call) => {
    throw item === 'tea' ? call.error('SOLD_OUT', { until: new Date(9) }) : new Error('secret')
  }
  const client = testClient(shop, { price }, { logger: quiet })
  expect((await failureOf(client.price({ item: 1 }))).code).toBe('INVALID_ARGUMENT')
  const declared = await failureOf(client.price({ item: 'tea' }))
  expect([isError(declared, shop.methods.price, 'SOLD_OUT'), declared.data]).toEqual([true, { until: new Date(9) }])
  expect(await failureOf(client.price({ item: 'pot' }))).toMatchObject({
    code: 'INTERNAL',
    message: expect.not.stringContaining('secret'),
  })
})

test('a method without a handler is UNIMPLEMENTED until it gets one', async () => {
  const handlers = {}
  const client = testClient(shop, handlers)
  for (const name of ['echo', 'toString']) {
    const missing = { code: 'UNIMPLEMENTED', message: expect.stringContaining(`shop/${name}`) }
    expect(await failureOf(client[name]())).toMatchObject(missing)
  }
  handlers.echo = () => 'here'
  expect(await client.echo()).toBe('here')
})

test('streams, channels and one-way messages work, with the handlers of a class', async () => {
  class Shop {
    notes = []
    async *double(items) {
      for await (const item of items) yield item * 2
    }
    async chat(open) {
      for await (const word of open) await open.send(`${word}!`)
    }
    note(text) {
      this.notes.push(text)
    }
  }
  const handlers = new Shop()
  const client = testClient(shop, handlers)
  await client.note('first')
  expect(await collect(client.double([1, 2, 3]))).toEqual([2, 4, 6])
  const chat = await client.chat()
  await chat.send('hi')
  await chat.end()
  expect([await collect(chat), handlers.notes]).toEqual([['hi!'], ['first']])
})

test("handlers get middleware, metadata and auth, but not the caller's async context", async () => {
  const storage = new AsyncLocalStorage()
  const sides = []
  const use = [(call, next) => sides.push(call.side) && next()]
  const echo = (_, call) => [call.peer.auth, call.metadata.tenant, storage.getStore()]
  const client = testClient(shop, { echo }, { auth: 'ada', use })
  const reply = await storage.run('caller', () => client.echo(1, { metadata: { tenant: 'acme' } }))
  expect([reply, sides]).toEqual([['ada', 'acme', undefined], ['handler']])
})

test('deadlines and limits hold, and disposing cancels what still runs', async () => {
  const signals = []
  const echo = (_, call) => new Promise(() => signals.push(call.signal))
  const client = testClient(shop, { echo }, { maxMessageBytes: 1000 })
  expect((await failureOf(client.echo(new Uint8Array(2000)))).code).toBe('RESOURCE_EXHAUSTED')
  const running = failureOf(client.echo())
  await expect.poll(() => signals.length).toBe(1)
  expect((await failureOf(client.echo(1, { timeoutMs: 5 }))).code).toBe('DEADLINE_EXCEEDED')
  await client[Symbol.asyncDispose]()
  expect([(await running).code, signals[0].aborted]).toEqual(['CANCELLED', true])
})

test('a region that a handler grants can be read', async () => {
  const pool = await createPool({ bytes: 4096 })
  onTestFinished(() => pool.close())
  const [source, copy] = [await pool.alloc(2), await pool.alloc(2)]
  source.view(Uint8Array).set([4, 2])
  const region = await testClient(shop, { echo: (_, call) => call.peer.grant(source, 'r') }).echo()
  await region.peer.read(region, copy)
  expect([...copy.view(Uint8Array)]).toEqual([4, 2])
})

test.each([
  [{ echo: 'text' }, {}, 'shop/echo'],
  [undefined, {}, 'handlers'],
  [{}, { authenticate() {} }, '"authenticate" is no option'],
])('the handlers %j with the options %j are refused', (handlers, options, cause) => {
  expect(() => testClient(shop, handlers, options)).toThrow(cause)
})

test('it opens no socket, loads no addon, and lets the program exit', async () => {
  const { code, stdout } = await runProgram(new URL('test-client.fixture.js', import.meta.url))
  expect({ code, ...JSON.parse(stdout) }).toEqual({ code: 0, reply: 'hi', sockets: [], hasAddon: false })
})
