// Runs the built program very briefly. Its figures must exist, and may be anything.
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'

const MAIN = fileURLToPath(new URL('../dist/main.js', import.meta.url))
const bench = (...args) => promisify(execFile)(process.execPath, [MAIN, ...args])
const briefly = async (...args) => JSON.parse((await bench('--json', '--runs=1', '--scale=0.01', ...args)).stdout)

test('every contender answers correctly, and the targets find their figures', { timeout: 180_000 }, async () => {
  const only = ['rate', 'latency', 'production', 'timers', 'idle', 'streams', 'channels', 'grants', 'read-write']
  const contenders = [
    'shm-struct',
    'shm-value',
    'tcp-value',
    'unix-socket',
    'socket',
    'zeromq',
    'birpc',
    'capnweb',
    'grpc',
  ]
  const features = ['plain', 'production', 'deadline', 'signal', 'middleware', 'balanced'].map((name) => `shm-${name}`)
  const report = await briefly(`--only=${only}`, `--with=${contenders},${features},zeromq-ipc`)

  expect(report.failures).toEqual([])
  expect(report.tables.map(({ scenario }) => scenario)).toEqual(only)
  expect(report.tables[0].rows.map(({ id }) => id)).toEqual(contenders)
  const targets = report.targets.filter(({ scenario, softRoce }) => only.includes(scenario) && !softRoce)
  expect(new Set(targets.map(({ scenario }) => scenario))).toEqual(new Set(only))
  expect(targets.filter(({ holds }) => holds === null)).toEqual([])
})

test('every kind of payload and every feature arrives right, beside its peer', { timeout: 300_000 }, async () => {
  const only = ['shapes-shm', 'shapes-tcp', 'shapes-threads', 'integrations', 'connecting']
  const report = await briefly(`--only=${only}`, '--sizes=usual')

  expect(report.failures).toEqual([])
  expect(report.tables.map(({ scenario }) => scenario)).toEqual(only)
  expect(report.targets.filter(({ holds, figure }) => holds === null && figure.includes('usual'))).toEqual([])
})

test('--connect measures the servers of --serve, on the link that it names', async () => {
  const host = spawn(process.execPath, [MAIN, '--serve', 'tcp://127.0.0.1:0'], { stdio: ['ignore', 'pipe', 'inherit'] })
  onTestFinished(() => void host.kill())
  const [address] = /tcp:\S+/.exec(await once(host.stdout, 'data'))
  const report = await briefly('--connect', address, '--only=latency,one-core', '--with=shm-value,tcp-value,socket')

  expect(report.tables[0].rows.map(({ id }) => id)).toEqual(['tcp-value', 'socket'])
  expect(report.skipped).toEqual([{ scenario: 'one-core', reason: 'both ends must be on one host' }])
})

test.each([
  [['--only', 'latancy'], 'does not know "latancy". Choose from rate, latency'],
  [['--runs', '1.5'], '--runs takes a whole number'],
  [['--serve', 'tcp://0.0.0.0:1'], 'Name one address of this host'],
])('%j is refused with the reason', async (args, reason) => {
  await expect(bench(...args)).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining(reason) })
})
