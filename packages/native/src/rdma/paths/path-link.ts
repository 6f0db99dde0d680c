import type { Link } from '@rdma-rpc/core'
import type { Notice } from '../flow/batch-format.js'
import type { DeviceMemory } from '../memory/device-memory.js'
import type { LinkQueues } from '../queues/link-queues.js'
import type { Route } from './routes.js'

/** What paths use of the RDMA link under each of them. */
export interface PathLink extends Pick<Link, 'start' | 'stats'> {
  readonly route: Route
  readonly queues: LinkQueues
  readonly memory: DeviceMemory
  readonly isEnding: boolean
  onNotice: ((notice: Notice) => void) | undefined
  sendNotice(notice: Notice): void
  /** Destroys the queue pair within the call. */
  abandon(): void
}
