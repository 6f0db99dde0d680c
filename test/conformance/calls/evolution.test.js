import { channel, isError, list, method, oneOf, oneway, optional, service, stream, struct, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, deferred, dial, failureOf, localPair, localServer, range } from '../../support/index.js'

const older = struct({ id: 'u16', name: 'string' })
const newer = struct({ tags: optional(list('string'), ['none']), name: 'string', id: 'u32' })

const contractOf = (row) =>
  service('rows', {
    echo: method(row, row),
    page: method(list(row), list(row)),
    relay: method(stream(row), stream(row)),
    chat: channel(row, row),
    note: oneway(row),
    fail: method(row, value(), { errors: { taken: row } }),
  })

async function pairOf(callers, handlers) {
  const noted = deferred()
  const { connection } = await localPair(contractOf(handlers), {
    echo: (row) => row,
    page: (rows) => rows,
    relay: (rows) => rows,
    async chat(chat) {
      for await (const row of chat) await chat.send(row)
    },
    note: noted.resolve,
    fail: (row, call) => Promise.reject(call.error('taken', row)),
  })
  const contract = contractOf(callers)
  return { connection, contract, client: connection.client(contract), noted: noted.promise }
}

const plain = { id: 7, name: 'Zoë' }
const filled = { ...plain, tags: ['none'] }

test.each([
  ['an older caller and a newer handler', older, newer, plain, filled, plain],
  ['a newer caller and an older handler', newer, older, { ...plain, tags: ['lost'] }, plain, filled],
])('%s understand each other in every kind of call', async (_, callers, handlers, sent, seen, back) => {
  const { client, contract, noted } = await pairOf(callers, handlers)
  expect(await client.echo(sent)).toEqual(back)
  // Enough for both ends to go from interpreting to generated code.
  for (const _ of range(3)) expect(await client.page(range(500).map(() => sent))).toEqual(range(500).map(() => back))
  expect(await collect(client.relay([sent, sent]))).toEqual([back, back])
  const chat = await client.chat()
  await chat.send(sent)
  await chat.end()
  expect(await collect(chat)).toEqual([back])
  await client.note(sent)
  expect(await noted).toEqual(seen)
  const error = await failureOf(client.fail(sent))
  expect(isError(error, contract.methods.fail, 'taken') && error.data).toEqual(back)
})

test('two contracts that differ only in their defaults each get their own, on one connection', async () => {
  const { connection, client } = await pairOf(newer, older)
  const other = struct({ tags: optional(list('string'), []), name: 'string', id: 'u32' })
  expect(await client.echo(plain)).toEqual(filled)
  expect(await connection.client(contractOf(other)).echo(plain)).toEqual({ ...plain, tags: [] })
})

test('a number or a case that its reader cannot hold fails that call alone, with its path', async () => {
  const { client } = await pairOf(newer, older)
  expect(await failureOf(client.page([plain, { ...plain, id: 70_000 }]))).toMatchObject({
    code: 'INVALID_ARGUMENT',
    message: expect.stringMatching(/input of rows\/page .* value\[1\]\.id is 70000/),
  })
  expect(await client.echo(plain)).toEqual(filled)

  const states = (...names) => service('states', { get: method(value(), struct({ state: oneOf(...names) })) })
  const { connection } = await localPair(states('open', 'paid'), { get: (state) => ({ state }) })
  const { get } = connection.client(states('open'))
  await expect(get('paid')).rejects.toThrow(/output of states\/get .* value\.state is the case "paid"/)
  expect(await get('open')).toEqual({ state: 'open' })
})

test('any other difference names the field and both types, and no handler runs', async () => {
  const renamed = struct({ id: 'u16', name: 'bytes' })
  const define = (input, output) => service('rows', { put: method(input, output) })
  const seen = []
  const { connection } = await localPair(define(older, older), { put: (row) => seen.push(row) })
  expect(await failureOf(connection.client(define(older, renamed)).put(plain))).toMatchObject({
    code: 'FAILED_PRECONDITION',
    message: expect.stringMatching(
      /output of rows\/put .* value\.name is string for its sender, but bytes for its receiver/,
    ),
  })
  const sending = connection.client(define(renamed, older)).put({ id: 1, name: Uint8Array.of(1) })
  await expect(sending).rejects.toThrow(/input of rows\/put .* value\.name is bytes for its sender, but string/)
  await expect(connection.client(define(value(), older)).put(plain)).rejects.toThrow(/is msgpack for its caller/)
  expect(seen).toEqual([])
})

test('a service that is added after its first call is adapted to as well', async () => {
  const server = await localServer()
  const define = (row) => service('late', { echo: method(row, row) })
  const { echo } = (await dial(server.address)).client(define(older))
  await expect(echo(plain)).rejects.toMatchObject({ code: 'UNIMPLEMENTED' })
  server.add(define(newer), { echo: (row) => row })
  expect(await echo(plain)).toEqual(plain)
})

test('a connection adapts to a bounded amount of schemas, and equal ones do not count', async () => {
  const wide = (prefix) =>
    Object.fromEntries(range(200).map((index) => [`${prefix}${index}`.padEnd(250), optional('u8')]))
  const define = (prefix) => service('wide', { put: method(struct(wide(prefix)), value()) })
  const { connection, client } = await localPair(define('own'), { put: () => 'done' })
  const outcomes = await Promise.allSettled(range(5).map((index) => connection.client(define(`${index}.`)).put({})))
  expect(outcomes.map(({ value, reason }) => value ?? reason.code)).toEqual([
    ...Array(4).fill('done'),
    'RESOURCE_EXHAUSTED',
  ])
  expect(await client.put({})).toBe('done')
})
