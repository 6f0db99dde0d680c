import { type Block, type Peer, type Pool, type ReadableRegion, RpcError } from 'rdma-rpc'
import { TABLE } from './contract.js'
import { decodeSlot, type Entry, offsetsOf, SLOT_BYTES } from './slot.js'

/** Looks keys up with one-sided reads: over RDMA and shared memory, the server runs no code for them. */
export class TableReader {
  /** Reads that overlapped a write, and were repeated. */
  tornReads = 0

  constructor(
    private readonly server: Peer,
    private readonly pool: Pool,
    private readonly patienceMs = 5000,
  ) {}

  async get(key: string): Promise<string | undefined> {
    // A region is valid on one connection, so it is looked up afresh in case of a reconnect.
    const table = this.server.region(TABLE, 'r')
    const scratch = await this.pool.alloc(SLOT_BYTES, { zero: false })
    try {
      for (const offset of offsetsOf(key, table.byteLength)) {
        const entry = await this.readWhole(table.subspan(offset, SLOT_BYTES), scratch)
        if (entry.key === '') break
        if (entry.key === key) return entry.text
      }
      return undefined
    } finally {
      scratch.release()
    }
  }

  private async readWhole(slot: ReadableRegion, scratch: Block): Promise<Entry> {
    const deadline = performance.now() + this.patienceMs
    do {
      await this.server.read(slot, scratch)
      const entry = decodeSlot(scratch.view(Uint8Array))
      if (entry) return entry
      this.tornReads++
    } while (performance.now() < deadline)
    throw new RpcError('DATA_LOSS', `A slot stayed torn for ${this.patienceMs} ms: the server stopped amid a write.`)
  }
}
