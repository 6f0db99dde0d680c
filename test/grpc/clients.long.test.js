// Clients that share no code with the server.
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { toBinary } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt'
import { beforeEach, expect, test } from 'vitest'
import { installPackages } from '../../tools/setup/debian.js'
import { preparePython, pythonProgram } from '../../tools/setup/python.js'
import { prepareGrpcurl } from '../../tools/setup/runtimes.js'
import { serveShop } from './grpc.fixture.js'
import { file } from './shop.fixture.js'

const missing = 'No such item: 100% gone, café.'

let address
beforeEach(async () => {
  const server = { authenticate: ({ token }) => token === 'right' }
  ;({ address } = await serveShop({ server, grpc: { publicHealth: true } }))
})

function run(program, args, input = '') {
  return new Promise((resolve) => {
    const child = execFile(program, args, { encoding: 'utf8' }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    )
    child.stdin.on('error', () => {}).end(input)
  })
}

test('grpcio', async () => {
  preparePython(['tests', 'benchmarks'])
  const descriptor = Buffer.from(toBinary(FileDescriptorProtoSchema, file)).toString('hex')
  const program = fileURLToPath(new URL('client.py', import.meta.url))
  const { stdout, stderr } = await run(pythonProgram(), [program, address, descriptor])
  expect(JSON.parse(stdout || '0'), stderr).toEqual({
    getItem: 'tea',
    watch: [1, 2, 3],
    sum: 6,
    trade: [1, 2, 3],
    missing: ['NOT_FOUND', missing],
    slow: 'DEADLINE_EXCEEDED',
    stranger: 'UNAUTHENTICATED',
  })
})

test('grpcurl, without a .proto file', async () => {
  const program = prepareGrpcurl()
  const grpcurl = (what, input, flags = ['-H', 'token: right']) =>
    run(program, ['-plaintext', ...flags, ...(input ? ['-d', input] : []), address, ...what.split(' ')])
  const printed = async (...args) => (await grpcurl(...args)).stdout.replace(/\s/g, '')
  const counts = '{"count":"1"}{"count":"2"}'

  expect((await grpcurl('list')).stdout).toMatch(/grpc\.health\.v1\.Health.*shop\.Store/s)
  expect((await grpcurl('describe')).stdout).toContain('rpc Trade ( stream .shop.Item ) returns ( stream .shop.Item )')
  const item = '{"name":"tea","soldAt":"2030-01-31T12:00:00Z"}'
  expect(await printed('shop.Store/GetItem', item)).toBe(item)
  expect(await printed('shop.Store/Watch', '{"count":2}')).toBe(counts)
  expect(await printed('shop.Store/Sum', counts)).toBe('{"count":"3"}')
  expect(await printed('shop.Store/Trade', counts)).toBe(counts)
  expect(await printed('grpc.health.v1.Health/Check', '{}')).toBe('{"status":"SERVING"}')
  expect((await grpcurl('shop.Store/GetItem', '{"name":"missing"}')).stderr).toContain(missing)
  const late = await grpcurl('shop.Store/GetItem', '{"name":"slow"}', ['-H', 'token: right', '-max-time', '2'])
  expect(late.stderr).toContain('DeadlineExceeded')
  const stranger = await grpcurl('shop.Store/GetItem', '{}', ['-reflect-header', 'token: right'])
  expect(stranger.stderr).toContain('Unauthenticated')
  expect((await grpcurl('list', undefined, [])).stderr).toContain('Unauthenticated')
})

test('curl, with JSON', async () => {
  installPackages(['curl'], 'calling with JSON')
  const curl = async (method, body, headers = ['token: right'], type = 'json') => {
    const flags = [`content-type: application/${type}`, ...headers].flatMap((header) => ['-H', header])
    const options = ['-sS', '--noproxy', '*', '--http2-prior-knowledge', '--data-binary', '@-', ...flags]
    return (await run('curl', [...options, `http://${address}/${method}`], body)).stdout
  }
  const getItem = async (name, headers) => JSON.parse(await curl('shop.Store/GetItem', `{"name":"${name}"}`, headers))
  expect(await getItem('tea')).toEqual({ name: 'tea' })
  expect(await getItem('missing')).toEqual({ code: 'not_found', message: missing })
  expect(await getItem('slow', ['token: right', 'connect-timeout-ms: 100'])).toMatchObject({
    code: 'deadline_exceeded',
  })
  expect(await getItem('tea', ['token: wrong'])).toMatchObject({ code: 'unauthenticated' })
  expect(await curl('grpc.health.v1.Health/Check', '{}', [])).toBe('{"status":"SERVING"}')

  // In a stream each message follows a byte of flags and its length, and the last one has the outcome.
  const framed = (...counts) => counts.map((count) => `\0\0\0\0\x0d{"count":"${count}"}`).join('')
  const stream = (method, ...counts) => curl(`shop.Store/${method}`, framed(...counts), undefined, 'connect+json')
  const success = '\x02\0\0\0\x02{}'
  expect(await stream('Watch', 2)).toBe(framed(1, 2) + success)
  expect(await stream('Sum', 1, 2)).toBe(framed(3) + success)
  expect(await stream('Trade', 1, 2)).toBe(framed(1, 2) + success)
})
