import { createPool, method, service, value } from 'rdma-rpc'
import { describe, expect, onTestFinished } from 'vitest'
import { deferred, dial, link, localServer } from '../../support/index.js'

export const KiB = 1024
export const MiB = 1024 * KiB
export { hasAtomics } from '../../support/device.js'

/** `bytes`, or the most that one grant can hold on this device. */
export const grantable = (bytes) => Math.min(bytes, Number(process.env.RDMA_RPC_TEST_REGION_BYTES ?? Infinity))

export const failure = (code, text = /./) =>
  expect.objectContaining({ name: 'RpcError', code, message: expect.stringMatching(text) })

/** Runs `define(options)` for each way in which this link can grant memory. */
export function inEachGrantMode(define) {
  if (link !== 'rdma' || process.env.RDMA_RPC_TEST_WINDOWS === '0') return define({})
  describe('with memory windows', () => define({}))
  describe('with a domain for each connection', () => define({ rdma: { windows: false } }))
}

/** A pool until the end of the test. Open it before the connections, so that it closes after them. */
export async function openPool(bytes = MiB) {
  // Tests leave their blocks to the pool's close.
  const pool = await createPool({ bytes, logger: { warn() {} } })
  onTestFinished(() => pool.close())
  /** Takes a size, or the block's contents. */
  async function alloc(contents) {
    const block = await pool.alloc(typeof contents === 'number' ? contents : contents.length)
    if (typeof contents !== 'number') block.view(Uint8Array).set(contents)
    return block
  }
  return { pool, alloc }
}

export const bytesOf = (span) => span.view(Uint8Array)

const Courier = service('Courier', { deliver: method(value(), value()) })

/** One end of a connection in this process. */
class End {
  /** The arguments that the other end has passed. */
  inbox = []
  handlers = { deliver: (payload) => void this.inbox.push(payload) }
  peer
  other

  /** Resolves to the payload as the other end receives it. */
  async pass(payload) {
    await this.peer.client(Courier).deliver(payload)
    return this.other.inbox.pop()
  }

  /** Grants a span, and also resolves to the `region` that the other end then has. */
  async lend(span, access) {
    const grant = await this.peer.grant(span, access)
    return { grant, region: await this.pass(grant) }
  }

  async checkAlive() {
    expect(await this.pass('alive')).toBe('alive')
  }
}

/** A server and a client in this process. `owner` is the server's end, and `user` the client's; either can be either. */
export async function connectEnds(options, { server: serverOptions, connect: connectOptions } = {}) {
  const [owner, user] = [new End(), new End()]
  const accepted = deferred()
  const server = await localServer({ ...options, ...serverOptions })
  server.add(Courier, owner.handlers).on('connection', accepted.resolve)
  const connection = await dial(server.address, { ...options, reconnect: false, ...connectOptions })
  connection.add(Courier, user.handlers)
  Object.assign(user, { peer: connection, other: owner })
  Object.assign(owner, { peer: await accepted.promise, other: user })
  return { server, connection, owner, user }
}

/** A pool, two ends, and a block with `contents` that `user` reaches through `region`. */
export async function lendBlock(options, contents, access = 'rw', poolBytes = MiB) {
  const memory = await openPool(poolBytes)
  const ends = await connectEnds(options)
  const remote = await memory.alloc(contents)
  return { ...memory, ...ends, remote, ...(await ends.owner.lend(remote, access)) }
}
