// What does not depend on the link of the run: TLS, auto://, keepalive and the command.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { makeCertificate } from '../../../packages/core/src/tcp/certificates.fixture.ts'
import { rdmaRpc } from '../../operations/command.fixture.js'
import { rawClient } from '../../protocol/raw-ends.js'
import { dial, failureOf, localServer } from '../../support/index.js'
import { subject } from '../contract.fixture.js'
import { createHandlers } from '../node-server.fixture.js'
import { expectQuietPython, pythonClient, pythonPair, startPython } from '../python.fixture.js'

const AUTO = 'auto://127.0.0.1:0'

expectQuietPython()

function certificate() {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-python-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  const pems = makeCertificate('server')
  const files = { cert: join(folder, 'cert'), key: join(folder, 'key') }
  for (const name of ['cert', 'key']) writeFileSync(files[name], pems[name])
  return { ...pems, files }
}

const nodeServer = async (options) => (await localServer(options, AUTO)).add(subject, createHandlers())

test('auto:// moves to shared memory in both directions', async () => {
  const [{ client, connection }, server, { check }] = await Promise.all([
    pythonPair({}, {}, AUTO),
    nodeServer(),
    pythonClient(),
  ])
  const transports = [connection.transport, await check('outcome', server.address)]
  expect([await client.echo(1), transports]).toEqual([1, ['shm', 'shm']])
})

test('a Python server with TLS serves a client that has it, and tells one that has not', async () => {
  const { cert, files } = certificate()
  const { python, client, connection } = await pythonPair({ tls: files }, { tls: { ca: cert } }, AUTO)
  const large = 'x'.repeat(2 ** 21)
  expect([connection.transport, (await client.echo(large)) === large]).toEqual(['tcp', true])
  const refusal = await failureOf(dial(python.address))
  expect(refusal).toMatchObject({ code: 'FAILED_PRECONDITION', message: expect.stringContaining('TLS') })
})

test("a Python client checks a server's certificate, and says where the two differ in TLS", async () => {
  const [{ cert, key, files }, other] = [certificate(), certificate()]
  const [secure, plain, { check }] = await Promise.all([
    nodeServer({ tls: { cert, key } }),
    nodeServer(),
    pythonClient(),
  ])
  expect(await check('outcome', secure.address, { cafile: files.cert })).toBe('tcp')
  expect(await check('outcome', secure.address, { cafile: other.files.cert })).toMatch(
    /^UNAUTHENTICATED: .*not trusted/,
  )
  expect(await check('outcome', secure.address)).toMatch(/^FAILED_PRECONDITION: .*requires TLS/)
  expect(await check('outcome', plain.address, { cafile: files.cert })).toMatch(/^FAILED_PRECONDITION: .*use tls/)
})

test('a Python server drops a client that is silent, in its handshake or after it', async () => {
  const strict = await startPython({ handshake_timeout: 1, keepalive: { interval: 0.05, timeout: 0.2 } })
  const [slow, deaf] = await Promise.all([rawClient(strict, 'dial'), rawClient(strict)])
  expect(await slow.farewell()).toContain('The handshake took over 1 s')
  await expect.poll(() => deaf.isClosed).toBe(true)
})

test('a browser is told what the port is', async () => {
  const { address } = await startPython()
  const response = await fetch(address.replace('tcp:', 'http:'))
  expect([response.status, await response.text()]).toEqual([400, expect.stringContaining('rdma-rpc')])
})

test('the command lists, calls, pings and watches a Python server', async () => {
  const { address } = await startPython({ monitor: true })
  const [list, call, ping, top] = await Promise.all([
    rdmaRpc(['list', address]),
    rdmaRpc(['call', address, 'subject/produce', '{"tag":"a","count":2,"size":1}', '--json']),
    rdmaRpc(['ping', address, '--json']),
    rdmaRpc(['top', address, '--interval', '100', '--count', '1']),
  ])
  expect(list.stdout).toMatch(/echo.*value.*value/)
  expect(call).toMatchObject({ code: 0, json: { length: 2 } })
  expect(ping.json).toMatchObject([{ transport: 'tcp', serving: true }])
  expect(top).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/running calls \d.*\nMemory: resident [\d.]+ MiB/),
  })
})
