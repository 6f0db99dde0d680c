import { bytes, channel, createServer, method, oneway, service, stream, struct, topic, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { failureOf, freeAddress, localPair } from '../support/index.js'

const Echo = service('echo', { echo: method(value(), value()) })
const handlers = { echo: (input) => input }
const refusal = (owner) => ({
  code: 'INVALID_ARGUMENT',
  message: expect.stringContaining(`${owner}() got an argument too many`),
})

test.each([
  ['value', () => value(z.string())],
  ['bytes', () => bytes({ max: 16 })],
  ['struct', () => struct({ id: 'u32' }, { bigEndian: true })],
  ['stream', () => stream(value(), { window: 16 })],
  ['oneway', () => oneway(value(), { idempotent: true })],
  ['channel', () => channel(value(), value(), { errors: {} })],
  ['service', () => service('empty', {}, { use: [] })],
  ['topic', () => topic({ capacity: 16 })],
  ['add', () => createServer().add(Echo, handlers, { use: [] })],
  ['listen', () => createServer().listen(freeAddress(), { tls: {} })],
])('%s() refuses an argument that it would ignore', async (owner, use) => {
  expect(await failureOf((async () => use())())).toMatchObject(refusal(owner))
})

test('so do a connection and its peers', async () => {
  const { connection } = await localPair(Echo, handlers)
  const uses = [
    ['add', () => connection.add(Echo, handlers, { use: [] })],
    ['client', () => connection.client(Echo, { timeoutMs: 1 })],
    ['client', () => connection.peers()[0].client(Echo, { timeoutMs: 1 })],
  ]
  for (const [owner, use] of uses) expect(use).toThrow(expect.objectContaining(refusal(owner)))
})

test('the index that map() adds is no mistake', () => {
  expect([bytes(), value()].map(stream)).toEqual([{ item: bytes() }, { item: value() }])
})
