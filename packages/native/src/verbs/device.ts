import { type NativeDevice, verbs } from './base/bindings.js'
import { VerbsContext } from './context.js'
import { bindThread, numaNodeOf } from './numa.js'
import type { Context, Device } from './types/objects.js'

/** The RDMA devices of this host. Empty where there is no device, no rdma-core, or no addon. It opens nothing. */
export function devices(): Device[] {
  try {
    return verbs()
      .listDevices()
      .map((device) => new VerbsDevice(device))
  } catch {
    return []
  }
}

class VerbsDevice implements Device {
  readonly name: string
  readonly guid: string
  readonly numaNode: number | undefined

  constructor({ name, guid, sysfsPath }: NativeDevice) {
    this.name = name
    this.guid = guid
      .toString(16)
      .padStart(16, '0')
      .replace(/.{4}(?!$)/g, '$&:')
    this.numaNode = numaNodeOf(sysfsPath)
  }

  open(): Context {
    return new VerbsContext(this)
  }

  bindThreadToNuma(options: { strict?: boolean } = {}): void {
    bindThread(this.name, this.numaNode, options)
  }
}
