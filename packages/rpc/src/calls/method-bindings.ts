// A `bind` message gives a method an id on one connection. These two tables are where each end keeps that binding, with
// the reader of the payload that it receives.
import { protocolError, RpcError } from '@rdma-rpc/core'
import type { MethodSpec, Signature } from '../contract/method-spec.js'
import type { Encoding } from '../encoding/index.js'
import { PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedSchemas } from '../messages/received.js'
import type { CallerHost, CallHost } from './host.js'
import { type Described, DescriptionQuota, outputAsDescribed, reconcile } from './peer-schemas.js'
import { Refusal } from './refusal.js'
import type { Registry, Served } from './registry.js'

const maxMethodIds = 2 ** 16
/** A service's name, a slash and a method's name. */
const maxNameLength = 513
const maxBindingBytes = 16 * 1024 * 1024
/** Roughly the heap that a binding takes beside its text. */
const bindingHeapBytes = 512
/** What an ordinary client's bindings take is part of a connection's fixed cost, and not of the memory budget. */
const uncountedBytes = 256 * 1024

export interface CalledMethod {
  readonly spec: MethodSpec
  readonly id: number
  readonly output: PayloadReader
}

/** The methods that this end has called. */
export class OwnBindings {
  private readonly ids = new Map<string, number>()
  private readonly methods = new WeakMap<MethodSpec, CalledMethod>()
  private latest: CalledMethod | undefined = undefined
  /** By method id: the handler's output, where it differs from ours. */
  private described: Map<number, Described | undefined> | undefined = undefined
  private readonly quota = new DescriptionQuota()

  constructor(private readonly host: CallerHost) {}

  /** The first use of a method binds it. */
  get(spec: MethodSpec): CalledMethod {
    if (this.latest?.spec !== spec) this.latest = this.methods.get(spec) ?? this.add(spec)
    return this.latest
  }

  onDescribed(id: number, schemas: ReceivedSchemas): void {
    this.described ??= new Map()
    if (id >= this.ids.size || this.described.has(id)) {
      throw protocolError(`it may not describe the method id ${id}`)
    }
    this.described.set(id, this.quota.take(schemas))
  }

  private add(spec: MethodSpec): CalledMethod {
    const id = this.ids.get(spec.signatureKey) ?? this.bind(spec)
    const payload = outputAsDescribed(spec.output, () => this.described?.get(id))
    const output = new PayloadReader(payload, this.host.source, 'INTERNAL', `The output of ${spec.name}`)
    const method = { spec, id, output }
    this.methods.set(spec, method)
    return method
  }

  private bind(spec: MethodSpec): number {
    const id = this.ids.size
    if (id === maxMethodIds) {
      throw new RpcError('RESOURCE_EXHAUSTED', `One connection can call at most ${maxMethodIds} different methods.`)
    }
    this.host.sender.sendBinding(id, spec)
    this.ids.set(spec.signatureKey, id)
    return id
  }
}

export interface ServedMethod extends Served {
  readonly input: PayloadReader
}

interface PeerBinding {
  readonly signature: Signature
  /** Kept only if it may be needed. */
  readonly described: Described | undefined
  resolved: ServedMethod | Refusal | undefined
  /** How many services there were then. A refusal is looked at again once there are more. */
  services: number
}

/** The methods that the peer has bound. */
export class PeerBindings {
  private readonly bindings: PeerBinding[] = []
  private readonly quota = new DescriptionQuota()
  private bindingBytes = 0
  private countedBytes = 0

  constructor(
    private readonly host: CallHost & {
      readonly sender: { sendDescription(methodId: number, output: Encoding): void }
    },
    private readonly registry: Registry,
  ) {}

  onBind(methodId: number, signature: Signature, schemas: ReceivedSchemas): void {
    if (methodId !== this.bindings.length) throw protocolError('it bound a method id out of order')
    this.bindingBytes += schemas.byteLength
    if (signature.name.length > maxNameLength || this.bindingBytes > maxBindingBytes) {
      throw protocolError('the names of its methods are too long')
    }
    const described = this.registry.servesAsIs(signature) ? undefined : this.quota.take(schemas)
    this.bindings.push({ signature, described, resolved: undefined, services: -1 })
    const { account } = this.host
    const moreBytes = this.bindingBytes + this.bindings.length * bindingHeapBytes - uncountedBytes - this.countedBytes
    if (moreBytes <= 0) return
    if (!account.accepts(moreBytes)) throw account.budget.exhausted()
    account.add(moreBytes)
    this.countedBytes += moreBytes
  }

  close(): void {
    this.host.account.add(-this.countedBytes)
    this.bindings.length = 0
  }

  get(methodId: number): ServedMethod | Refusal {
    const binding = this.bindings[methodId]
    if (binding === undefined) throw protocolError(`it called the method id ${methodId} without binding it`)
    if (binding.services !== this.registry.services.size) this.resolve(binding, methodId)
    return binding.resolved as ServedMethod | Refusal
  }

  private resolve(binding: PeerBinding, methodId: number): void {
    const { resolved } = binding
    binding.services = this.registry.services.size
    if (resolved !== undefined && !(resolved instanceof Refusal)) return
    const method = this.serve(binding, methodId)
    if (!(method instanceof RpcError)) binding.resolved = method
    else if (resolved?.error.message !== method.message) binding.resolved = new Refusal(method)
  }

  private serve({ signature, described }: PeerBinding, methodId: number): ServedMethod | RpcError {
    const served = this.registry.resolve(signature, described)
    if (served instanceof RpcError) return served
    const { spec } = served
    const payload = reconcile(spec, signature, described)
    if (payload instanceof RpcError) return payload
    if (signature.output !== spec.signature.output) this.host.sender.sendDescription(methodId, spec.output.encoding)
    const input = new PayloadReader(payload, this.host.source, 'INVALID_ARGUMENT', `The input of ${spec.name}`)
    return { ...served, input }
  }
}
