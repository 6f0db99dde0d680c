import { keepShapeOf, RpcError } from '@rdma-rpc/core'
import type { Middleware, MiddlewareCall } from '../api/calls.js'
import { handled, keepResolvers, resolvers } from '../support/promises.js'
import { callsAreObserved, publishCall } from './diagnostics.js'

/** Hears once how something has ended: a middleware of what it encloses, and a call of its whole chain. */
export interface Outcome {
  succeed(): void
  fail(thrown: unknown): void
}

export interface ChainedCall extends Outcome {
  readonly view: MiddlewareCall
  /** Whether a middleware has assigned the output. */
  readonly isAnswered: boolean
  clearOutput(): void
  /** What the chain encloses: sending the call, or running its handler. It never throws. */
  runCore(outcome: Outcome): void
}

type Layer = (call: ChainedCall, outcome: Outcome) => void

/** An endpoint's middleware, composed once. Without any, `run` is a direct call of the core. */
export class MiddlewareChain {
  private readonly outermost: Layer
  /** Subscribers of the diagnostics channels act as one more middleware, and cost nothing while there are none. */
  private readonly observed: Layer

  constructor(use: readonly Middleware<MiddlewareCall>[]) {
    this.outermost = use.reduceRight(enclose, (call, outcome) => call.runCore(outcome))
    this.observed = enclose(this.outermost, publishCall)
  }

  run(call: ChainedCall): void {
    if (callsAreObserved()) this.observed(call, call)
    else this.outermost(call, call)
  }
}

function enclose(inner: Layer, middleware: Middleware<MiddlewareCall>): Layer {
  return (call, outer) => new Step(call, outer, inner).run(middleware)
}

const succeeded = Promise.resolve()

/** One middleware around one call. It can replace an error, but cannot turn one into a success. */
class Step implements Outcome {
  /** Of what `next` starts. */
  private state: 'unstarted' | 'running' | 'succeeded' | 'failed' = 'unstarted'
  private error: unknown = undefined
  private hasReturned = false
  private promise: Promise<unknown> | undefined = undefined
  private resolve: ((value: undefined) => void) | undefined = undefined
  private reject: ((error: unknown) => void) | undefined = undefined

  constructor(
    private readonly call: ChainedCall,
    /** Undefined once it has been told. */
    private outer: Outcome | undefined,
    private readonly inner: Layer,
  ) {}

  run(middleware: Middleware<MiddlewareCall>): void {
    let returned: Promise<void>
    try {
      returned = Promise.resolve(middleware(this.call.view, this.next.bind(this)))
    } catch (thrown) {
      returned = Promise.reject(thrown)
    }
    returned.then(this.onReturned.bind(this), this.onThrown.bind(this))
  }

  succeed(): void {
    this.state = 'succeeded'
    this.resolve?.(undefined)
    if (this.hasReturned) this.takeOuter()?.succeed()
  }

  fail(thrown: unknown): void {
    this.state = 'failed'
    this.error = thrown
    this.call.clearOutput()
    if (this.promise !== undefined) handled(this.promise)
    this.reject?.(thrown)
    if (this.hasReturned) this.takeOuter()?.fail(thrown)
  }

  private next(): Promise<void> {
    if (this.state !== 'unstarted' || this.hasReturned) {
      return handled(Promise.reject(this.misuse('called next() twice, or after it had returned')))
    }
    this.state = 'running'
    this.inner(this.call, this)
    return this.promiseOfInner()
  }

  private promiseOfInner(): Promise<void> {
    if (this.state === 'succeeded') return succeeded
    if (this.state === 'failed') return handled(Promise.reject(this.error))
    this.promise = new Promise(keepResolvers)
    this.resolve = resolvers.resolve
    this.reject = resolvers.reject
    return this.promise as Promise<void>
  }

  private onReturned(): void {
    const { state } = this
    this.hasReturned = true
    if (state === 'running') return
    if (state === 'failed') this.takeOuter()?.fail(this.error)
    else if (state === 'succeeded' || this.call.isAnswered) this.takeOuter()?.succeed()
    else this.onThrown(this.misuse('returned without calling next(). Throw an RpcError, or assign call.output'))
  }

  private onThrown(thrown: unknown): void {
    this.hasReturned = true
    this.takeOuter()?.fail(thrown)
  }

  private takeOuter(): Outcome | undefined {
    const { outer } = this
    this.outer = undefined
    return outer
  }

  private misuse(what: string): RpcError {
    return new RpcError('INTERNAL', `A middleware of ${this.call.view.method} ${what}.`)
  }
}
keepShapeOf(Step)
