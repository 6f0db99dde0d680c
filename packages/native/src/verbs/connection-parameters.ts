import type { OptionNames } from '@rdma-rpc/core'
import type { DeviceAttributes, NativeCmEvent } from './base/bindings.js'
import type { ConnectionParameters } from './types/connections.js'
import type { Verb } from './verb.js'

/** The most reads and atomics at once that the peer leaves to this end. */
export type Depths = Pick<NativeCmEvent, 'initiatorDepth' | 'responderResources'>

export type Step = 'connect' | 'accept' | 'reject'

const privateDataBytes: Record<Step, number> = { connect: 56, accept: 196, reject: 148 }
const defaultDepth = 16

const parameterNames: OptionNames<ConnectionParameters> = {
  privateData: true,
  initiatorDepth: true,
  responderResources: true,
  retryCount: true,
  rnrRetryCount: true,
}

export function checkPrivateData(
  verb: Verb,
  step: Step,
  device: DeviceAttributes,
  data: Uint8Array = new Uint8Array(0),
): Uint8Array {
  if (!(data instanceof Uint8Array)) throw verb.error('EINVAL', 'privateData must be a Uint8Array')
  const most = device.transport === 'iwarp' ? 255 : privateDataBytes[step]
  if (data.byteLength <= most) return data
  const why = `privateData has ${data.byteLength} bytes, and ${device.name} carries at most ${most}`
  throw verb.error('EINVAL', why, 'Send the rest in a first message')
}

/** `offered` is what a connect request allows. */
export function checkParameters(
  verb: Verb,
  step: Step,
  device: DeviceAttributes,
  parameters: ConnectionParameters,
  offered?: Depths,
): Required<ConnectionParameters> {
  const { privateData, retryCount = 7, rnrRetryCount = 7 } = verb.options(parameters, parameterNames)
  const depth = (name: keyof Depths, deviceLimit: number): number => {
    // librdmacm takes 255 to mean "the device's limit".
    const most = Math.min(deviceLimit, 254)
    const wanted = verb.integer(name, parameters[name] ?? Math.min(defaultDepth, most), 0, most)
    return Math.min(wanted, offered?.[name] ?? most)
  }
  return {
    privateData: checkPrivateData(verb, step, device, privateData),
    initiatorDepth: depth('initiatorDepth', device.maxReads),
    responderResources: depth('responderResources', device.maxServedReads),
    retryCount: verb.integer('retryCount', retryCount, 0, 7),
    rnrRetryCount: verb.integer('rnrRetryCount', rnrRetryCount, 0, 7),
  }
}
