// What the command takes and refuses. test/python/host/generated runs the modules that it writes.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { method, service, value } from 'rdma-rpc'
import { afterAll, expect, test } from 'vitest'
import { localServer } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc #generate '))
afterAll(() => rmSync(folder, { recursive: true }))

const library = JSON.stringify(fileURLToPath(new URL('../../entries/index.cjs', import.meta.url)))
const prelude = `const { channel, method, service, value } = require(${library})\nconst ping = method(value(), value())\n`

function generateFrom(name, source, ...flags) {
  writeFileSync(join(folder, name), source)
  return rdmaRpc(['generate', 'python', join(folder, name), ...flags])
}

test('a module that prints and stays alive gives only its chosen services, with warnings for what is lost', async () => {
  const source = `${prelude}
    console.log('starting')
    setInterval(() => {}, 1000)
    const opaque = { '~standard': { version: 1, vendor: 'opaque', validate: (value) => ({ value }) } }
    const methods = { getItem: method(opaque, value()), chat: channel(value(), value()) }
    module.exports = { a: service('shop.v1.Store', methods), b: service('Other', { ping }) }`
  const { code, stdout, stderr } = await generateFrom('busy.cjs', source, '--service', 'shop.v1.Store')
  expect(code).toBe(0)
  expect(stdout).toMatch(/^""".*def getItem\(.*\nShopV1Store: /s)
  expect(stdout).not.toMatch(/starting|Other|chat/)
  expect(stderr).toMatch(/^starting\n.*getItem is Any: its opaque schema.*\n.*chat is left out/)
})

test.each([
  ['none.cjs', 'exports.port = 1', 67, 'exports no service'],
  ['throws.cjs', 'throw new Error("no database")', 67, 'throws.cjs: no database.'],
  ['enum.ts', 'export enum Size { Small = ; }', 67, 'give the compiled .js file'],
  ['twice.cjs', `${prelude}exports.a = service('A', {}); exports.b = service('A', {})`, 67, 'two services named A'],
  ['copy.cjs', "exports.a = Object.freeze({ name: 'A', methods: {} })", 73, 'another copy of rdma-rpc'],
  ['other.cjs', `${prelude}exports.a = service('A', {})`, 69, 'no service B. It has A.'],
])('%s is refused, and nothing is printed', async (name, source, code, words) => {
  const result = await generateFrom(name, source, '--service', 'B')
  expect(result).toMatchObject({ code, stdout: '', stderr: expect.stringContaining(words) })
})

test.each([
  [['go', 'contract.js'], 'writes python, not "go"'],
  [['python', 'localhost:7471'], 'is no file'],
])('%j is a wrong command line', async (args, words) => {
  expect(await rdmaRpc(['generate', ...args])).toMatchObject({ code: 2, stderr: expect.stringContaining(words) })
})

test('JSON Schemas that loop, nest deeply or share their parts give a module of bounded size', async () => {
  const deep = Array.from({ length: 500 }).reduce((items) => ({ type: 'array', items }), {})
  const pair = (next) => ({ type: 'array', prefixItems: [next, { type: 'array', items: next }] })
  const shared = Object.fromEntries(Array.from({ length: 30 }, (_, at) => [at, pair({ $ref: `#/$defs/${at + 1}` })]))
  const schemas = [
    { anyOf: [{ $ref: '#' }, { type: 'string' }] },
    { type: 'object', properties: { child: { allOf: [{ $ref: '#' }, { required: ['child'] }] } } },
    { $ref: '#/$defs/0', $defs: shared },
    { type: ['constructor', 7], enum: 'x', anyOf: 1, allOf: [null], $ref: 'elsewhere' },
    deep,
  ]
  const standard = (schema) => ({
    '~standard': { version: 1, vendor: 'own', validate: (value) => ({ value }), jsonSchema: { input: () => schema } },
  })
  const methods = Object.fromEntries(schemas.map((schema, at) => [`m${at}`, method(standard(schema), value())]))
  const handlers = Object.fromEntries(Object.keys(methods).map((name) => [name, () => {}]))
  const server = (await localServer()).add(service('Odd', methods), handlers)
  const { code, json } = await rdmaRpc(['generate', 'python', server.address, '--json'])
  expect(code).toBe(0)
  expect(json[0].source).toContain('OddM0Input: TypeAlias = Any\n')
  expect(json[0].source.length).toBeLessThan(50_000)
})
