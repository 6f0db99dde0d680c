import { availableParallelism } from 'node:os'
import type { Subject } from '../contenders/catalogue.js'
import { isInstalled } from '../limits/tool.js'
import { ucxMessagesPerSecond, ucxRoundTripUs } from '../limits/ucx-perftest.js'
import { figures, type Scenario } from './scenario.js'

const subject: Subject = { id: 'ucx', name: 'ucx_perftest', link: 'shm' }

export const ucx: Scenario = {
  name: 'ucx',
  title: 'The limit of shared memory: 64-byte UCX active messages, in C and without RPC',
  obstacle({ remote }) {
    if (remote) return 'both ends must be on one host'
    if (availableParallelism() < 2) return 'its two ends spin, and need a core each'
    return isInstalled('ucx_perftest') ? undefined : 'ucx_perftest is not installed'
  },
  run: async () => [
    ...figures(subject, 'µs', { 'p50 round trip': await ucxRoundTripUs() }),
    ...figures(subject, '/s', { 'messages one way': await ucxMessagesPerSecond() }),
  ],
}
