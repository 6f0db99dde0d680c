// `npm start [-- address]`: the hello example as two processes, on the best link that this machine has.
import { createInterface } from 'node:readline'
import { setUp } from './setup/checkout.js'
import { hostDeviceAddress } from './setup/host-device.js'
import { runTool, say, ToolError } from './setup/programs.js'
import { startNode } from './setup/run-node.js'

await runTool(async () => {
  const [address, ...surplus] = process.argv.slice(2)
  if (address?.startsWith('-') || surplus.length > 0) {
    throw new ToolError('Usage: npm start [-- <address>], with an address such as tcp://127.0.0.1:0 or shm://hello')
  }
  setUp(['build:examples'])
  const serverArguments = ['examples/dist/hello/server.js', address ?? (await bestAddress())]
  const server = startNode(serverArguments, { stdio: ['ignore', 'pipe', 'inherit'] })
  try {
    const bound = await announcedAddress(/** @type {import('node:stream').Readable} */ (server.child.stdout))
    const code = await startNode(['examples/dist/hello/latency.js', bound]).exitCode
    if (process.env.RDMA_RPC_LAB) say('These times are those of an emulator. They say nothing about a card.')
    return code
  } finally {
    server.child.kill()
  }
})

async function bestAddress() {
  const problem = (await import('@rdma-rpc/native')).addonProblem()
  if (problem) {
    say(problem.message)
    return 'tcp://127.0.0.1:0'
  }
  const host = hostDeviceAddress()
  if (host) return `rdma://${host.includes(':') ? `[${host}]` : host}:0`
  say('No RDMA device here, so this runs on shared memory. `npm run lab -- npm start` runs it on Soft-RoCE.')
  return `shm://hello-${process.pid}`
}

/** @param {import('node:stream').Readable} serverOutput */
async function announcedAddress(serverOutput) {
  for await (const line of createInterface({ input: serverOutput })) {
    console.log(line)
    const address = /^Listening on (.+)/.exec(line)?.[1]
    if (address) return address
  }
  throw new ToolError('The server ended before it was listening, for the reason above.')
}
