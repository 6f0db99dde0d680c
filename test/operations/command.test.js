import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { method, RpcError, service, struct, value } from 'rdma-rpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { localServer } from '../support/index.js'
import { manifest, rdmaRpc } from './command.fixture.js'

const greeter = service('greeter', { who: method(value(), value()) })

function fileOf(content) {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-command-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  writeFileSync(join(folder, 'file'), content)
  return join(folder, 'file')
}

describe('usage', () => {
  test('--help names the commands and exit codes, each command has its own, and --version is the version', async () => {
    const overview = /doctor[\s\S]*list[\s\S]*call[\s\S]*ping[\s\S]*Exit codes/
    expect(await rdmaRpc(['--help'])).toMatchObject({ code: 0, stdout: expect.stringMatching(overview) })
    expect(await rdmaRpc(['call', '-h'])).toMatchObject({ code: 0, stdout: expect.stringContaining('--credential') })
    expect((await rdmaRpc(['--version'])).stdout).toBe(`${manifest.version}\n`)
  })

  test.each([
    [[], 'A command is missing'],
    [['lst'], '"lst" is no command'],
    [['--version', '--bogus'], '--bogus'],
    [['--help', '--bogus'], '--bogus'],
    [['help', 'lst'], '"lst" is no command'],
    [['help', 'list', '--bogus'], '--bogus'],
    [['list'], 'list takes ADDRESS'],
    [['list', 'localhost:1'], 'scheme is missing'],
    [['list', 'shm://none', '--verbose'], '--verbose'],
    [['list', 'shm://none', '--cert', 'a'], 'go together'],
    [['list', 'shm://none', '--ca', '/no/such/file'], 'ENOENT'],
    [['list', 'shm://none', '--credential', 's3cret'], 'an equals sign'],
    [['ping', 'shm://none', '--count', '0'], 'whole number'],
    [['call', 'shm://none', 'greeter'], 'service/method'],
    [['call', 'shm://none', 'greeter/who', '{a}'], 'not JSON'],
    [['doctor', '--require', 'udp'], 'tcp, shm or rdma'],
  ])('%j exits with 2', async (args, hint) => {
    const result = await rdmaRpc(args)
    expect(result).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining(hint) })
    expect(result.stderr).not.toContain('s3cret')
  })
})

describe('ping', () => {
  test('reports transport, health and round trips, also without reflection', async () => {
    const server = await localServer({ reflection: false }, 'auto://127.0.0.1:0')
    const { code, json } = await rdmaRpc(['ping', '--json', '--count', '25', server.address])
    expect([code, json[0]]).toMatchObject([0, { transport: 'shm', serving: true, count: 25 }])
    const { min, median, max } = json[0].roundTripUs
    expect(min > 0 && min <= median && median <= max).toBe(true)
    expect(server.stats().sends).toBeGreaterThanOrEqual(25)
    expect((await rdmaRpc(['ping', server.address])).stdout).toMatch(/shm[\s\S]*serving[\s\S]*median \d/)
  })

  test('exits with 1 for a server or service that is not serving, and with 78 for none', async () => {
    const server = await localServer()
    server.add(greeter, { who() {} }).setServing(false, greeter)
    expect((await rdmaRpc(['ping', server.address])).code).toBe(0)
    expect((await rdmaRpc(['ping', server.address, '--service', 'greeter'])).code).toBe(1)
    server.setServing(false)
    expect(await rdmaRpc(['ping', '--json', server.address])).toMatchObject({ code: 1, json: [{ serving: false }] })
    await server.close()
    expect(await rdmaRpc(['ping', server.address])).toMatchObject({ code: 78, stdout: '' })
  })

  const pingService = (server, name, ...flags) =>
    rdmaRpc(['ping', '--json', server.address, '--service', name, ...flags])

  test('a service that the server does not have is NOT_FOUND, unless it is declared out of service', async () => {
    const server = await localServer()
    server.add(greeter, { who() {} }).setServing(false, service('later', greeter.methods))
    const { code, stdout, stderr } = await pingService(server, 'greter')
    expect([code, stdout]).toEqual([69, ''])
    expect(JSON.parse(stderr).error).toEqual({ code: 'NOT_FOUND', message: expect.stringMatching(/greter.*greeter/) })
    expect(await pingService(server, 'greeter')).toMatchObject({ code: 0, json: [{ serving: true }] })
    expect(await pingService(server, 'later')).toMatchObject({ code: 1, json: [{ serving: false }] })
  })

  test.each([
    ['off', { reflection: false }],
    ['refused', { use: [() => Promise.reject(new RpcError('PERMISSION_DENIED', 'No.'))] }],
  ])("where reflection is %s, any service has the server's health", async (_, options) => {
    const server = await localServer(options)
    expect(await pingService(server, 'greter')).toMatchObject({ code: 0, json: [{ serving: true }], stderr: '' })
  })

  test('reflection that never answers does not pass a service', async () => {
    const server = await localServer({ use: [() => new Promise(() => {})] })
    expect(await pingService(server, 'greter', '--timeout', '1500')).toMatchObject({ code: 68, stdout: '' })
  })
})

describe('security', () => {
  test('reflection can be turned off', async () => {
    const server = await localServer({ reflection: false })
    const result = await rdmaRpc(['list', server.address])
    expect(result).toMatchObject({ code: 76, stderr: expect.stringContaining('reflection turned off') })
  })

  test('credentials come from flags and files, and wrong ones list nothing', async () => {
    const authenticate = ({ user, token }) => (token === 's3cret' ? user : Promise.reject(new Error('no')))
    const server = await localServer({ authenticate })
    server.add(greeter, { who: (_, call) => call.peer.auth })
    const flags = ['--credential', 'user=reader', '--credential-file', `token=${fileOf('s3cret\n')}`]
    expect((await rdmaRpc(['call', server.address, 'greeter/who', ...flags])).stdout).toBe('"reader"\n')
    expect(await rdmaRpc(['list', server.address, '--credential', 'token=guess'])).toMatchObject({
      code: 80,
      stdout: '',
    })
  })

  test('mutual TLS works, and a server that is not trusted is refused', async () => {
    const [ours, theirs] = [makeCertificate('operator'), makeCertificate('server')]
    const server = await localServer({ tls: { ...theirs, ca: ours.cert, requestCert: true } })
    server.add(greeter, { who: (_, call) => call.peer.certificate.subject.CN })
    const args = ['call', server.address, 'greeter/who', '--cert', fileOf(ours.cert), '--key', fileOf(ours.key)]
    expect((await rdmaRpc([...args, '--ca', fileOf(theirs.cert)])).stdout).toBe('"operator"\n')
    expect(await rdmaRpc(args)).toMatchObject({ stdout: '', stderr: expect.stringContaining('certificate') })
  })

  test("a server's names, values and errors cannot steer the terminal", async () => {
    const escapes = '\x1b[2J\x9b31m\x07\x7f\r\u202e\nforged'
    const server = await localServer()
    const methods = { get: method(value(), value()), fail: method(value(), value()) }
    const fail = () => Promise.reject(new RpcError('ABORTED', escapes))
    server.add(service('plain', methods), { get: () => ({ [escapes]: escapes }), fail })
    server.add(service(escapes, { [escapes]: method(struct({ [escapes]: 'u8' }), value()) }), { [escapes]() {} })
    const commands = [['list'], ['call', 'plain/get'], ['call', 'plain/fail'], ['call', 'other/get']]
    for (const [name, ...rest] of commands.flatMap((args) => [args, [...args, '--json']])) {
      const { stdout, stderr } = await rdmaRpc([name, server.address, ...rest])
      expect(stdout + stderr).toContain('forged')
      expect(stdout + stderr).not.toMatch(/[^\n -~]|^forged/m)
    }
    expect((await rdmaRpc(['call', '--json', server.address, 'plain/get'])).json).toEqual([{ [escapes]: escapes }])
  })

  test('a malformed answer from reflection is an error, not a crash', async () => {
    const server = await localServer({ reflection: false })
    const imitation = service('rdma-rpc.reflection', { list: method(value(), value()) })
    server.add(imitation, { list: () => [{ name: 'a', methods: [null] }] })
    expect(await rdmaRpc(['list', server.address])).toMatchObject({
      code: 77,
      stderr: expect.stringContaining('malformed'),
    })
  })
})

describe('doctor', () => {
  test('finds the links that work here, and exits by those that are required', async () => {
    const { code, json } = await rdmaRpc(['doctor', '--json'])
    expect(json[0].links).toMatchObject({ tcp: true, shm: true })
    expect(code).toBe(json[0].links.rdma ? 0 : 1)
    const local = await rdmaRpc(['doctor', '--require', 'shm', '--require', 'tcp'])
    expect(local).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ok +link shm +works$/m) })
  })

  test('without the addon, only TCP works, and it says how to get one', async () => {
    const env = { RDMA_RPC_ADDON: '/no/such/addon.node' }
    const { code, json } = await rdmaRpc(['doctor', '--json', '--require', 'shm'], { env })
    expect([code, json[0].links]).toEqual([1, { tcp: true, shm: false, rdma: false }])
    expect(json[0].findings[1]).toEqual({ check: 'addon', status: 'problem', detail: expect.stringContaining('unset') })
  })
})
