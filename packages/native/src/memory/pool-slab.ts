import type { PoolMemory } from '@rdma-rpc/core'
import { registerWithDevices } from '../rdma/memory/pool-regions.js'
import { MemfdSlab, type Placement } from './memfd-slab.js'

/** A pool's memory with the addon: the `slab` of its extents is a MemfdSlab. */
export function createPoolSlab(byteLength: number, placement?: Placement): MemfdSlab & PoolMemory {
  const slab = MemfdSlab.create(byteLength, placement)
  // The first view makes a buffer of the whole slab, and a large one sets off a full garbage collection.
  // That should not fall into the first transfer.
  slab.bytes(0, 1)
  return Object.assign(slab, { recycles: true, register: () => registerWithDevices(slab) })
}
