import { type DeviceReport, isSoftRoce } from '@rdma-rpc/native'
import { readOrEmpty } from '../support/locked-memory.js'

/**
 * For a connect to this host's own address that timed out. Soft-RoCE's management queue pair, which carries every
 * connect, stays in the error state once its interface has refused one of its packets.
 */
export function stuckSoftRoceRemedy({ name, attributes }: DeviceReport): string | undefined {
  if (!attributes || !isSoftRoce(attributes)) return undefined
  const netdev = readOrEmpty(`/sys/class/infiniband/${name}/parent`).trim() || '<interface>'
  return (
    'Soft-RoCE stops connecting for good once its interface has refused one of its management packets. If ' +
    `\`rdma resource show qp\` shows \`GSI state ERR\`, make the device anew with \`rdma link delete ${name}\` and ` +
    `\`rdma link add ${name} type rxe netdev ${netdev}\`, which ends its connections.`
  )
}
