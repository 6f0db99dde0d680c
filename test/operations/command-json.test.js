import { method, oneway, service, struct, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { localServer } from '../support/index.js'
import { manifest, rdmaRpc } from './command.fixture.js'

// Programs rely on these keys: add to them, and change nothing that is there. doctor.long.test.js has a device's.
const aString = expect.any(String)
const aNumber = expect.any(Number)
const aBoolean = expect.any(Boolean)

test('doctor', async () => {
  const [report] = (await rdmaRpc(['doctor', '--json'])).json
  expect(report).toEqual({
    ok: aBoolean,
    links: { tcp: true, shm: true, rdma: aBoolean },
    findings: expect.any(Array),
    devices: expect.any(Array),
    addresses: expect.any(Array),
    lockedMemoryLimit: report.lockedMemoryLimit === null ? null : aNumber,
  })
  const finding = { check: aString, status: expect.stringMatching(/^(ok|warning|problem)$/), detail: aString }
  expect(report.findings).toContainEqual(finding)
  expect(report.findings).toEqual(report.findings.map(() => finding))
})

test('ping', async () => {
  const server = await localServer()
  server.setServing(false, service('resting', { note: oneway(value()) }))
  expect((await rdmaRpc(['ping', '--json', '--count', '2', server.address])).json).toEqual([
    {
      address: server.address,
      transport: 'tcp',
      serving: true,
      notServing: ['resting'],
      count: 2,
      roundTripUs: { min: aNumber, median: aNumber, max: aNumber },
    },
  ])
})

test('list', async () => {
  const server = await localServer()
  const get = method(z.string(), struct({ id: 'u64' }), { idempotent: true, errors: { MISSING: value() } })
  server.add(service('store', { get, note: oneway(value()) }), { get() {}, note() {} })
  const plain = { encoding: 'msgpack' }
  const methods = [
    {
      name: 'get',
      shape: 'unary',
      idempotent: true,
      input: { ...plain, vendor: 'zod', jsonSchema: expect.objectContaining({ type: 'string' }) },
      output: { encoding: aString, schema: ['struct', 1, 'id', 'u64'] },
      errors: [{ reason: 'MISSING', data: plain }],
    },
    { name: 'note', shape: 'oneway', idempotent: false, input: plain, errors: [] },
  ]
  expect((await rdmaRpc(['list', '--json', server.address])).json).toEqual([{ services: [{ name: 'store', methods }] }])
})

test('a warning', async () => {
  const server = await localServer({}, 'auto://127.0.0.1:0')
  const env = { RDMA_RPC_ADDON: '/no/such/addon.node' }
  const { code, stderr } = await rdmaRpc(['ping', '--json', '--count', '1', server.address], { env })
  expect([code, JSON.parse(stderr)]).toEqual([0, { warning: { message: aString } }])
})

test('a wrong command line', async () => {
  const { code, stdout, stderr } = await rdmaRpc(['--json', '--version', '--bogus'])
  expect([code, stdout]).toEqual([2, ''])
  expect(JSON.parse(stderr)).toEqual({ error: { code: 'USAGE', message: expect.stringContaining('--bogus') } })
})

test.each([
  [['--json', '--version'], { version: manifest.version }],
  [['--version', '--json'], { version: manifest.version }],
  [['--help', '--json'], { help: expect.stringContaining('Exit codes') }],
  [['help', '--json', 'ping'], { help: expect.stringContaining('--count') }],
  [['ping', '--json', '-h'], { help: expect.stringContaining('--count') }],
])('%j', async (args, printed) => {
  const { code, json } = await rdmaRpc(args)
  expect([code, json]).toEqual([0, [printed]])
})
