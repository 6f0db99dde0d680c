import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { drawCharts } from './charts.js'
import { formatQuantity } from './quantity.js'
import { openRecord } from './record.js'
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

test('a record replaces the figures of its own kind of machine, and needs its markers', async () => {
  const directory = await mkdtemp(join(tmpdir(), 'record-'))
  onTestFinished(() => rm(directory, { recursive: true }))
  const path = join(directory, 'page.md')
  const page = (host) =>
    `Top\n<!-- figures: host -->\n\n${host}\n<!-- end of figures -->\n<!-- figures: Soft-RoCE -->\nKept\n<!-- end of figures -->`

  await writeFile(path, 'Top')
  await expect(openRecord(path)).rejects.toThrow('add the lines <!-- figures: host -->')
  await writeFile(path, page('Old'))
  await (await openRecord(path))(report)
  expect(await readFile(path, 'utf8')).toBe(page(formatReport(report, 'markdown')))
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
