import { type Frame, IdTable, performance, type RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { ReceiveWindow } from '../streams/receive-window.js'
import type { CallHost } from './host.js'

export interface RunningCall {
  /** 0 for a one-way message. */
  readonly id: number
  readonly spec: MethodSpec
  onFrame(frame: Frame): void
  onConnectionLost(error: RpcError): void
  abort(error: RpcError): void
  onEnd(listener: () => void): void
}

/** The calls that one connection is serving. */
export class RunningCalls {
  calls = 0
  oneways = 0
  /** Handlers that run on after their call has ended. */
  abandonedHandlers = 0
  /** These two hold only what outlasts the reading of its frame. */
  readonly callsById = new IdTable<RunningCall>(1)
  readonly listedOneways = new Set<RunningCall>()
  /** It opens as the handlers of one-way messages finish. */
  readonly onewayWindow: ReceiveWindow
  /** The last call that waits for its own validation or an earlier call's. */
  private lastTurn: Promise<unknown> | undefined
  /** 0 until a call of the batch asks for it. */
  private batchTime = 0

  constructor(readonly host: CallHost) {
    this.onewayWindow = new ReceiveWindow(host, 0)
  }

  /** When the batch that is being read arrived. Its calls share one reading of the clock. */
  get arrivalTime(): number {
    this.batchTime ||= performance.now()
    return this.batchTime
  }

  onBatch(): void {
    this.batchTime = 0
  }

  get isValidating(): boolean {
    return this.lastTurn !== undefined
  }

  /** Resolves to `input` after the inputs before it, so that handlers start in the order of their calls. */
  inTurn<T>(input: Promise<T>): Promise<T> {
    const turn = this.lastTurn === undefined ? input : this.lastTurn.then(() => input)
    this.lastTurn = turn
    turn.then(() => {
      if (this.lastTurn === turn) this.lastTurn = undefined
    })
    return turn
  }

  count({ id }: RunningCall, change: 1 | -1): void {
    if (id === 0) this.oneways += change
    else this.calls += change
  }

  list(call: RunningCall): void {
    if (call.id === 0) this.listedOneways.add(call)
    else this.callsById.add(call)
  }

  unlist(call: RunningCall): void {
    if (call.id === 0) this.listedOneways.delete(call)
    else this.callsById.delete(call.id)
  }
}
