import { RpcError } from '@rdma-rpc/core'
import type { Service } from '../contract/contract.js'
import { compileService, type MethodSpec, type Signature } from '../contract/method-spec.js'
import { shorten } from '../encoding/faults.js'
import { MethodCost } from '../load/cost-meter.js'
import { HandlerBacklog } from '../load/handler-backlog.js'
import { type Batcher, batchers } from './batching/batcher.js'
import type { Described } from './peer-schemas.js'

export interface Served {
  readonly spec: MethodSpec
  readonly handler: (input: unknown, call: object) => unknown
  readonly cost: MethodCost
  readonly backlog: HandlerBacklog
  readonly batcher: Batcher | undefined
}

/** The services that an endpoint serves. */
export class Registry {
  readonly services = new Map<string, Service>()
  /** Told of each service that is added. */
  readonly watchers = new Set<() => void>()
  private readonly methods = new Map<string, Served>()

  /** Adds all of a service's methods, or none. `handlers` may be an instance of a class. */
  add(service: Service, handlers: object): void {
    const served = compileService(service).map((spec) => this.prepare(spec, handlers))
    if (this.services.has(service.name)) {
      throw new RpcError('ALREADY_EXISTS', `The service ${service.name} has been added already.`)
    }
    this.services.set(service.name, service)
    for (const method of served) this.methods.set(method.spec.name, method)
    for (const watcher of this.watchers) watcher()
  }

  /**
   * Returns the error for the caller if the method is unknown, or defined otherwise there. A schema that the
   * caller has described may differ.
   */
  resolve(theirs: Signature, described?: Described): Served | RpcError {
    const served = this.methods.get(theirs.name)
    if (served === undefined) {
      const remedy = 'Add its service there, or check that both ends are built from one contract.'
      return new RpcError('UNIMPLEMENTED', `The peer serves no method ${theirs.name}. ${remedy}`)
    }
    const ours = served.spec.signature
    const mayDiffer = (side: 'input' | 'output') => described?.[side] && served.spec[side].encoding.description
    const differing = (['shape', 'input', 'output'] as const).find(
      (part) => ours[part] !== theirs[part] && (part === 'shape' || !mayDiffer(part)),
    )
    if (differing === undefined) return served
    return new RpcError(
      'FAILED_PRECONDITION',
      `The ${differing} of ${ours.name} is ${shorten(theirs[differing], 200)} for its caller, but ${ours[differing]} for its handler. Build both ends from one contract.`,
    )
  }

  servesAsIs({ name, input, output }: Signature): boolean {
    const ours = this.methods.get(name)?.spec.signature
    return ours?.input === input && ours.output === output
  }

  private prepare(spec: MethodSpec, handlers: object): Served {
    const handler: unknown = Reflect.get(Object(handlers), spec.key)
    if (typeof handler !== 'function' || handler === Reflect.get(Object.prototype, spec.key)) {
      throw new RpcError('INVALID_ARGUMENT', `The handlers of ${spec.service} lack a function named ${spec.key}.`)
    }
    return {
      spec,
      handler: handler.bind(handlers),
      cost: new MethodCost(),
      backlog: new HandlerBacklog(),
      batcher: batchers.get(handler),
    }
  }
}
