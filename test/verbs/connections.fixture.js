import { execFileSync } from 'node:child_process'
import { createPool } from 'rdma-rpc'
import { createEventChannel } from 'rdma-rpc/verbs'
import { hasAtomics } from '../support/device.js'

export const host = process.env.RDMA_RPC_TEST_HOST

export const EVERY_RIGHT = { localWrite: true, remoteRead: true, remoteWrite: true, remoteAtomic: hasAtomics }

export function quietPool(bytes = 64 * 1024) {
  return createPool({ bytes, logger: { warn() {} } })
}

export async function nextEvent(channel, type) {
  const event = await channel.next()
  if (event.type !== type) throw new Error(`Expected ${type}, but got ${event.type} with status ${event.status}.`)
  return event
}

export function listen() {
  const channel = createEventChannel()
  const id = channel.createId()
  id.bind({ host, port: 0 })
  id.listen()
  return { channel, id, address: id.route.source }
}

export async function resolve(address) {
  const channel = createEventChannel()
  const id = channel.createId()
  id.resolveAddress(address)
  await nextEvent(channel, 'ADDR_RESOLVED')
  id.resolveRoute()
  await nextEvent(channel, 'ROUTE_RESOLVED')
  return id
}

/** Gives a bound id a queue pair, with one completion queue for both directions. */
export function equip(id, { depth = 8, entries = 2 * depth } = {}) {
  const context = id.verbs
  const domain = context.createProtectionDomain()
  const completions = context.createCompletionQueue(entries)
  const queuePair = id.createQueuePair({
    protectionDomain: domain,
    sendCompletions: completions,
    receiveCompletions: completions,
    sendDepth: depth,
    receiveDepth: depth,
  })
  return { channel: id.channel, id, context, domain, completions, queuePair }
}

/** Two connected ends, each with a channel and a context of its own. */
export async function connectEnds({ parameters, ...shape } = {}) {
  const listener = listen()
  const client = equip(await resolve(listener.address), shape)
  client.id.connect(parameters)
  const server = equip((await nextEvent(listener.channel, 'CONNECT_REQUEST')).id, shape)
  server.id.accept()
  await nextEvent(client.channel, 'ESTABLISHED')
  await nextEvent(server.channel, 'ESTABLISHED')
  listener.id.close()
  return { client, server }
}

export function closeEnd({ channel, context }) {
  channel.close()
  context.close()
}

export async function allocate(pool, { domain }, length, access = EVERY_RIGHT) {
  const block = await pool.alloc(length)
  return { block, bytes: block.view(Uint8Array), region: await domain.register(block, access) }
}

/** How many verbs objects the kernel has. */
export function kernelObjects() {
  const devices = JSON.parse(execFileSync('rdma', ['-j', 'resource'], { encoding: 'utf8' }))
  return devices.reduce((sum, { pd, cq, qp, mr, cm_id }) => sum + pd + cq + qp + mr + cm_id, 0)
}
