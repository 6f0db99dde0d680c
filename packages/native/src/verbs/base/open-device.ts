import { type ContextHandle, type DeviceAttributes, type DomainHandle, type IdHandle, verbs } from './bindings.js'
import { onDeviceFileRemoved } from './removal.js'

/** Gets the reason, as in `the device rxe0 was removed`. */
type FailureListener = (why: string) => void

const queueFailures: Record<string, string> = {
  CQ_ERR: 'its completion queue failed',
  SRQ_ERR: 'its shared receive queue failed',
  // With a shared receive queue, a queue pair that fails may have no request to flush.
  QP_LAST_WQE_REACHED: 'its queue pair failed',
  QP_FATAL: 'its queue pair failed',
  QP_REQ_ERR: 'the peer sent a request that the device refused',
  QP_ACCESS_ERR: 'the peer tried to reach memory that is not granted to it',
}

/** Azure MANA takes this much, and under older kernels reports 0. */
const unreportedMessageBytes = 16 * 1024 * 1024

export function maxMessageBytesOf(context: ContextHandle, port = 1): number {
  return verbs().queryPort(context, port).maxMessageBytes || unreportedMessageBytes
}

const openDevices = new Map<number, OpenDevice>()
let openingAll: Promise<void> | undefined

/** This thread's use of one device. It stays open until the device goes, and never keeps the process alive. */
export class OpenDevice {
  private readonly queueListeners = new Map<number, FailureListener>()
  private readonly lossListeners = new Set<FailureListener>()
  private readonly messageBytesByPort = new Map<number, number>()
  private domain: DomainHandle | undefined = undefined
  /** mlx5 allocates windows even where its firmware forbids what a bind does, so only a bind can tell. */
  hasFailedToBind = false

  /** Opening a card takes long enough to stall the event loop, and librdmacm opens them all at its first use of one. */
  static openAll(): Promise<void> {
    openingAll ??= verbs()
      .loadDevices()
      .then(() => {
        // Only an `OpenDevice` lets go of a device that is removed.
        for (const { name, transport } of verbs().listDevices()) if (transport !== 'other') OpenDevice.open(name)
      })
      // Whoever needs that device meets the failure again, and reports it.
      .catch(() => {})
    return openingAll
  }

  static of(boundId: IdHandle): OpenDevice {
    return openDevices.get(verbs().queryId(boundId).device?.key ?? 0) ?? OpenDevice.open(boundId)
  }

  static open(nameOrBoundId: string | IdHandle): OpenDevice {
    const context = verbs().openDevice(nameOrBoundId)
    try {
      const attributes = verbs().queryDevice(context)
      const known = openDevices.get(attributes.key)
      if (known === undefined) return new OpenDevice(context, attributes)
      verbs().close(context)
      return known
    } catch (thrown) {
      verbs().close(context)
      throw thrown
    }
  }

  /** For DEVICE_REMOVAL. The kernel may not finish removing a device until every process has closed it. */
  static remove(key: number | undefined): void {
    openDevices.get(key ?? 0)?.lose('was removed')
    verbs().forgetRemovedDevices()
  }

  private static loseAbsent(present: ReadonlySet<string>): void {
    for (const device of openDevices.values()) if (!present.has(device.attributes.name)) device.lose('was removed')
  }

  private constructor(
    readonly context: ContextHandle,
    readonly attributes: DeviceAttributes,
  ) {
    verbs().watch(context, () => this.handleEvents(), false)
    openDevices.set(attributes.key, this)
    onDeviceFileRemoved(OpenDevice.loseAbsent)
  }

  /** On iWARP the sink of a READ must be open to remote writes, and a whole pool in a shared domain must never be. */
  get canShareDomain(): boolean {
    return this.attributes.windows && !this.isIwarp && !this.hasFailedToBind
  }

  get isIwarp(): boolean {
    return this.attributes.transport === 'iwarp'
  }

  /** Remembered, because on a card the query is a command to its firmware. */
  maxMessageBytes(port = 1): number {
    const bytes = this.messageBytesByPort.get(port) ?? maxMessageBytesOf(this.context, port)
    this.messageBytesByPort.set(port, bytes)
    return bytes
  }

  /** Nothing in it is open to peers, except through windows. */
  get sharedDomain(): DomainHandle {
    this.domain ??= verbs().createProtectionDomain(this.context)
    return this.domain
  }

  /** Reports the loss of the device, and failures of the queues with those serials. Returns its removal. */
  onFailure(serials: readonly number[], listener: FailureListener): () => void {
    for (const serial of serials) this.queueListeners.set(serial, listener)
    this.lossListeners.add(listener)
    return () => {
      for (const serial of serials) this.queueListeners.delete(serial)
      this.lossListeners.delete(listener)
    }
  }

  /** A port that goes down ends nothing by itself: it may be back before the retries run out. */
  handleEvents(): void {
    if (!verbs().isOpen(this.context)) return
    for (const { type, subject } of verbs().takeAsyncEvents(this.context)) {
      const why = queueFailures[type]
      if (why !== undefined) this.queueListeners.get(subject)?.(`${why} (${type})`)
      else if (type === 'DEVICE_FATAL') this.lose('failed or was removed')
    }
  }

  private lose(how: string): void {
    if (openDevices.get(this.attributes.key) !== this) return
    openDevices.delete(this.attributes.key)
    for (const listener of [...this.lossListeners]) listener(`the device ${this.attributes.name} ${how}`)
    verbs().close(this.context)
  }
}
