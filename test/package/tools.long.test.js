// The tarball among the tools of a real project, which are installed beside it.
import { execFile } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { method, service, value } from 'rdma-rpc'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { installPackages } from '../../tools/setup/debian.js'
import { prepareNode, prepareRuntime } from '../../tools/setup/runtimes.js'
import { dial } from '../support/index.js'
import { localAddresses, ROOT, succeededOn, useProject } from './project.fixture.js'

const TOOLS = [
  'pm2@7',
  'jest@30',
  'tsx@4',
  'esbuild@0.28',
  'webpack@5',
  '@bufbuild/protobuf@2',
  '@bufbuild/protoc-gen-es@2',
]
const ON_EVERY_LINK = ['tcp', 'shm', 'shm'].map(succeededOn)

const project = useProject()
const toolPath = (name) => join(project.folder, 'node_modules/.bin', name)
const withoutAddon = (remedy) => [
  succeededOn('tcp'),
  { code: 'UNAVAILABLE', message: expect.stringContaining(remedy) },
  succeededOn('tcp'),
]

beforeAll(() => project.installTarball(...TOOLS, '@types/node@20'))

test.each([
  ['real timers', {}],
  ['timers that are fake from the start', { fakeTimers: { enableGlobally: true } }],
])("Jest passes a user's tests in CommonJS, with %s", async (_, options) => {
  const config = JSON.stringify({ testMatch: ['**/*.jest.cjs'], ...options })
  const results = JSON.parse(await project.run(toolPath('jest'), ['--json', '--config', config]))
  expect(results).toMatchObject({ success: true, numPassedTests: 7 })
})

test('a .cts file runs under tsx, where import gives the same instance', async () => {
  expect(await project.roundTrips('typed.cts', localAddresses(), toolPath('tsx'))).toEqual(ON_EVERY_LINK)
})

describe('a bundle', () => {
  const bundlers = {
    esbuild: (format, output, external) => {
      const options = ['--bundle', '--platform=node', `--format=${format}`, `--outfile=${output}`]
      return project.run(toolPath('esbuild'), ['bundled.mjs', ...options, ...(external ? ['--external:rdma-rpc'] : [])])
    },
    webpack: (format, output, external) =>
      project.run(process.execPath, ['webpack.cjs', format, output, ...(external ? ['external'] : [])]),
  }
  const cases = Object.keys(bundlers).flatMap((name) => [
    [name, 'cjs'],
    [name, 'esm'],
  ])
  const fileName = (format) => (format === 'esm' ? 'main.mjs' : 'main.cjs')

  test.each(cases)('of %s as %s works alone on tcp, and for shm says to mark it external', async (name, format) => {
    const elsewhere = mkdtempSync(join(tmpdir(), 'rdma-rpc bundle '))
    onTestFinished(() => rmSync(elsewhere, { recursive: true }))
    const output = join(elsewhere, fileName(format))
    await bundlers[name](format, output, false)
    project.moveAside(join(project.folder, 'node_modules'))

    const { stdout, stderr } = await promisify(execFile)(process.execPath, [output, ...localAddresses()])

    expect(JSON.parse(stdout)).toEqual(withoutAddon('Mark rdma-rpc as external'))
    expect(stderr).toContain('for the log')
  })

  test.each(cases)('of %s as %s has every link with the package external', async (name, format) => {
    const output = join(project.folder, 'bundle', fileName(format))
    await bundlers[name](format, output, true)
    expect(await project.roundTrips(output, localAddresses())).toEqual(ON_EVERY_LINK)
  })
})

describe.each([
  ['bun', 'Bun', []],
  ['deno', 'Deno', ['run', '--allow-all']],
])('%s', (name, title, flags) => {
  const run = async (...args) => JSON.parse(await project.run(prepareRuntime(name), [...flags, ...args]))

  test.each(['import.mjs', 'require.cjs'])('runs %s on tcp and auto, and says that shm needs Node.js', async (file) => {
    expect(await run(file, ...localAddresses())).toEqual(withoutAddon(`this is ${title}`))
  })

  test('carries large and many messages', async () => {
    expect(await run('streams.mjs', 'tcp://127.0.0.1:0')).toEqual({ intact: 2000 })
  })

  test.each(['tcp', 'auto'])('talks to Node.js over %s, as the client and as the server', async (scheme) => {
    const call = (address) => ['call', address, 'Greeter/greet', '"world"']
    const ofNode = await project.serve(`${scheme}://127.0.0.1:0`)
    expect(await run(join(project.installed, 'entries/cli.mjs'), ...call(ofNode))).toBe('Hello, world!')
    const ofOther = await project.serve(`${scheme}://127.0.0.1:0`, prepareRuntime(name), flags)
    expect(await project.run(project.command, call(ofOther))).toContain('Hello, world!')
  })
})

test('under pm2, two instances share an address, and a reload fails no call', async () => {
  const [, address] = localAddresses()
  const PM2_HOME = mkdtempSync(join(tmpdir(), 'rdma-rpc-pm2-'))
  const pm2 = (...args) =>
    project.run(toolPath('pm2'), args, { PM2_HOME, PM2_DISCRETE_MODE: 'true', PM2_DISABLE_VERSION_CHECK: 'true' })
  onTestFinished(() => pm2('kill').finally(() => rmSync(PM2_HOME, { recursive: true })))
  await pm2('start', 'instance.cjs', '--instances', '2', '--wait-ready', '--listen-timeout', '60000', '--', address)
  const { pid } = (await dial(address, { connections: 2 })).client(
    service('Instance', { pid: method(value(), value()) }),
  )
  const before = [await pid(), await pid()]
  expect(new Set(before).size).toBe(2)

  let isReloading = true
  const reload = pm2('reload', 'instance').finally(() => {
    isReloading = false
  })
  while (isReloading) await Promise.all([pid(), pid(), sleep(1)])
  await reload

  expect(before).not.toContain(await pid())
})

test('a service that protoc-gen-es has generated compiles, and serves every kind of call', async () => {
  installPackages(['protobuf-compiler', 'libprotobuf-dev'], 'compiling a .proto file')
  const plugin = [`--plugin=${toolPath('protoc-gen-es')}`, '--es_out=protobuf', '--es_opt=target=ts']
  // The plugin needs a later Node.js than the package does.
  const PATH = `${join(prepareNode(22), '..')}:${process.env.PATH}`
  await project.run('protoc', [...plugin, '--proto_path=protobuf', 'store.proto'], { PATH })
  writeFileSync(join(project.folder, 'protobuf/package.json'), '{ "type": "module" }')
  const options = ['--declaration', '--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node']
  await project.run(join(ROOT, 'node_modules/.bin/tsc'), [...options, 'protobuf/store.mts'])

  expect(await project.roundTrips('protobuf/store.mjs', [])).toEqual(['cup 0 seen', '3', 'tea 0', 'pot 0', 'lid 0'])
})
