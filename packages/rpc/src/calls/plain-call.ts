import { type Frame, FrameType, type RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Session } from '../session/session.js'
import type { Message } from '../wire/message.js'
import { connectionLost, type OpenCall, unexpectedFrame } from './caller.js'
import { decodeFailure, fromCall, unsendable } from './failure.js'
import { decode, outputOf, undecodable, validate, whenChecked } from './validation.js'

let lastResolve: (value: unknown) => void
let lastReject: (error: unknown) => void

/** One executor for all promises, where an arrow function would be allocated for each. */
function keepResolvers(resolve: (value: unknown) => void, reject: (error: unknown) => void): void {
  lastResolve = resolve
  lastReject = reject
}

/** A request and its response without options, middleware or retries: the path that every nanosecond is counted on. */
export class PlainCall implements OpenCall {
  private waiting: Message | undefined

  private constructor(
    private readonly session: Session,
    private readonly spec: MethodSpec,
    readonly id: number,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  static start(session: Session, spec: MethodSpec, input: unknown): Promise<unknown> {
    const { caller, outbox, tally } = session
    const promise = new Promise(keepResolvers)
    const call = new PlainCall(session, spec, caller.calls.nextId(), lastResolve, lastReject)
    caller.calls.add(call)
    tally.calls++
    try {
      const waiting = outbox.send(FrameType.call, caller.methodIdOf(spec), call.id, spec.input.encoding, input)
      if (waiting !== undefined) call.awaitSending(waiting)
    } catch (error) {
      call.failToSend(error)
    }
    if (caller.calls.size === 1) outbox.flushNow()
    else outbox.flushSoon()
    return promise
  }

  onFrame(frame: Frame): void {
    if (frame.type === FrameType.reply) {
      this.end()
      this.receive(frame)
    } else if (frame.type === FrameType.error) {
      const failure = decodeFailure(frame, this.spec, this.session.source)
      this.end()
      Promise.resolve(failure).then((error) => this.fail(error))
    } else if (frame.type !== FrameType.metadata) throw unexpectedFrame(frame, this.spec)
  }

  onConnectionLost(error: RpcError): void {
    this.end()
    this.fail(connectionLost(this.spec, error))
  }

  private receive(frame: Frame): void {
    const { output, name } = this.spec
    let value: unknown
    try {
      value = decode(output, frame, this.session.source)
    } catch (cause) {
      this.fail(undecodable(outputOf(name), cause))
      return
    }
    if (output.schema === undefined) this.succeed(value)
    else this.succeedIfValid(validate(output.schema, value, outputOf(name)))
  }

  private succeedIfValid(checking: ReturnType<typeof validate>): void {
    whenChecked(checking, (checked) =>
      checked.error === undefined ? this.succeed(checked.value) : this.fail(checked.error),
    )
  }

  private awaitSending(message: Message): void {
    this.waiting = message
    message.onSettled = (error) => {
      if (error !== undefined && !this.session.isClosed) this.failToSend(error)
    }
  }

  private failToSend(cause: unknown): void {
    this.end()
    this.fail(unsendable(`The input of ${this.spec.name}`, cause))
  }

  private end(): void {
    this.waiting?.drop()
    this.session.caller.remove(this)
  }

  private succeed(value: unknown): void {
    this.session.tally.endedCalls++
    this.resolve(value)
  }

  private fail(error: RpcError): void {
    this.session.tally.end(true)
    this.reject(fromCall(error))
  }
}
