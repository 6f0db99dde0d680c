import {
  Cancellation,
  callOptionNames,
  checkFlag,
  checkInteger,
  checkOptionNames,
  invalid,
  isRecord,
  keepShapeOf,
  type Logger,
  msUntil,
  type RpcError,
  type WatchedOperation,
} from '@rdma-rpc/core'
import type { CallOptions, Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { copyMetadata } from '../messages/metadata.js'
import { maxWindowBytes, type SentOptions } from '../messages/sender.js'
import { bindToContext, runListener } from '../support/callbacks.js'

export interface CancellableCall extends WatchedOperation {
  readonly spec: MethodSpec
}

/** What the options of an outgoing call have set up: its deadline, its signal, and its metadata in both directions. */
export class CallerOptions {
  cancellation: Cancellation | undefined = undefined
  /** While the stub runs, the call has all of its time left, and sending it need not read the clock again. */
  isStarting = true
  windowBytes: number | undefined = undefined
  waitsForReady = false
  retries: number | undefined = undefined
  /** Checked, and out of every user's reach. */
  private metadata: Metadata | undefined = undefined
  /** What middleware has, and may have put anything into. */
  private sharedMetadata: Metadata | undefined = undefined
  private onMetadata: ((reply: Metadata) => void) | undefined = undefined
  private hasReplyMetadata = false

  /** Throws for bad options, and if the call is cancelled already. */
  take(call: CancellableCall, options: CallOptions): void {
    const { name, labels } = call.spec
    if (options === null) throw notARecord(name)
    const { metadata, signal, timeoutMs, parent, onMetadata, waitForReady, streamWindowBytes, retries } = options
    // Behind the reads, which tell V8 the shape, and with it the prototype.
    if (!isRecord(options as unknown)) throw notARecord(name)
    checkOptionNames(name, options, callOptionNames)
    if (
      onMetadata !== undefined ||
      waitForReady !== undefined ||
      streamWindowBytes !== undefined ||
      retries !== undefined
    ) {
      this.takeRare(name, options)
    }
    if (metadata !== undefined) this.metadata = copyMetadata(metadata, labels.metadata)
    if (signal === undefined && timeoutMs === undefined && parent === undefined) return
    this.cancellation = new Cancellation(labels.call, call).watch(options)
  }

  readMetadata(): Metadata {
    this.sharedMetadata ??= { ...this.metadata }
    return this.sharedMetadata
  }

  /** For an attempt that is sent now. */
  toSend({ labels, shape }: MethodSpec): SentOptions | undefined {
    const { windowBytes, sharedMetadata } = this
    // The deadline of a one-way message limits only its wait to be sent.
    const cancellation = shape === 'oneway' ? undefined : this.cancellation
    const timeoutMs =
      cancellation === undefined ? Infinity : this.isStarting ? cancellation.allowedMs : msUntil(cancellation.deadline)
    const metadata = sharedMetadata === undefined ? this.metadata : copyMetadata(sharedMetadata, labels.metadata)
    if (timeoutMs === Infinity && windowBytes === undefined && metadata === undefined) return undefined
    const options: SentOptions = {}
    if (timeoutMs !== Infinity) options.timeoutMs = Math.min(Math.ceil(timeoutMs), Number.MAX_SAFE_INTEGER)
    if (windowBytes !== undefined) options.streamWindowBytes = windowBytes
    if (metadata !== undefined) options.metadata = metadata
    return options
  }

  /** Whether `onMetadata` has not been called yet. */
  get awaitsReplyMetadata(): boolean {
    return this.onMetadata !== undefined && !this.hasReplyMetadata
  }

  onReplyMetadata(metadata: Metadata, logger: Logger, method: string): void {
    const { onMetadata } = this
    this.hasReplyMetadata = true
    if (onMetadata !== undefined) runListener(logger, 'An onMetadata listener', () => onMetadata(metadata), method)
  }

  private takeRare(method: string, { onMetadata, waitForReady, streamWindowBytes, retries }: CallOptions): void {
    if (retries !== undefined) this.retries = checkInteger(`The retries of ${method}`, retries, 0)
    if (waitForReady !== undefined) this.waitsForReady = checkFlag(`The waitForReady of ${method}`, waitForReady)
    if (streamWindowBytes !== undefined) {
      this.windowBytes = checkInteger(`The streamWindowBytes of ${method}`, streamWindowBytes, 1, maxWindowBytes)
    }
    if (onMetadata === undefined) return
    if (typeof onMetadata !== 'function') throw invalid(`The onMetadata of ${method} must be a function.`)
    this.onMetadata = bindToContext(onMetadata)
  }
}
keepShapeOf(CallerOptions)

function notARecord(method: string): RpcError {
  return invalid(`The options of ${method} must be a plain object.`)
}
