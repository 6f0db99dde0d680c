import {
  bytes,
  channel,
  dict,
  list,
  method,
  oneOf,
  oneway,
  optional,
  RpcError,
  service,
  stream,
  struct,
  value,
} from 'rdma-rpc'
import { beforeEach, expect, test } from 'vitest'
import { z } from 'zod'
import { collect, localServer, range } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const row = struct({ id: 'u64', delta: 'i8', score: 'f64', blob: 'bytes', counts: 'u32[]', weights: 'f32[]' })
const orders = list(
  struct({
    at: 'date',
    note: optional('string'),
    state: oneOf('open', 'paid'),
    totals: dict('i64'),
    payment: oneOf({ card: 'bytes', other: value() }),
    ids: 'u64[]',
  }),
)
const text = { id: 'text', encode: (word) => Buffer.from(word), decode: (data) => Buffer.from(data).toString() }
const demo = service('team/demo', {
  echo: method(value(), value(), { idempotent: true }),
  rich: method(value(), value()),
  row: method(row, row),
  reverse: method(bytes(), bytes()),
  shout: method(text, text),
  take: method(z.number(), value(), { errors: { SHORT: struct({ left: 'u32' }) } }),
  count: method(value(), stream(value())),
  sum: method(stream(value()), value()),
  first: method(stream(value()), value()),
  double: channel(value(), value()),
  store: channel(value(), value()),
  note: oneway(value()),
  hang: method(value(), value()),
  tenant: method(value(), value()),
  orders: method(orders, orders),
})

let server
let received
beforeEach(async () => {
  received = []
  server = await localServer()
  server.add(demo, {
    echo: (input) => input,
    rich: () => ({
      big: 2n ** 63n,
      map: new Map([[1, new Set(['a'])]]),
      at: new Date(0),
      data: Uint8Array.of(1),
      nan: NaN,
    }),
    row(input) {
      received.push(input)
      return input
    },
    reverse: (input) => input.reverse(),
    shout: (word) => word.toUpperCase(),
    take: (_, call) => Promise.reject(call.error('SHORT', { left: 3 })),
    count: range,
    sum: async (items) => (await collect(items)).reduce((total, item) => total + item, 0),
    first: () => 'enough',
    async double(open) {
      for await (const item of open) await open.send(item * 2)
    },
    async store(open) {
      await open.end()
      received = await collect(open)
      throw new RpcError('DATA_LOSS', 'The disk is full.')
    },
    note: (input) => void received.push(input),
    hang: () => new Promise(() => {}),
    tenant: (_, call) => call.metadata.tenant,
    orders: (input) => input,
  })
})

const call = (name, args = [], options) =>
  rdmaRpc(['call', '--json', server.address, `team/demo/${name}`, ...args], options)
const aRow = { id: '18446744073709551615', delta: -3, score: 'NaN', blob: 'AQL/', counts: [1, 2], weights: [0.5] }

test('list shows each method with its payloads, and describes them as JSON', async () => {
  const lines = (await rdmaRpc(['list', server.address])).stdout.trimEnd().split('\n')
  expect(lines).toHaveLength(Object.keys(demo.methods).length)
  expect(lines).toEqual(
    expect.arrayContaining([
      'team/demo/echo(value) -> value  [idempotent]',
      'team/demo/shout(codec:text) -> codec:text',
      'team/demo/take(value<zod>) -> value  [throws SHORT]',
      'team/demo/double(stream value) -> stream value  [channel]',
      'team/demo/note(value)  [oneway]',
      expect.stringContaining(
        'orders(list({ at: date, note: optional(string), state: oneOf("open", "paid"), totals: dict(i64), ' +
          'payment: oneOf({ card: bytes, other: value }), ids: u64[] }))',
      ),
    ]),
  )
  const [{ services }] = (await rdmaRpc(['list', '--json', server.address])).json
  expect(services[0].methods[2].input.schema.slice(2, 4)).toEqual(['id', 'u64'])
})

test('call prints indented JSON for people', async () => {
  const result = await rdmaRpc(['call', server.address, 'team/demo/echo', '{"a":["é\\n"]}'])
  expect(result).toMatchObject({ code: 0, stdout: '{\n  "a": [\n    "é\\n"\n  ]\n}\n', stderr: '' })
})

test.each([
  ['echo', [], [null]],
  ['echo', ['--', '-1'], [-1]],
  ['rich', [], [{ big: '9223372036854775808', map: [[1, ['a']]], at: new Date(0).toJSON(), data: 'AQ==', nan: 'NaN' }]],
  ['reverse', ['"AQID"'], ['AwIB']],
  ['shout', [`"${btoa('hi')}"`], [btoa('HI')]],
  ['count', ['3'], [0, 1, 2]],
  ['sum', ['1', '2', '3'], [6]],
  ['double', ['1', '2'], [2, 4]],
  ['tenant', ['--metadata', 'tenant=a=b'], ['a=b']],
])('call %s %j', async (name, args, json) => {
  expect(await call(name, args)).toMatchObject({ code: 0, json, stderr: '' })
})

test("a struct's fields get their types, and its output is valid input", async () => {
  expect((await call('row', [JSON.stringify(aRow)])).json).toEqual([aRow])
  const typed = { blob: Uint8Array.of(1, 2, 255), counts: Uint32Array.of(1, 2), weights: Float32Array.of(0.5) }
  expect(received).toEqual([{ id: 2n ** 64n - 1n, delta: -3, score: NaN, ...typed }])
})

test.each([
  [{ id: 2 ** 60 }, 'in quotes'],
  [{ id: 2 ** 53 }, 'in quotes'],
  [{ delta: 200 }, 'delta'],
  [{ blob: 'not base64!' }, 'base64'],
  [{ counts: [-1] }, 'counts'],
  [{ weights: [1e300] }, 'weights'],
  [{ extra: 1 }, 'has the unknown key \\"extra\\"'],
  [{ score: undefined, Score: 1 }, 'unknown key \\"Score\\", and lacks the key \\"score\\"'],
])('%j is refused, not rounded or dropped', async (change, hint) => {
  const result = await call('row', [JSON.stringify({ ...aRow, ...change })])
  expect(result).toMatchObject({ code: 67, stderr: expect.stringContaining(hint) })
  expect(received).toEqual([])
})

test.each([
  ['9007199254740993', '9007199254740993'],
  ['{"a\\\\":["\\"",-9007199254740993]}', '-9007199254740993'],
  ['[1e400]', '1e400'],
])('%s is refused, as no number holds it', async (input, literal) => {
  const { code, stderr } = await call('note', [input])
  expect([code, received]).toEqual([67, []])
  expect(JSON.parse(stderr).error.message).toMatch(new RegExp(`has ${literal},.*in quotes`))
})

test.each(['echo', 'sum', 'double'])('%s refuses such a number from standard input too', async (name) => {
  const result = await call(name, ['-'], { input: '9007199254740993\n' })
  expect(result).toMatchObject({ code: 67, stdout: '', stderr: expect.stringContaining('9007199254740993') })
})

test('exact integers, floats and digits in strings pass', async () => {
  const input = '[9007199254740994, 9007199254740993.0, 0.9007199254740993123, 1e300, "\\"9007199254740993"]'
  expect((await call('note', [input])).code).toBe(0)
  await expect.poll(() => received).toEqual([JSON.parse(input)])
})

test('a one-way message is delivered before the command exits', async () => {
  expect(await call('note', ['"hello"'])).toMatchObject({ code: 0, stdout: '' })
  await expect.poll(() => received).toEqual(['hello'])
})

test('- reads standard input: whole for one value, by the line for a stream', async () => {
  expect((await call('echo', ['-'], { input: '[1,\n2]' })).json).toEqual([[1, 2]])
  expect((await call('double', ['-'], { input: '1\n\n2\n' })).json).toEqual([2, 4])
})

test('lines as Windows saves them, with a byte order mark, give the same result', async () => {
  expect((await call('double', ['-'], { input: '\uFEFF1\r\n\r\n2\r\n' })).json).toEqual([2, 4])
})

test.each([
  ['note', 'Standard input is not UTF-8'],
  ['sum', 'Line 1 of standard input is not UTF-8'],
])('%s refuses input that is not UTF-8', async (name, hint) => {
  const result = await call(name, ['-'], { input: Buffer.from('"Malmö"', 'latin1') })
  expect([result, received]).toMatchObject([{ code: 2, stderr: expect.stringContaining(hint) }, []])
})

test('an argument whose bytes were replaced is refused', async () => {
  expect(await call('note', ['"Malm\uFFFD"'])).toMatchObject({ code: 2, stderr: expect.stringContaining('not UTF-8') })
})

test('a channel gets all its input after its handler has called end(), and a later failure is reported', async () => {
  const result = await call('store', ['-'], { input: '"é\u2028"\n2\n' })
  expect([result.code, received]).toEqual([79, ['é\u2028', 2]])
})

test.each(['sum', 'double'])('a bad line fails %s', async (name) => {
  const result = await call(name, ['-'], { input: '1\noops\n' })
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining('not JSON') })
})

test('the command exits when the call ends before its input does', async () => {
  expect(await call('first', ['-'])).toMatchObject({ code: 0, json: ['enough'] })
})

test("an error's code, reason and data are printed, and its code sets the exit code", async () => {
  const { code, stdout, stderr } = await call('take', ['5'])
  expect([code, stdout]).toEqual([73, ''])
  expect(JSON.parse(stderr).error).toMatchObject({ code: 'FAILED_PRECONDITION', reason: 'SHORT', data: { left: 3 } })
  expect((await call('take', ['"five"'])).code).toBe(67)
  expect((await call('hang', ['--timeout', '1500'])).code).toBe(68)
  expect(await call('nope')).toMatchObject({ code: 76, stderr: expect.stringContaining('It has echo, rich') })
  expect((await call('echo', ['1', '2'])).code).toBe(2)
})

const anOrder = {
  at: '2030-01-31T00:00:00.000Z',
  note: null,
  state: 'paid',
  totals: { tea: '-9007199254740993' },
  payment: { case: 'card', value: 'AQL/' },
  ids: ['18446744073709551615'],
}

test('nested records get their types, however a date is spelt, and the output is valid input', async () => {
  const spellings = ['2030-01-31', '2030-01-31t01:00+01:00', '2030-01-30 19:00:00.000000 -0500']
  const sent = [anOrder, ...spellings.map((at) => ({ ...anOrder, at, note: undefined }))]
  expect(await call('orders', [JSON.stringify(sent)])).toMatchObject({ code: 0, json: [sent.map(() => anOrder)] })
})

test.each([
  [{ at: '2030-01-31T12:00' }, 'value[0].at must be a day'],
  [{ at: '2030-02-30' }, 'value[0].at must be a day'],
  [{ state: 'lost' }, 'value[0].state: it must be one of'],
  [{ ids: [-1] }, 'value[0].ids must be an array of numbers that each fit u64'],
])('%j in a nested record is refused with its path', async (change, hint) => {
  const result = await call('orders', [JSON.stringify([{ ...anOrder, ...change }])])
  expect(result).toMatchObject({ code: 67, stderr: expect.stringContaining(hint) })
})
