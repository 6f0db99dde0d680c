import type { RemoteKey, TransferRange } from './link.js'

export function keyOf({ key, offset }: TransferRange): RemoteKey {
  return { addr: key.addr + BigInt(offset), rkey: key.rkey }
}

/** Rejects with the first failure, but only once all operations have ended: the others still touch their memory. */
export function allEnded(operations: readonly Promise<unknown>[]): Promise<void> {
  if (operations.length === 1) return operations[0] as Promise<void>
  return Promise.allSettled(operations).then((outcomes) => {
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
  })
}
