// The package as users get it, in a virtual environment outside the checkout.
import { mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { ROOT, runQuietly } from '../../../tools/setup/programs.js'
import { PACKAGE, pythonProgram } from '../../../tools/setup/python.js'
import { expectPrediction, firstProgram, startGateway } from './example.fixture.js'

const SOURCE = `git+file://${ROOT}#subdirectory=packages/python`
// The libraries are the system's, so that no index is needed.
const OFFLINE = ['--no-index', '--no-deps', '--no-build-isolation', '--no-cache-dir']

function createProject() {
  const cwd = mkdtempSync(join(tmpdir(), 'rdma-rpc-python-'))
  onTestFinished(() => rmSync(cwd, { recursive: true }))
  runQuietly([pythonProgram(), '-m', 'venv', '--system-site-packages', '--without-pip', 'environment'], { cwd })
  const python = join(cwd, 'environment/bin/python')
  return {
    cwd,
    pip: ([command, ...args], env) => runQuietly([python, '-m', 'pip', command, ...OFFLINE, ...args], { cwd, env }),
    run: (program) => runQuietly([python, '-I', '-c', program], { cwd }),
    /** Resolves to the link that the gateway and its workers chose. */
    async runExample() {
      const env = { ...process.env, RDMA_RPC_PYTHON: python, PYTHONPATH: '' }
      const gateway = await startGateway([join(ROOT, 'examples/dist/python/gateway.js'), '0'], env)
      await expectPrediction(gateway)
      await gateway.stop()
      return gateway.transport
    },
  }
}

test('a wheel runs the example, and has every link and its types', async () => {
  const project = createProject()
  project.pip(['wheel', SOURCE])
  const wheel = readdirSync(project.cwd).find((name) => name.endsWith('.whl'))
  expect(wheel).toMatch(/^rdma_rpc-[\d.]+-cp311-abi3-linux/)
  project.pip(['install', wheel], { CC: 'false' })
  const files = project.run(
    'import importlib.metadata as m, rdma_rpc.links.rdma.connecting; print(*m.files("rdma-rpc"))',
  )
  expect(files.split(' ')).toEqual(expect.arrayContaining(['rdma_rpc/py.typed', 'rdma_rpc/_native.pyi']))
  expect(await project.runExample()).toBe('shm')
  expect(project.run(firstProgram).trim()).toBe('(768,)')
})

test("an sdist holds the shared C++, and runs the manual's first program", () => {
  const project = createProject()
  const build = `from setuptools import build_meta; build_meta.build_sdist(${JSON.stringify(project.cwd)})`
  runQuietly([pythonProgram(), '-c', build], { cwd: PACKAGE })
  project.pip(['install', readdirSync(project.cwd).find((name) => name.endsWith('.tar.gz'))])
  expect(project.run(firstProgram).trim()).toBe('(768,)')
})

test('an install from a git URL runs the example', async () => {
  const project = createProject()
  project.pip(['install', SOURCE])
  expect(await project.runExample()).toBe('shm')
  expect(project.run(firstProgram).trim()).toBe('(768,)')
})

test('without a compiler it installs, runs over TCP and says what shm:// needs', async () => {
  const project = createProject()
  project.pip(['install', SOURCE], { CC: 'false', CXX: 'false' })
  expect(await project.runExample()).toBe('tcp')
  expect(() => project.run('import asyncio, rdma_rpc; asyncio.run(rdma_rpc.connect("shm://a"))')).toThrow(
    'C++ compiler',
  )
})
