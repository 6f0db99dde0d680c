import { batching } from './batching.js'
import { cards } from './cards.js'
import { channels } from './channels.js'
import { connecting, integrations, pythonPaths } from './comparisons.js'
import { connections } from './connections.js'
import { grants } from './grants.js'
import { grpcClients } from './grpc.js'
import { idle } from './idle.js'
import { largeTransfer } from './large-transfer.js'
import { latency } from './latency.js'
import { oneCore } from './one-core.js'
import { openLoop } from './open-loop.js'
import { batchingOverload, overload, pythonOverload } from './overload.js'
import { production } from './production.js'
import { python } from './python.js'
import { pythonMemory, pythonTransfers } from './python-memory.js'
import { rate } from './rate.js'
import { readWrite } from './read-write.js'
import { releaseCalls, releaseRows } from './release.js'
import { rowCodecs, rows } from './rows.js'
import type { Scenario } from './scenario.js'
import { everyShapes } from './shapes.js'
import { streams } from './streams.js'
import { tensorDelays, tensors, tensorsInHeap } from './tensors.js'
import { timers } from './timers.js'
import { verbs, verbsConnections } from './verbs.js'

/** In running order. */
export const scenarios: readonly Scenario[] = [
  rate,
  latency,
  production,
  openLoop,
  overload,
  timers,
  idle,
  oneCore,
  connections,
  rows,
  rowCodecs,
  releaseCalls,
  releaseRows,
  ...everyShapes,
  streams,
  channels,
  verbs,
  verbsConnections,
  grants,
  readWrite,
  tensors,
  tensorsInHeap,
  tensorDelays,
  largeTransfer,
  cards,
  integrations,
  connecting,
  grpcClients,
  python,
  pythonPaths,
  pythonOverload,
  batching,
  batchingOverload,
  pythonMemory,
  pythonTransfers,
]
