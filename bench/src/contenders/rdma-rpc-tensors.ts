// The ways of sending a tensor that only rdma-rpc has, and tensors as results and as items.
import {
  createPool,
  type Handlers,
  method,
  move,
  type Peer,
  type Pool,
  type Span,
  service,
  stream,
  value,
} from 'rdma-rpc'
import { digest, floatsOf } from '../load/payloads.js'
import type { Tensors } from './contender.js'

/** Room for twice the four inputs in flight, as a server should have. */
export const POOL_BYTES = 160 * 2 ** 20

export const tensorService = service('tensors', {
  download: method(value<number>(), value<Float32Array>()),
  items: method(value<{ bytes: number; count: number }>(), stream(value<Float32Array>())),
  take: method(value<Span>(), value<number>()),
})

export const tensorHandlers: Handlers<typeof tensorService, undefined> = {
  download: (bytes) => floatsOf(bytes),
  items: ({ bytes, count }) => Array<Float32Array>(count).fill(floatsOf(bytes)),
  take: (block) => digest(block.view(Uint8Array)),
}

/** Its pool and blocks last as long as the process. */
export function tensorSource(peer: Peer): (bytes: number) => Promise<Tensors> {
  const bySize = new Map<number, Tensors>()
  let pool: Pool | undefined
  return async (bytes) => {
    pool ??= await createPool({ bytes: POOL_BYTES })
    const tensors = bySize.get(bytes) ?? (await tensorsOf(peer, pool, bytes))
    bySize.set(bytes, tensors)
    return tensors
  }
}

async function tensorsOf(peer: Peer, pool: Pool, bytes: number): Promise<Tensors> {
  const client = peer.client(tensorService)
  const block = await pool.alloc(bytes)
  block.view(Float32Array).set(floatsOf(bytes))
  return {
    download: () => client.download(bytes),
    items: (count) => client.items({ bytes, count }),
    sendSpan: () => client.take(block),
    async sendMoved(fill) {
      const moved = await pool.alloc(bytes, { zero: false })
      fill(moved.view(Float32Array))
      return client.take(move(moved))
    },
  }
}
