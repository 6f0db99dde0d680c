import { createPool, method, service, value } from 'rdma-rpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { deferred, dial, link, localServer } from '../../support/index.js'

export const KiB = 1024
export const MiB = 1024 * KiB
export { hasAtomics } from '../../support/device.js'

/** `bytes`, or the most that one grant can hold on this device. */
export const grantable = (bytes) => Math.min(bytes, Number(process.env.RDMA_RPC_TEST_REGION_BYTES ?? Infinity))

export const failure = (code, text = /./) =>
  expect.objectContaining({ name: 'RpcError', code, message: expect.stringMatching(text) })

/** In the projects for Python, one end of each pair lives there. */
const python = process.env.RDMA_RPC_TEST_PYTHON ? await import('./python-end.fixture.js') : undefined

/** For what only Node.js has, such as `release()`, signals and calls from a server. */
export const testInNode = python ? Object.assign(() => {}, { each: () => () => {} }) : test

/** Runs `define(options)` with Python at each end in turn, or else once. */
export function inEachPairing(define, options = {}) {
  if (!python) return define(options)
  describe('with a Python server', () => define({ ...options, python: 'user' }))
  describe('with a Python client', () => define({ ...options, python: 'owner' }))
}

/** The same, for each way in which this link can grant memory. */
export function inEachGrantMode(define) {
  if (link !== 'rdma' || process.env.RDMA_RPC_TEST_WINDOWS === '0') return inEachPairing(define)
  describe('with memory windows', () => inEachPairing(define))
  describe('with a domain for each connection', () => inEachPairing(define, { rdma: { windows: false } }))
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
export async function connectEnds(pairing = {}, { server: serverOptions, connect: connectOptions } = {}) {
  const { python: pythonEnd, ...options } = pairing
  const [owner, user] = [new End(), new End()]
  if (pythonEnd !== undefined) {
    // Python's server cannot call its client, so here the owner, which passes the grants, is the client.
    const connect = pythonEnd === 'user' ? python.withPythonServer : python.withPythonClient
    const ends = await connect({ ...options, ...connectOptions }, { ...options, ...serverOptions })
    Object.assign(owner, ends.client, { other: user })
    Object.assign(user, ends.server, { other: owner })
    return { connection: user.peer, owner, user }
  }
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
