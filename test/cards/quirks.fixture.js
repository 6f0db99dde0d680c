// Runs one of these under the profile of a card that has that quirk, and prints the result as JSON.
import { BlockPool, holdSpan, parseAddress } from '@rdma-rpc/core'
import { createPoolSlab, dialRdma, listenRdma, pinnedPoolBytes } from '@rdma-rpc/native'
import { readPanel } from './panel.js'
import { tour } from './tour.js'

const logger = { debug() {}, info() {}, warn() {}, error() {} }
const messageOf = (promise) =>
  promise.then(
    () => 'ok',
    ({ message }) => message,
  )

async function connectLinks(rdma = {}) {
  const options = { logger, poll: 'event', rdma }
  let fill
  const accepted = new Promise((resolve) => (fill = resolve))
  const admit = () => ({ fill, giveUp() {} })
  const listener = await listenRdma(
    { host: process.env.RDMA_RPC_TEST_HOST, port: 0 },
    { ...options, setupTimeoutMs: 600_000, admit },
  )
  const client = await dialRdma(parseAddress(listener.address), { ...options, signal: new AbortController().signal })
  const server = await accepted
  const ended = new Promise((onClose) => server.start({ onBatch() {}, onWritable() {}, onClose }))
  return { client, server, ended }
}

async function extentOf(bytes) {
  return holdSpan(await new BlockPool(createPoolSlab(bytes), logger).alloc(bytes), 'The span').extent
}

const programs = {
  async unbindableWindows() {
    const { server, ended } = await connectLinks()
    await server.grant(await extentOf(4096), 'r')
    return { first: (await ended).message, second: await messageOf(tour()) }
  },

  /** Revokes a grant by force, and grants again. With `isForgiven` the peer has answered in between. */
  async reusedKey({ windows, isForgiven }) {
    const { server } = await connectLinks({ windows })
    const extent = await extentOf(4096)
    const forced = await server.grant(extent, 'w')
    await forced.withdraw(false)
    if (isForgiven) await forced.withdraw(true)
    const isSameIndex = ({ rkey }) => rkey >>> 8 === forced.rkey >>> 8
    return server.grant(extent, 'w').then(
      (next) => (isSameIndex(next) ? 'same key' : 'new key'),
      ({ message }) => message,
    )
  },

  async registerPool() {
    await new BlockPool(createPoolSlab(2 ** 20), logger).register()
    return pinnedPoolBytes()
  },

  /** Moves more than may be pinned, through the cache of a connection without windows, and then grants nearly all that may. */
  async cacheAtLimit({ limit }) {
    const { client, server } = await connectLinks({ windows: false })
    const chunk = 2 ** 16
    const [remote, local] = [await extentOf(chunk), await extentOf(2 * limit)]
    const grant = await server.grant(remote, 'r')
    const offsets = Array.from({ length: local.byteLength / chunk }, (_, index) => index * chunk)
    for (let at = 0; at < offsets.length; at += 4) {
      await Promise.all(
        offsets
          .slice(at, at + 4)
          .map((offset) =>
            client.transfer('read', [{ key: grant, offset: 0, extent: local.slice(offset, chunk) }], chunk),
          ),
      )
    }
    const remoteFlags = readPanel().accessFlags & 0b1110
    return { remoteFlags, grant: await messageOf(client.grant(local.slice(0, limit * 0.75), 'r')) }
  },
}

const [name, argument] = process.argv.slice(2)
console.log(JSON.stringify(await programs[name](JSON.parse(argument))))
process.exit()
