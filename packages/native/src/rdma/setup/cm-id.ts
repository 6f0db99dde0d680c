import { clearTimeout, setTimeout } from '@rdma-rpc/core'
import { type EventChannelHandle, type IdHandle, type NativeCmEvent, verbs } from '../../verbs/base/bindings.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { onDeviceFileRemoved } from '../../verbs/base/removal.js'

const openIds = new Map<number, CmId>()
/** The open ids that only wait for the answer to their disconnect, and so do not keep the process alive. */
const retiredIds = new Map<CmId, NodeJS.Timeout>()
/** Shared by the ids of this thread, and open for as long as any of them is. */
let channel: EventChannelHandle | undefined
let keepsProcessAlive = false

/** Long enough for the kernel to repeat a request three times. */
const retiredMs = 15_000

/** Bounds one turn of the event loop in a storm of connections. The rest keep the channel readable. */
const eventsPerTurn = 16

/** An id of the connection manager, with its events. */
export class CmId {
  private readonly serial: number
  /** Whoever drives the id at the time: the dialler or the listener, and then the link. */
  onEvent: (event: NativeCmEvent) => void = () => {}

  static create(): CmId {
    try {
      if (channel === undefined) {
        channel = verbs().createEventChannel()
        verbs().watch(channel, dispatchEvents, true)
        keepsProcessAlive = true
        onDeviceFileRemoved(reportAbsentDevices)
      }
      return new CmId(verbs().createId(channel))
    } finally {
      updateChannel()
    }
  }

  /** For the id that a connect request brings. */
  constructor(readonly handle: IdHandle) {
    this.serial = verbs().serialOf(handle)
    openIds.set(this.serial, this)
    updateChannel()
  }

  /** Returns false if it never connected, has disconnected already, or its device is gone. */
  disconnect(): boolean {
    try {
      verbs().disconnect(this.handle)
      return true
    } catch {
      return false
    }
  }

  /**
   * Closes the id once the peer has answered its disconnect. The kernel repeats a lost request only while the id
   * lives, and a peer that misses it keeps a dead connection until its keepalive runs out.
   */
  retire(): void {
    this.onEvent = ({ type }) => {
      if (type !== 'ESTABLISHED') this.close()
    }
    retiredIds.set(this, setTimeout(() => this.close(), retiredMs).unref())
    updateChannel()
  }

  /** No event follows. Safe to repeat. */
  close(): void {
    verbs().close(this.handle)
    openIds.delete(this.serial)
    clearTimeout(retiredIds.get(this))
    retiredIds.delete(this)
    updateChannel()
  }
}

function updateChannel(): void {
  if (channel === undefined) return
  const isInUse = openIds.size > retiredIds.size
  if (openIds.size === 0) {
    verbs().close(channel)
    channel = undefined
  } else if (isInUse !== keepsProcessAlive) {
    verbs().watch(channel, dispatchEvents, isInUse)
    keepsProcessAlive = isInUse
  }
}

function dispatchEvents(): void {
  for (let count = 0; count < eventsPerTurn && channel !== undefined; count++) {
    const event = takeEvent(channel)
    if (event === undefined) return
    const id = openIds.get(event.serial)
    if (id === undefined) continue
    if (event.type !== 'DEVICE_REMOVAL') {
      id.onEvent(event)
      continue
    }
    const key = verbs().queryId(id.handle).device?.key
    id.onEvent(event)
    OpenDevice.remove(key)
  }
}

function reportAbsentDevices(present: ReadonlySet<string>): void {
  const details = {
    status: 0,
    request: undefined,
    privateData: new Uint8Array(),
    initiatorDepth: 0,
    responderResources: 0,
  }
  for (const [serial, id] of openIds) {
    const name = verbs().queryId(id.handle).device?.name
    if (name !== undefined && !present.has(name)) id.onEvent({ type: 'DEVICE_REMOVAL', serial, ...details })
  }
}

function takeEvent(from: EventChannelHandle): NativeCmEvent | undefined {
  try {
    return verbs().takeCmEvent(from)
  } catch {
    // Out of memory, before the event was read. It keeps the channel readable, so the next turn tries again.
    return undefined
  }
}
