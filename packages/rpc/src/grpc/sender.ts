import type { RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Write } from '../encoding/index.js'
import type { Settings } from '../endpoints/settings.js'
import type { MemoryAccount } from '../load/memory-budget.js'
import { capture, type Encoded } from '../messages/encoded.js'
import { tooLarge, tooMuchUnsent } from '../messages/limits.js'
import type { StreamSignal } from '../messages/received.js'
import type { HandlerSender } from '../messages/sender.js'

/** The HTTP side of a call. */
export interface Responder {
  onOutput(body: Encoded): void
  onMetadata(metadata: Metadata, what: string): void
  onCredit(bytes: number): void
  onInputUnwanted(): void
  /** With a single output, that comes with the end. */
  onEnd(error: RpcError | undefined, output?: Encoded): void
  close(): void
}

/** Hands what the handlers of one connection send to their calls' responses. */
export class GrpcSender implements HandlerSender {
  readonly calls = new Map<number, Responder>()
  readonly maxDepth: number
  lastBytes = 0
  unsentBytes = 0
  private lastId = 0

  constructor(
    private readonly settings: Settings,
    private readonly account: MemoryAccount,
  ) {
    this.maxDepth = settings.maxDepth
  }

  get isOverLimit(): boolean {
    return this.unsentBytes >= this.settings.maxQueuedBytes || this.isOverBudget
  }

  get isOverBudget(): boolean {
    return this.unsentBytes > 0 && !this.account.accepts(0)
  }

  /** Returns the call's id. Ids are even, as those of a native client are. */
  add(call: Responder): number {
    do this.lastId = (this.lastId % 2 ** 29) + 2
    while (this.calls.has(this.lastId))
    this.calls.set(this.lastId, call)
    return this.lastId
  }

  closeCalls(): void {
    for (const call of this.calls.values()) call.close()
  }

  overLimit(): RpcError {
    const { maxQueuedBytes } = this.settings
    return this.unsentBytes < maxQueuedBytes ? this.account.budget.exhausted() : tooMuchUnsent(maxQueuedBytes)
  }

  check({ byteLength }: Encoded): number {
    if (byteLength > this.settings.maxMessageBytes) throw tooLarge(byteLength, this.settings.maxMessageBytes)
    return byteLength
  }

  addParked(bytes: number): void {
    this.unsentBytes += bytes
    this.account.add(bytes)
  }

  sendItem(callId: number, write: Write, value: unknown): undefined {
    this.withBody(write, value, (body) => this.calls.get(callId)?.onOutput(body))
  }

  sendReply(callId: number, write: Write, output: unknown): undefined {
    this.withBody(write, output, (body) => this.calls.get(callId)?.onEnd(undefined, body))
  }

  sendError(callId: number, error: RpcError): void {
    this.calls.get(callId)?.onEnd(error)
  }

  sendRefusal(callId: number, error: RpcError): void {
    this.sendError(callId, error)
  }

  sendMetadata(callId: number, metadata: Metadata, what: string): void {
    this.calls.get(callId)?.onMetadata(metadata, what)
  }

  sendCredit(callId: number, bytes: number): void {
    this.calls.get(callId)?.onCredit(bytes)
  }

  /** The other signals belong to channels, which gRPC lacks. */
  sendSignal(callId: number, signal: StreamSignal): void {
    if (signal === 'stop') this.calls.get(callId)?.onInputUnwanted()
  }

  private withBody(write: Write, value: unknown, use: (body: Encoded) => void): void {
    const body = capture(write, value, this.maxDepth)
    try {
      this.lastBytes = this.check(body)
      use(body)
    } finally {
      body.release()
    }
  }
}
