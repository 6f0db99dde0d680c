// `npm start [-- address]`: the hello example on the best link that this machine has, then the production example on
// every link. Each runs as two processes.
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
  const addresses = address === undefined ? await addressesBestFirst() : [address]

  const helloCode = await runExample('hello/server', 'hello/latency', addresses.slice(0, 1))
  if (helloCode !== 0) return helloCode
  console.log('\nA call with a deadline, metadata and a middleware on each end')
  const code = await runExample('production/server', 'production/client', addresses)
  if (process.env.RDMA_RPC_LAB) say('These times are those of an emulator. They say nothing about a card.')
  return code
})

async function addressesBestFirst() {
  const tcp = 'tcp://127.0.0.1:0'
  const problem = (await import('@rdma-rpc/native')).addonProblem()
  if (problem) {
    say(problem.message)
    return [tcp]
  }
  const local = [`shm://hello-${process.pid}`, tcp]
  const host = hostDeviceAddress()
  if (host) return [`rdma://${host.includes(':') ? `[${host}]` : host}:0`, ...local]
  say('No RDMA device here, so this runs on shared memory and TCP. `npm run lab -- npm start` runs it on Soft-RoCE.')
  return local
}

/**
 * Resolves to the client's exit code, once the server has ended and its addresses are free again.
 * @param {string} serverName
 * @param {string} clientName
 * @param {string[]} addresses
 */
async function runExample(serverName, clientName, addresses) {
  const server = startNode([`examples/dist/${serverName}.js`, ...addresses], { stdio: ['ignore', 'pipe', 'inherit'] })
  try {
    const output = /** @type {import('node:stream').Readable} */ (server.child.stdout)
    const bound = await announcedAddresses(output, addresses.length)
    return await startNode([`examples/dist/${clientName}.js`, ...bound]).exitCode
  } finally {
    server.child.kill()
    await server.exitCode
  }
}

/**
 * @param {import('node:stream').Readable} serverOutput
 * @param {number} count
 */
async function announcedAddresses(serverOutput, count) {
  const addresses = []
  for await (const line of createInterface({ input: serverOutput })) {
    console.log(line)
    const address = /^Listening on (.+)/.exec(line)?.[1]
    if (address && addresses.push(address) === count) return addresses
  }
  throw new ToolError('The server ended before it was listening, for the reason above.')
}
