import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { drawCharts } from './charts.js'
import { formatQuantity } from './quantity.js'
import { record } from './record.js'
import { tabulate } from './results.js'
import { formatReport } from './text.js'
import { judge } from './verdicts.js'

const ours = { id: 'shm-value', name: 'rdma-rpc value()', link: 'shm' }
const socket = { id: 'socket', name: 'plain socket', link: 'tcp' }
const runs = [2, 9, 4].map((value) => ({
  latency: [
    { subject: ours, column: 'p50', value, unit: 'µs' },
    { subject: socket, column: 'p50', value: 40, unit: 'µs' },
    { subject: socket, column: 'p99', value: 1500, unit: 'µs' },
  ],
}))
const target = { text: 'p50', scenario: 'latency', figure: ['shm-value', 'p50'], over: ['socket', 'p50'] }
const report = {
  setting: { machine: 'A <fast> & new CPU', clockCostNs: 30, linkNames: { shm: 'shared memory', tcp: 'TCP loopback' } },
  runs: 3,
  tables: [tabulate({ name: 'latency', title: 'Round trip' }, runs)],
  targets: [1 / 8, 1 / 25].map((bound) => judge({ ...target, relation: 'at most', bound }, runs, false)),
  skipped: [],
  failures: [{ scenario: 'rate', run: 2, reason: 'The reply to call 7 is wrong.' }],
}

test('Markdown has the medians with their links, the verdicts and the failures', () => {
  expect(formatReport(report, 'markdown').split('\n')).toEqual(
    expect.arrayContaining([
      '| rdma-rpc value() | shared memory | 4 µs | – |',
      '| plain socket | TCP loopback | 40 µs | 1.5 ms |',
      '| p50 | at most 1/8 | 1/10 | 1/20 to 1/4.44 | yes |',
      '| p50 | at most 1/25 | 1/10 | 1/20 to 1/4.44 | NO |',
      'FAILED rate in run 2: The reply to call 7 is wrong.',
    ]),
  )
})

test('a record replaces only its own figures, and only if the markers and every run are sound', async () => {
  const root = await mkdtemp(join(tmpdir(), 'record-'))
  onTestFinished(() => rm(root, { recursive: true }))
  await mkdir(join(root, 'docs/charts'), { recursive: true })
  const path = join(root, 'page.md')
  const page = (figures) =>
    `Top\n<!-- figures: a -->\n\n${figures}\n\n<!-- end of figures -->\n<!-- figures: b -->\nKept\n<!-- end of figures -->`
  const recording = { parts: [{}, {}], pages: { 'page.md': { a: ({ tables }) => `${tables.length} tables` } } }

  await writeFile(path, 'Top')
  await expect(record(root, recording, expect.unreachable)).rejects.toThrow('add the lines <!-- figures: a -->')
  await writeFile(path, page('Old'))
  await expect(record(root, recording, async () => report)).rejects.toThrow('nothing is recorded')
  expect(await readFile(path, 'utf8')).toBe(page('Old'))
  await record(root, recording, async () => ({ ...report, failures: [] }))
  expect(await readFile(path, 'utf8')).toBe(page('2 tables'))
  expect(await readdir(join(root, 'docs/charts'))).toEqual(['latency.svg'])
})

test('a chart names each link, draws bars to scale and escapes its text', () => {
  const charts = drawCharts(report)
  expect([...charts.keys()]).toEqual(['latency.svg'])
  const svg = charts.get('latency.svg')
  expect(svg).toMatch(/rdma-rpc value\(\).*\n.*shared memory.*\n.*class="ours".* width="35"/)
  expect(svg).toMatch(/plain socket.*\n.*TCP loopback.*\n.*class="other".* width="350"/)
  expect(svg).not.toContain('<fast>')
})

test.each([
  [0.4237, 'µs', '0.424 µs'],
  [999.7, 'µs', '1 ms'],
  [1_834_000, '/s', '1.83 M/s'],
  [2.5e9, 'B/s', '2.5 GB/s'],
  [64 * 2 ** 20, 'B', '64 MiB'],
  [2 ** 30, 'B', '1 GiB'],
  [1023, 'B', '1023 B'],
  [-2048, 'B', '-2 KiB'],
  [150, '%', '150%'],
])('%d %s reads %s', (value, unit, text) => {
  expect(formatQuantity(value, unit)).toBe(text)
})
