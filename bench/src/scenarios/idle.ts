import { performance } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { everyValue } from '../contenders/catalogue.js'
import { loneCalls } from './latency.js'
import { figures, type Scenario } from './scenario.js'

export const idle: Scenario = {
  name: 'idle',
  title: 'Share of a core while connected and idle, just after a burst of calls',
  async run(stage) {
    const pairs = await stage.pairs([...everyValue, 'socket'])
    for (const pair of pairs) await stage.warmUp(loneCalls(pair), 10)
    await sleep(stage.ms(100))
    const rows = pairs.map(async (pair) => {
      const [client, server] = await pair.both(async (end) => {
        const before = await end.usage()
        const start = performance.now()
        await sleep(stage.ms(1000))
        const elapsedUs = (performance.now() - start) * 1000
        return (100 * ((await end.usage()).cpuUs - before.cpuUs)) / elapsedUs
      })
      return figures(pair.subject, '%', { client, server })
    })
    return (await Promise.all(rows)).flat()
  },
}
