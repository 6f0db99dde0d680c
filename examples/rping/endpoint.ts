// The protocol of rdma-core's rping. One ping is two exchanges, each begun by the client with an advertisement:
//   1. The client advertises a buffer that holds a C string. The server reads it, and answers.
//   2. The client advertises a second buffer. The server writes the string into it, and answers.
// An answer is as long as an advertisement, and its bytes mean nothing.
import type { Block, Pool } from 'rdma-rpc'
import type { CmId, Completion, MemoryAccess, MemoryRegion, QueuePair, RemoteAddress } from 'rdma-rpc/verbs'

export const DEFAULT_PORT = 7174
export const MAX_PING_BYTES = 65_535

/** Big-endian: the address in 8 bytes, then the rkey and the length in 4 each. */
const MESSAGE_BYTES = 16

export interface Advertisement extends RemoteAddress {
  length: number
}

export interface Memory {
  bytes: Buffer
  region: MemoryRegion
}

export class RequestFailed extends Error {
  constructor(readonly completion: Completion) {
    super(`A ${completion.operation} completed with ${completion.status}.`)
  }
}

/** One end of a connection, with one request at a time in each direction. */
export class Endpoint {
  readonly queuePair: QueuePair
  private readonly blocks: Block[] = []
  private inbox!: Memory
  private outbox!: Memory

  constructor(
    id: CmId,
    private readonly pool: Pool,
  ) {
    const context = id.verbs
    if (context === undefined) throw new Error('The id is not bound to a device.')
    this.queuePair = id.createQueuePair({
      protectionDomain: context.createProtectionDomain(),
      sendCompletions: context.createCompletionQueue(1),
      receiveCompletions: context.createCompletionQueue(1),
      sendDepth: 1,
      receiveDepth: 1,
    })
  }

  /** Must precede `connect` and `accept`, so that the first message finds a receive. */
  async prepare(): Promise<void> {
    this.outbox = await this.allocate(MESSAGE_BYTES, {})
    this.inbox = await this.allocate(MESSAGE_BYTES, { localWrite: true })
    this.queuePair.postReceive({ id: 0, region: this.inbox.region })
  }

  async allocate(length: number, access: MemoryAccess): Promise<Memory> {
    const block = this.pool.tryAlloc(length)
    if (block === undefined) throw new Error('The pool is full.')
    this.blocks.push(block)
    const { buffer, byteOffset } = block.view(Uint8Array)
    return {
      bytes: Buffer.from(buffer, byteOffset, length),
      region: await this.queuePair.protectionDomain.register(block, access),
    }
  }

  /** Without a region, it sends an answer. */
  async send(advertised?: MemoryRegion): Promise<void> {
    const { bytes, region } = this.outbox
    bytes.writeBigUInt64BE(advertised?.addr ?? 0n, 0)
    bytes.writeUInt32BE(advertised?.rkey ?? 0, 8)
    bytes.writeUInt32BE(advertised?.length ?? 0, 12)
    this.queuePair.postSend({ id: 0, region })
    await this.sent()
  }

  /** Waits for the request in the send queue. */
  async sent(): Promise<void> {
    check(await this.queuePair.sendCompletions.next())
  }

  async receive(): Promise<Advertisement> {
    const { byteLength } = check(await this.queuePair.receiveCompletions.next())
    if (byteLength !== MESSAGE_BYTES) throw new Error(`The peer is no rping: it sent ${byteLength} bytes.`)
    const { bytes, region } = this.inbox
    const message = { addr: bytes.readBigUInt64BE(0), rkey: bytes.readUInt32BE(8), length: bytes.readUInt32BE(12) }
    this.queuePair.postReceive({ id: 0, region })
    return message
  }

  /** The domain takes its regions and the queue pair with it. */
  close(): void {
    const { protectionDomain, sendCompletions, receiveCompletions } = this.queuePair
    for (const resource of [protectionDomain, sendCompletions, receiveCompletions]) resource.close()
    for (const block of this.blocks) block.release()
  }
}

/** The bytes before the first zero. */
export function cString(bytes: Buffer): string {
  const end = bytes.indexOf(0)
  return bytes.toString('latin1', 0, end === -1 ? bytes.length : end)
}

function check(completion: Completion): Completion {
  if (completion.status !== 'SUCCESS') throw new RequestFailed(completion)
  return completion
}
