// A server, steered as by `startServer`, whose process can use up its descriptors and give them back.
import { connect, createPool, method, service, value } from 'rdma-rpc'
import { takeAllDescriptors } from '../../support/descriptors.js'
import { endpointOptions } from '../../support/link.js'

export const table = service('table', { lend: method(value(), value()) })

export default async function (createServer) {
  createServer()
  const block = await (await createPool({ bytes: 4096 })).alloc(4096)
  let giveBack
  let connection
  let region
  return {
    exhaust() {
      giveBack = takeAllDescriptors()
    },
    relieve: () => giveBack(),
    async connect(address) {
      connection = await connect(address, endpointOptions({ reconnect: false }, []))
    },
    async read() {
      region ??= await connection.client(table).lend()
      await connection.read(region, block)
      return block.view(Uint8Array)[0]
    },
  }
}
