import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { localAddresses, ROOT, succeededOn, useProject } from './project.fixture.js'

const ADDON = `packages/native/prebuilds/${process.platform}-${process.arch}/rdma_rpc.node`
const SLOW = { timeout: 300_000 }

const project = useProject()
const tool = (name, ...args) => project.run(join(ROOT, 'node_modules/.bin', name), args)

beforeAll(() => project.installTarball(), SLOW.timeout)

test.each(['import.mjs', 'require.cjs', 'frozen.mjs'])('%s calls and reads on every local link', async (program) => {
  expect(await project.roundTrips(program, localAddresses())).toEqual(['tcp', 'shm', 'shm'].map(succeededOn))
})

test('import and require give the same instance, from four files of the package, without its native part or pino', async () => {
  const { differing, files } = JSON.parse(await project.run(process.execPath, ['one-instance.cjs']))
  expect(differing).toEqual([])
  const loaded = files.map((file) => file.split('node_modules/')[1])
  expect(loaded.filter((file) => /^(rdma-rpc|pino)\//.test(file)).sort()).toEqual([
    'rdma-rpc/entries/index.cjs',
    'rdma-rpc/packages/rpc/bundle/index.cjs',
    'rdma-rpc/packages/rpc/bundle/library.cjs',
    'rdma-rpc/packages/rpc/bundle/rolldown-runtime.cjs',
  ])
})

test('the command reaches a server', async () => {
  const address = await project.serve('tcp://127.0.0.1:0')
  expect(await project.run(project.command, ['call', address, 'Greeter/greet', '"world"'])).toContain('Hello, world!')
})

test.each([
  ['missing', () => {}],
  ['not a library', (path) => writeFileSync(path, 'built for another machine')],
])('with an addon that is %s, tcp works and the others say how to build it', async (_, replace) => {
  const addon = join(project.installed, ADDON)
  project.moveAside(addon)
  replace(addon)
  const refusal = { code: 'UNAVAILABLE', message: expect.stringContaining('npm run build') }

  const outcomes = await project.roundTrips('import.mjs', [...localAddresses(), 'rdma://0.0.0.0:0'])

  expect(outcomes).toEqual([succeededOn('tcp'), refusal, succeededOn('tcp'), refusal])
})

test.each(['module', 'commonjs'])('the declarations compile in a project of type %s', SLOW, async (type) => {
  writeFileSync(join(project.folder, 'package.json'), JSON.stringify({ private: true, type }))
  for (const peer of ['@types/node', '@opentelemetry/api']) {
    const link = join(project.folder, 'node_modules', peer)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules', peer), link)
    onTestFinished(() => rmSync(link))
  }
  const options = ['--declaration', '--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node']
  expect(await tool('tsc', ...options, '--outDir', type, 'types.ts')).toBe('')

  // Any other path would not resolve for those who install the user's library.
  const mentioned = readFileSync(join(project.folder, type, 'types.d.ts'), 'utf8').match(/(?<=import\(["'])[^"']+/g)
  expect(mentioned).toContain('rdma-rpc')
  expect(mentioned.filter((path) => !/^(rdma-rpc(\/verbs)?|@standard-schema\/spec)$/.test(path))).toEqual([])
})

describe('the tarball', SLOW, () => {
  test('holds the product and nothing else', async () => {
    const files = (await project.run('tar', ['--list', '--file', project.tarball])).trim().split('\n')
    const product = [
      /^(node_modules\/@rdma-rpc\/\w+\/)?package\.json$/,
      /^entries\/\w+\.(mjs|cjs|d\.cts)$/,
      /^packages\/rpc\/bundle\/.+\.[cm]js$/,
      /^packages\/native\/prebuilds\/linux-\w+\/rdma_rpc\.node$/,
      /^(packages\/rpc|node_modules\/@rdma-rpc\/\w+)\/dist\/.+\.d\.ts$/,
      /^(LICENSE|README\.md|CHANGELOG\.md|docs\/.+\.(md|svg|json|txt|yaml))$/,
    ]
    const paths = files.map((file) => file.replace('package/', ''))

    expect(paths.filter((path) => !product.some((pattern) => pattern.test(path)))).toEqual([])
    expect(paths).toContain(ADDON)
    expect(paths.filter((path) => /\.(test|fixture)\./.test(path))).toEqual([])
  })

  test('has an addon that needs only the C and C++ runtimes', async () => {
    const needed = (await project.run('readelf', ['--dynamic', join(project.installed, ADDON)])).match(/\[lib[^.]+/g)
    expect(needed).toContain('[libc')
    expect(needed.filter((name) => !/^\[lib(c|m|dl|pthread|gcc_s|stdc\+\+)$/.test(name))).toEqual([])
  })

  test('runs no script when it is installed', () => {
    const { scripts, gypfile } = JSON.parse(readFileSync(join(project.installed, 'package.json'), 'utf8'))
    expect(Object.keys(scripts).filter((name) => name.endsWith('install'))).toEqual([])
    expect(gypfile).toBe(false)
  })

  test('passes publint', async () => {
    await expect(tool('publint', 'run', '--strict', project.tarball)).resolves.toContain('publint')
  })

  test('passes arethetypeswrong', async () => {
    const report = await tool('attw', project.tarball, '--no-definitely-typed')
    expect(report).toContain('rdma-rpc/verbs')
  })
})
