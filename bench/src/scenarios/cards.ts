import { fileURLToPath } from 'node:url'
import { CARDS, RATE_MBIT, run } from '../cards/contract.js'
import { isInstalled } from '../limits/tool.js'
import type { Scenario } from './scenario.js'

const pathOf = (relative: string): string => fileURLToPath(new URL(relative, import.meta.url))

export const cards: Scenario = {
  name: 'cards',
  title: `Several cards: two lab guests with Soft-RoCE, on cables of ${RATE_MBIT} Mbit/s`,
  once: true,
  obstacle({ emulated, remote }) {
    if (emulated || remote) return 'it boots guests of its own'
    return isInstalled('qemu-system-x86_64') ? undefined : 'the lab is not set up: run `npm run lab -- true` once'
  },
  async run() {
    const lab = [
      pathOf('../../../tools/lab.js'),
      '--no-build',
      '--memory',
      '1024',
      '--cards',
      `${CARDS}`,
      '--rate',
      `${RATE_MBIT}`,
    ]
    const programs = ['--peer', '"$BENCH_NODE" "$BENCH_SERVER"', process.execPath, pathOf('../cards/client.js')]
    const env = { ...process.env, BENCH_NODE: process.execPath, BENCH_SERVER: pathOf('../cards/server.js') }
    const { stdout, stderr } = await run(process.execPath, [...lab, ...programs], { env })
    process.stderr.write(stderr.replace(/^(?!.*path is down).*\n/gm, ''))
    return JSON.parse(stdout.trim().split('\n').at(-1) ?? '')
  },
}
