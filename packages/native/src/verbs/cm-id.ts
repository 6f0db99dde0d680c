import { suggestAddresses } from './base/addresses.js'
import {
  type DeviceAttributes,
  type EventChannelHandle,
  type IdAttributes,
  type IdHandle,
  type NativeCmEvent,
  verbs,
} from './base/bindings.js'
import { maxMessageBytesOf } from './base/open-device.js'
import type { ChannelIds } from './channel-ids.js'
import { checkParameters, checkPrivateData, type Depths } from './connection-parameters.js'
import type { VerbsContext } from './context.js'
import { handleOf, Lifetime, lifetimeOf, VerbsObject } from './lifetime.js'
import { attributesOf } from './parent-context.js'
import { type Connection, type QueuePairOptions, VerbsQueuePair } from './queue-pair.js'
import type { CmId, ConnectionParameters, EventChannel, SocketAddress } from './types/connections.js'
import type { SharedReceiveQueue } from './types/objects.js'
import { type Diagnosis, Verb } from './verb.js'

const defaultTimeoutMs = 2000
const largestInt = 2 ** 31 - 1

/** After any other event, an id raises no more until it is told to do something. */
const eventsOfActiveIds = ['ESTABLISHED', 'ADDR_CHANGE']

export let noteEvent: (id: VerbsCmId, event: NativeCmEvent) => void

export class VerbsCmId extends VerbsObject<IdHandle> implements CmId {
  readonly portSpace = 'tcp'
  readonly #ids: ChannelIds<VerbsCmId>
  #isListening = false
  #queuePair: VerbsQueuePair | undefined
  #connection: Connection | undefined
  /** That of the queue pair with which `connect` was called, which may since have been replaced. */
  #connecting: Connection | undefined
  /** Set while a connect request awaits its answer. */
  #offered: Depths | undefined

  constructor(
    readonly channel: EventChannel & VerbsObject<EventChannelHandle>,
    ids: ChannelIds<VerbsCmId>,
    handle: IdHandle,
  ) {
    const serial = verbs().serialOf(handle)
    super(new Lifetime(handle, ids.removalOf(serial)))
    this.#ids = ids
    ids.add(serial, this)
    this.onClose(() => ids.active.delete(this))
  }

  static {
    noteEvent = (id, event) => id.#note(event)
  }

  get [Symbol.toStringTag](): string {
    return 'CmId'
  }

  get verbs(): VerbsContext | undefined {
    const device = this.#query()?.device
    return device && this.#ids.contextOf(device)
  }

  get portNumber(): number | undefined {
    return this.#query()?.device?.portNumber
  }

  get route(): CmId['route'] {
    const { source, destination } = this.#query() ?? {}
    return { ...(source && { source }), ...(destination && { destination }) }
  }

  get queuePair(): VerbsQueuePair | undefined {
    return this.#queuePair && lifetimeOf(this.#queuePair).isOpen ? this.#queuePair : undefined
  }

  get sharedReceiveQueue(): SharedReceiveQueue | undefined {
    return this.queuePair?.sharedReceiveQueue
  }

  bind(address: SocketAddress): void {
    const { host, port } = checkAddress(new Verb('rdma_bind_addr', 'Cannot bind the id'), address)
    const verb = new Verb('rdma_bind_addr', `Cannot bind to port ${port} of ${host}`)
    const handle = handleOf(this, verb)
    verb.call(() => verbs().bind(handle, host, port), diagnoseStep('Bind a new id'))
  }

  listen(backlog = 1024): void {
    const verb = new Verb('rdma_listen', 'Cannot listen')
    verb.integer('backlog', backlog, 0, largestInt)
    this.#start(verb, 'Call bind() on a new id first', (handle) => verbs().listen(handle, backlog))
    this.#isListening = true
  }

  resolveAddress(destination: SocketAddress, options: { source?: string; timeoutMs?: number } = {}): void {
    const verb = new Verb('rdma_resolve_addr', 'Cannot resolve the address')
    const { host, port } = checkAddress(verb, destination)
    const { source, timeoutMs = defaultTimeoutMs } = verb.options(options, { source: true, timeoutMs: true })
    if (source !== undefined) verb.ip('source', source)
    verb.integer('timeoutMs', timeoutMs, 1, largestInt)
    this.#start(verb, 'Use a new id', (handle) => verbs().resolveAddress(handle, host, port, source, timeoutMs))
  }

  resolveRoute(options: { timeoutMs?: number } = {}): void {
    const verb = new Verb('rdma_resolve_route', 'Cannot resolve the route')
    const { timeoutMs = defaultTimeoutMs } = verb.options(options, { timeoutMs: true })
    verb.integer('timeoutMs', timeoutMs, 1, largestInt)
    this.#start(verb, 'Call it once, after ADDR_RESOLVED', (handle) => verbs().resolveRoute(handle, timeoutMs))
  }

  createQueuePair(options: QueuePairOptions): VerbsQueuePair {
    const verb = new Verb('rdma_create_qp', 'Cannot create a queue pair')
    const context = handleOf(this.#boundContext(verb), verb)
    if (this.#isListening) {
      throw verb.error('EINVAL', 'the id listens', 'A listener has none: use the id of a CONNECT_REQUEST event')
    }
    const maxMessageBytes = verb.call(() => maxMessageBytesOf(context, this.portNumber))
    const connection = { id: this, maxMessageBytes, isReady: false, initiatorDepth: 0 }
    this.#queuePair = new VerbsQueuePair(verb, connection, options)
    this.#connection = connection
    return this.#queuePair
  }

  connect(parameters: ConnectionParameters = {}): void {
    const verb = new Verb('rdma_connect', 'Cannot connect')
    this.#connecting = this.#establish(verb, 'connect', 'Call it once, after ROUTE_RESOLVED', parameters)
  }

  accept(parameters: ConnectionParameters = {}): void {
    const verb = new Verb('rdma_accept', 'Cannot accept')
    this.#checkRequested(verb)
    this.#establish(verb, 'accept', 'The client may have given up: close the id', parameters).isReady = true
    this.#offered = undefined
  }

  reject(privateData?: Uint8Array): void {
    const verb = new Verb('rdma_reject', 'Cannot reject')
    const handle = this.#checkRequested(verb)
    const data = checkPrivateData(verb, 'reject', this.#device(verb), privateData)
    verb.call(() => verbs().reject(handle, data), diagnoseStep('The client may have given up: close the id'))
    this.#offered = undefined
  }

  disconnect(): void {
    const verb = new Verb('rdma_disconnect', 'Cannot disconnect')
    const handle = handleOf(this, verb)
    verb.call(() => verbs().disconnect(handle), diagnoseStep('Close an id that is not connected'))
  }

  #query(): IdAttributes | undefined {
    const { isOpen, handle } = lifetimeOf(this)
    return isOpen ? verbs().queryId(handle) : undefined
  }

  #boundContext(verb: Verb): VerbsContext {
    handleOf(this, verb)
    const context = this.verbs
    if (context !== undefined) return context
    throw verb.error('EINVAL', 'the id is not bound to a device', 'Wait for ADDR_RESOLVED or CONNECT_REQUEST')
  }

  #device(verb: Verb): DeviceAttributes {
    return attributesOf(this.#boundContext(verb))
  }

  #checkRequested(verb: Verb): IdHandle {
    const handle = handleOf(this, verb)
    if (this.#offered !== undefined) return handle
    throw verb.error('EINVAL', 'the id has no request to answer', 'Answer the id of a CONNECT_REQUEST event, once')
  }

  #establish(verb: Verb, step: 'connect' | 'accept', remedy: string, parameters: ConnectionParameters): Connection {
    const checked = checkParameters(verb, step, this.#device(verb), parameters, this.#offered)
    const connection = this.queuePair && this.#connection
    if (connection === undefined) throw verb.error('EINVAL', 'the id has no queue pair', 'Call createQueuePair() first')
    const { privateData, initiatorDepth, responderResources, retryCount, rnrRetryCount } = checked
    this.#start(verb, remedy, (handle) =>
      verbs()[step](handle, privateData, initiatorDepth, responderResources, retryCount, rnrRetryCount),
    )
    connection.initiatorDepth = initiatorDepth
    return connection
  }

  /** Begins a step whose outcome is an event. `remedy` is for an id in the wrong state. */
  #start(verb: Verb, remedy: string, step: (handle: IdHandle) => void): void {
    const handle = handleOf(this, verb)
    verb.call(() => step(handle), diagnoseStep(remedy))
    this.#ids.active.add(this)
  }

  #note({ type, initiatorDepth, responderResources }: NativeCmEvent): void {
    if (type === 'CONNECT_REQUEST') this.#offered = { initiatorDepth, responderResources }
    if (type === 'ESTABLISHED' && this.#connecting !== undefined) this.#connecting.isReady = true
    if (!eventsOfActiveIds.includes(type)) this.#ids.active.delete(this)
  }
}

function checkAddress(verb: Verb, address: SocketAddress): SocketAddress {
  const { host, port } = verb.object('the address', address)
  return { host: verb.ip('host', host), port: verb.integer('port', port, 0, 65535) }
}

function diagnoseStep(remedyForState: string): Diagnosis {
  return (code) => {
    if (code === 'EINVAL') return ['the id is not in the state for it', remedyForState]
    if (code === 'EADDRINUSE') return ['the port is in use', 'Choose another, or 0 for any']
    if (code === 'EACCES') return ['the port is a privileged one', 'Choose one above 1023']
    if (code !== 'ENODEV' && code !== 'EADDRNOTAVAIL') return undefined
    return ['no RDMA device has the local address, or its port is taken', suggestAddresses()]
  }
}
