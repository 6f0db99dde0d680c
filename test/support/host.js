// The program of a server process. It sets fixtures up on request, and is steered over Node's IPC channel, so that a
// test can look at a server without using the link under test.
import { createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from './link.js'

const instances = new Map()

async function start(id, { fixture, options, address = freeAddress(), args = [] }) {
  const logs = []
  let server
  const create = (extra) => {
    server = createServer(endpointOptions({ ...options, ...extra }, logs))
    return server
  }
  const probes = await (await import(fixture)).default(create, ...args)
  instances.set(id, {
    logs: () => logs,
    stats: () => server.stats(),
    close: (closeOptions) => server.close(closeOptions),
    memory,
    ...probes,
    async stop() {
      instances.delete(id)
      await server.close({ graceMs: 0 })
      await probes?.stop?.()
    },
  })
  return { address: await server.listen(address), probes: Object.keys(instances.get(id)) }
}

/** What the process retains, in bytes. */
async function memory() {
  return (await import('./observe.js')).retainedBytes()
}

process.on('message', async ({ request, id, name, args }) => {
  try {
    process.send({ request, result: await (name === 'start' ? start(id, ...args) : instances.get(id)[name](...args)) })
  } catch (error) {
    process.send({ request, error: { message: error?.message, code: error?.code, stack: error?.stack } })
  }
})
process.on('disconnect', () => process.exit())
