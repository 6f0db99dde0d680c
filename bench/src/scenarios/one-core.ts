import { readFileSync } from 'node:fs'
import { isInstalled } from '../limits/tool.js'
import { compareLatency } from './latency.js'
import type { Scenario } from './scenario.js'

export const oneCore: Scenario = {
  name: 'one-core',
  title: 'Round trip of a small call, both ends pinned to one core',
  obstacle({ remote }) {
    if (remote) return 'both ends must be on one host'
    return isInstalled('taskset') ? undefined : 'taskset is not installed'
  },
  run(stage) {
    const core = Number(/^Cpus_allowed_list:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'latin1'))?.[1] ?? 0)
    return stage.withOwnPairs(['rdma-value', 'shm-value', 'socket'], (pairs) => compareLatency(stage, pairs), core)
  },
}
