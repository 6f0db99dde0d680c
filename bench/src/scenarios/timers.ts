import { everyValue } from '../contenders/catalogue.js'
import { percentilesUs } from '../statistics.js'
import { type Figure, figures, type Scenario } from './scenario.js'

export const timers: Scenario = {
  name: 'timers',
  title: 'Lateness of a 1 ms timer under full load, p99',
  async run(stage) {
    const all: Figure[] = []
    for (const pair of await stage.pairs(['rdma-struct', 'shm-struct', ...everyValue, 'socket'])) {
      // Lone calls keep a poller spinning, and a deep pipeline keeps it working: either can starve a timer.
      for (const depth of [1, 128]) {
        const loop = { kind: 'pipelined', depth } as const
        await stage.warmUp({ pair, work: { kind: 'echo' }, loop }, 10)
        await pair.both((end) => end.watchTimer())
        await pair.measure(loop, stage.ms(250))
        const [client, server] = await pair.both(async (end) => percentilesUs(await end.endWatch()).p99)
        all.push(
          ...figures(pair.subject, 'µs', { [`client, depth ${depth}`]: client, [`server, depth ${depth}`]: server }),
        )
      }
    }
    return all
  },
}
