import { type NativeCmEvent, statusName } from '../verbs/base/bindings.js'

const completionCauses: Record<string, string> = {
  RETRY_EXC_ERR:
    'the peer stopped answering. Check its host, and that the network carries frames as large as the MTU of both ' +
    'interfaces, or raise rdma.ackTimeoutMs',
  RNR_RETRY_EXC_ERR: 'the peer gave credit for a buffer that it had not posted',
  REM_ACCESS_ERR: "the peer's device refused access to memory that is not granted to this connection",
  REM_INV_REQ_ERR: "the peer's device refused a request",
  LOC_LEN_ERR: 'the peer sent a batch longer than agreed',
  LOC_QP_OP_ERR: 'the device refused a request or a batch, such as one longer than agreed',
  WR_FLUSH_ERR: 'the peer closed it, or its queue pair failed',
}

export function describeBindFailure(status: number, vendorError: number): string {
  const remedy = 'Later connections of this thread do without windows. To begin that way, set rdma: { windows: false }'
  return `a memory window could not be bound: ${describeCompletion(status, vendorError)}. ${remedy}`
}

/** Why a connection ends whose request completed with `status`. */
export function describeCompletion(status: number, vendorError: number): string {
  const name = statusName(status)
  const vendor = vendorError === 0 || name === 'WR_FLUSH_ERR' ? '' : `, vendor error 0x${vendorError.toString(16)}`
  return `${completionCauses[name] ?? 'the device reported an error'} (${name}${vendor})`
}

/** Why a connection ends on that event of the connection manager. */
export function describeCmEvent({ type, status }: NativeCmEvent, device: string): string {
  if (type === 'DISCONNECTED') return 'the peer disconnected without a goodbye, as when its process ends'
  if (type === 'DEVICE_REMOVAL') return `the device ${device} was removed`
  if (type === 'ADDR_CHANGE') return 'its local address moved to another device'
  return `the connection manager reported ${type} with status ${status}`
}
