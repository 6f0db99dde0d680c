// A server, steered as by `startServer`, whose process can use up its descriptors and give them back.
import { execFileSync } from 'node:child_process'
import { closeSync, openSync } from 'node:fs'
import { connect, createPool, method, service, value } from 'rdma-rpc'
import { endpointOptions } from '../../support/link.js'

export const table = service('table', { lend: method(value(), value()) })

export default async function (createServer) {
  createServer()
  execFileSync('prlimit', ['--nofile=256', `--pid=${process.pid}`])
  const block = await (await createPool({ bytes: 4096 })).alloc(4096)
  const taken = []
  let connection
  let region
  return {
    exhaust() {
      try {
        while (taken.length < 256) taken.push(openSync('/dev/null'))
      } catch (error) {
        return error.code
      }
    },
    relieve() {
      for (const descriptor of taken.splice(0)) closeSync(descriptor)
    },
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
