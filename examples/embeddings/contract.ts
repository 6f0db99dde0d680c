import { method, service, struct, value } from 'rdma-rpc'

export const ROWS = 10_000
export const DIMENSIONS = 128

export const Embeddings = service('Embeddings', {
  /** `vectors` holds one row for each id, end to end. Being idempotent, a lookup may be retried on another worker. */
  lookup: method(struct({ ids: 'u32[]' }), struct({ worker: 'u32', vectors: 'f32[]' }), {
    idempotent: true,
    errors: { unknownId: value<{ id: number }>() },
  }),
})

/** Stands in for trained weights, and lets a client check what it gets. */
export function weight(id: number, dimension: number): number {
  return id + dimension / DIMENSIONS
}
