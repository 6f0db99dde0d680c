import { method, service, stream, struct, value } from 'rdma-rpc'
import * as valibot from 'valibot'
import { beforeEach, expect, test } from 'vitest'
import { z } from 'zod'
import { collect, localServer } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const Step = z.object({
  at: z.date().nullable(),
  get next() {
    return z.array(Step).optional()
  },
})
const Plan = z.object({
  title: z.string(),
  either: z.union([z.string(), z.date()]),
  step: Step,
  id: z.bigint().optional(),
})
const diary = service('diary', {
  plan: method(Plan, z.number().describe('A count'), { errors: { FULL: z.string() } }),
  any: method(stream(value()), valibot.number()),
  row: method(struct({ id: 'u8' }), value()),
})
const handlers = {
  plan: (input) => received.push(input),
  any: async (items) => received.push(...(await collect(items))),
  row() {},
}

let server
let received
beforeEach(async () => {
  received = []
  server = (await localServer()).add(diary, handlers)
})
const call = (name, ...args) => rdmaRpc(['call', server.address, `diary/${name}`, ...args])
const day = '2030-01-31'

test('list --json has a JSON Schema wherever the library offers one', async () => {
  const [{ services }] = (await rdmaRpc(['list', server.address, '--json'])).json
  const [plan, any] = services[0].methods
  expect(plan).toMatchObject({
    input: { jsonSchema: { properties: { title: { type: 'string' } }, required: ['title', 'either', 'step'] } },
    output: { jsonSchema: { type: 'number', description: 'A count' } },
    errors: [{ data: { jsonSchema: { type: 'string' } } }],
  })
  expect([any.input, any.output]).toEqual([{ encoding: 'msgpack' }, { encoding: 'msgpack', vendor: 'valibot' }])
})

test('a server whose messages are too small for the schemas is listed without them', async () => {
  const small = (await localServer({ maxMessageBytes: 700 })).add(diary, handlers)
  const [{ services }] = (await rdmaRpc(['list', small.address, '--json'])).json
  expect(services[0].methods[0].input).toEqual({ encoding: 'msgpack', vendor: 'zod' })
})

test('a string becomes a date where the schema takes a date and no text', async () => {
  const input = { title: day, either: day, step: { at: day, next: [{ at: `${day} 14:00+02:00` }, { at: null }] } }
  expect(await call('plan', JSON.stringify(input))).toMatchObject({ code: 0, stderr: '' })
  const step = { at: new Date(day), next: [{ at: new Date(`${day}T12:00Z`) }, { at: null }] }
  expect(received).toEqual([{ ...input, step }])
})

test('an ambiguous date is named', async () => {
  const { code, stderr } = await call('plan', JSON.stringify({ title: '', either: '', step: { at: '01/02/2030' } }))
  expect({ code, stderr }).toEqual({ code: 67, stderr: expect.stringMatching(/input\.step\.at must be a day such as/) })
})

test('--date names the dates where no schema does', async () => {
  const input = JSON.stringify({ note: day, days: [day], spans: [{ to: day }, {}] })
  expect((await call('any', input, '--date', 'days', '--date', 'spans.to')).code).toBe(0)
  expect((await call('any', `"${day}"`, '--date', '.')).code).toBe(0)
  const date = new Date(day)
  expect(received).toEqual([{ note: day, days: [date], spans: [{ to: date }, {}] }, date])
})

test.each([
  ['any', '{"at":"2030-01-31T12:00"}', 'a time with its zone'],
  ['any', '{"on":"2030-01-31"}', 'nothing at --date at'],
  ['row', '{"id":1}', '--date is for'],
])('%s refuses %s with --date at', async (name, input, cause) => {
  expect((await call(name, input, '--date', 'at')).stderr).toContain(cause)
  expect(received).toEqual([])
})
