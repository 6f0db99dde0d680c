import { type Expiring, IdTable, performance, RpcError, unwatchDeadline, watchDeadline } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Dispatcher } from '../load/dispatcher.js'
import type { Checked } from '../messages/payload-reader.js'
import type { StreamReceiver } from '../messages/received.js'
import { ReceiveWindow } from '../streams/receive-window.js'
import type { BatchState } from './batching/batch-entry.js'
import type { CallSignal } from './call-signal.js'
import type { CallEndpoint, CallObserver, HandlerHost } from './host.js'
import { Refusal } from './refusal.js'

export type HandlerState = 'unstarted' | 'running' | 'finished'

export interface RunningCall extends Expiring {
  /** 0 for a one-way message. */
  readonly id: number
  readonly spec: MethodSpec
  readonly heldBytes: number
  readonly signal: CallSignal
  readonly handlerState: HandlerState
  readonly batchState: BatchState
  /** Whether it has outlasted the delivery of its message. One that does not enters no table, timer or budget. */
  isListed: boolean
  /** Set only while calls are observed. */
  arrivedAt: number | undefined
  readonly streams: StreamReceiver | undefined
  /** The caller has given the call up. */
  onCancel(isPastDeadline: boolean): void
  onConnectionLost(error: RpcError): void
  abort(error: RpcError): void
  onEnd(listener: () => void): void
}

export interface ServingEndpoint extends CallEndpoint {
  readonly dispatcher: Dispatcher
  readonly orphans: { adopt(call: RunningCall): void }
}

export interface ServingHost extends HandlerHost {
  readonly endpoint: ServingEndpoint
}

/** The calls that one connection is serving, those that wait for their start included. */
export class RunningCalls {
  calls = 0
  oneways = 0
  hasReceivedOneways = false
  /** Handlers that run on after their call has ended. */
  abandonedHandlers = 0
  readonly callsById = new IdTable<RunningCall>(1)
  listedOneways: Set<RunningCall> | undefined = undefined
  /** It opens as the handlers of one-way messages finish. */
  readonly onewayWindow: ReceiveWindow
  /** The last call that waits for its own validation or an earlier call's. */
  private lastTurn: Promise<unknown> | undefined = undefined
  /** 0 until a call of the batch asks for it. */
  private batchTime = 0
  private shedding: Refusal | undefined = undefined

  constructor(readonly host: ServingHost) {
    this.onewayWindow = new ReceiveWindow(host, 0)
  }

  /** When the batch that is being read arrived. Its calls share one reading of the clock. */
  get arrivalTime(): number {
    this.batchTime ||= performance.now()
    return this.batchTime
  }

  get isValidating(): boolean {
    return this.lastTurn !== undefined
  }

  get overloaded(): Refusal {
    this.shedding ??= new Refusal(
      new RpcError(
        'RESOURCE_EXHAUSTED',
        'The server is overloaded, and shed the call because it would have missed its deadline. No handler saw it.',
      ),
    )
    return this.shedding
  }

  onBatch(): void {
    this.batchTime = 0
  }

  /**
   * Resolves to `input` after the inputs before it, so that handlers start in the order of their calls. A call that is
   * cancelled gives up its turn, however long its schema takes.
   */
  inTurn(call: RunningCall, input: Checked | Promise<Checked>): Promise<Checked> {
    const ready = new Promise<Checked>((resolve) => {
      call.signal.follow({ onCancelled: (error) => resolve({ error: error as RpcError }) })
      Promise.resolve(input).then(resolve)
    })
    const turn = this.lastTurn === undefined ? ready : this.lastTurn.then(() => ready)
    this.lastTurn = turn
    turn.then(() => {
      if (this.lastTurn === turn) this.lastTurn = undefined
    })
    return turn
  }

  onArrived(call: RunningCall): void {
    const { counts } = this.host.endpoint
    counts.calls++
    if (counts.observer !== undefined) call.arrivedAt = performance.now()
    if (call.id !== 0) this.calls++
    else {
      this.oneways++
      this.hasReceivedOneways = true
    }
  }

  /** From here on the peer, the timer and the end of the connection can reach the call. */
  list(call: RunningCall): void {
    const { account, closedBy } = this.host
    call.isListed = true
    if (call.id === 0) this.listedOneways = (this.listedOneways ?? new Set<RunningCall>()).add(call)
    else this.callsById.add(call)
    account.add(call.heldBytes)
    if (call.deadline !== Infinity) watchDeadline(call)
    if (closedBy === undefined) return
    if (call.id === 0) this.host.endpoint.orphans.adopt(call)
    else call.onConnectionLost(closedBy)
  }

  onEnded(call: RunningCall, error: RpcError | undefined): void {
    const { counts } = this.host.endpoint
    if (call.id === 0) this.oneways--
    else this.calls--
    counts.end(error !== undefined)
    if (counts.observer !== undefined) report(counts.observer, call, error)
    this.host.noteProgress()
    if (call.isListed) this.unlist(call)
  }

  /** The call is over, and its handler has finished. `credit` is what a one-way message took of its window. */
  onReleased(call: RunningCall, credit: number): void {
    if (call.isListed) this.host.account.add(-call.heldBytes)
    if (call.id === 0) this.onewayWindow.consume(credit)
  }

  private unlist(call: RunningCall): void {
    unwatchDeadline(call)
    if (call.id === 0) this.listedOneways?.delete(call)
    else this.callsById.delete(call.id)
  }
}

function report(observer: CallObserver, { spec, arrivedAt }: RunningCall, error: RpcError | undefined): void {
  observer.onServed(spec.name, error?.code, arrivedAt && performance.now() - arrivedAt)
}
