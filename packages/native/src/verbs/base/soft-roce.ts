// Where Soft-RoCE differs from a card, and the workarounds. No card runs any of them.
import { RpcError } from '@rdma-rpc/core'
import type { DeviceAttributes } from './bindings.js'

const softRoceVendorId = 0xffffff

export function isSoftRoce({ vendorId }: DeviceAttributes): boolean {
  return vendorId === softRoceVendorId
}

/** Soft-RoCE checks an access against the bounds of the window's region, and never against the window's own. */
export function keepsWindowBounds(attributes: DeviceAttributes): boolean {
  return !isSoftRoce(attributes)
}

/** Soft-RoCE checks a shared receive's key in the domain of the queue pair, where the standard says the queue's own. */
export function sharesReceivesAcrossDomains(attributes: DeviceAttributes): boolean {
  return !isSoftRoce(attributes)
}

const maxReadAttempts = 16

/** Repeats `read` until its answer has arrived in `sink`. See `Canary`. */
export async function readUntilAnswered(sink: Uint8Array, read: () => Promise<void>): Promise<void> {
  for (let attempt = 0; attempt < maxReadAttempts; attempt++) {
    const canary = new Canary(sink)
    try {
      await read()
      if (!canary.isUntouched) return
    } finally {
      canary.remove()
    }
  }
  throw new RpcError('UNAVAILABLE', `A read got no data in ${maxReadAttempts} attempts. Check the network for loss.`)
}

/** Marks `result` before an atomic is posted. Its outcome throws unless the answer has replaced the mark. */
export function expectAtomicAnswer(result: Uint8Array, deviceName: string): () => void {
  const canary = new Canary(result)
  return () => {
    if (!canary.isUntouched) return
    // Unlike a READ, it cannot be repeated.
    const why = `${deviceName} lost its result, as Soft-RoCE can when the network drops packets`
    throw new RpcError('UNAVAILABLE', `An atomic operation may have taken effect, but ${why}. Read the value to see.`)
  }
}

/** Every MTU is a multiple of it. */
const packetUnitBytes = 256
const mostBytes = 8

/**
 * Shows whether the answer to a READ or an atomic has arrived. After packet loss Soft-RoCE can report success without
 * it: it takes the acknowledgement of an earlier request for the answer, or gives up halfway and sets no status.
 * Packets are placed in order, so it is enough to mark bytes that the last one overwrites.
 */
class Canary {
  private readonly place: Uint8Array
  private readonly mark: number[]
  private readonly covered: number[]

  /** Overwrites the end of `sink`. */
  constructor(sink: Uint8Array) {
    this.place = sink.subarray(-Math.min(mostBytes, ((sink.length - 1) % packetUnitBytes) + 1))
    this.mark = Array.from(this.place, () => Math.floor(Math.random() * 256))
    this.covered = Array.from(this.place)
    this.place.set(this.mark)
  }

  /** Also true, by chance, of an answer that ends as the mark does. */
  get isUntouched(): boolean {
    return this.mark.every((byte, index) => this.place[index] === byte)
  }

  /** Puts back what the mark covered, unless an answer has replaced it. */
  remove(): void {
    if (this.isUntouched) this.place.set(this.covered)
  }
}
