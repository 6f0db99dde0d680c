import { randomUUID } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { BlockPool, holdSpan } from '@rdma-rpc/core'
import { onTestFinished } from 'vitest'
import { createPoolSlab } from '../memory/pool-slab.js'
import { bindings } from './bindings.js'
import { dialShm } from './dial.js'
import { listenShm } from './listen.js'
import { socketName } from './protocol.js'

const ignore = () => {}
export const logger = { debug: ignore, info: ignore, warn: ignore, error: ignore }
export const newName = () => `test-${randomUUID()}`
export const countDescriptors = () => readdirSync('/proc/self/fd').length
export const countMappings = () => readFileSync('/proc/self/maps', 'utf8').split('/memfd:rdma-rpc').length - 1

/** Whatever these open is closed when the test ends. */
export async function dial(name, options) {
  const { signal } = new AbortController()
  const link = await dialShm(name, { logger, poll: 'adaptive', rdma: {}, signal, ...options })
  onTestFinished(() => link.close(0))
  return link
}

export async function listen(options) {
  const name = newName()
  const links = []
  const admit = () => ({ fill: (link) => links.push(link), giveUp: ignore })
  const listener = await listenShm(name, {
    logger,
    poll: 'adaptive',
    rdma: {},
    setupTimeoutMs: 1000,
    admit,
    ...options,
  })
  onTestFinished(() => Promise.all([listener.close(), ...links.map((link) => link.close(0))]))
  return { name, links, listener }
}

/** A dial, and the bare socket that has accepted it and said nothing yet. The caller closes the socket. */
export function acceptByHand() {
  const native = bindings()
  const name = newName()
  const listener = native.socketListen(socketName(name))
  const dialling = dial(name)
  const socket = native.socketAccept(listener)
  native.socketClose(listener)
  native.socketWatch(socket, false, false)
  return { dialling, socket }
}

/** The dialled end, then the accepted one. */
export async function pair(options) {
  const { name, links, listener } = await listen(options)
  const dialled = await dial(name, options)
  await listener.close()
  return [dialled, links[0]]
}

/** Starts a link, and keeps what it reports. */
export function record(link, hooks = {}) {
  let wake = ignore
  const seen = {
    batches: [],
    length: 0,
    writables: 0,
    errors: [],
    bytes: () => Buffer.concat(seen.batches),
    async until(condition) {
      while (!condition()) await new Promise((resolve) => (wake = resolve))
    },
    closed: () => seen.until(() => seen.errors.length > 0).then(() => seen.errors[0]),
  }
  link.start({
    onBatch(memory, start, end) {
      seen.batches.push(Buffer.from(memory.bytes.subarray(start, end)))
      seen.length += end - start
      hooks.onBatch?.()
      wake()
    },
    onWritable() {
      seen.writables++
      hooks.onWritable?.()
      wake()
    },
    onClose(error) {
      seen.errors.push(error)
      hooks.onClose?.()
      wake()
    },
  })
  return seen
}

/** Returns whether there was room. */
export function commit(link, frame) {
  const bytes = Buffer.from(frame)
  const at = link.reserve(bytes.length)
  if (at < 0) return false
  link.sendMemory.bytes.set(bytes, at)
  link.commit(at + bytes.length)
  return true
}

export function send(link, frame) {
  const hadRoom = commit(link, frame)
  link.flush()
  return hadRoom
}

/** A held block that fills a pool of its own. */
export async function newBlock(byteLength) {
  const pool = new BlockPool(createPoolSlab(byteLength), logger)
  const block = await pool.alloc(byteLength)
  const hold = holdSpan(block, 'The block')
  const close = () => {
    hold.end()
    return pool.close()
  }
  onTestFinished(close)
  return { extent: hold.extent, bytes: () => Buffer.from(hold.extent.bytes()), close }
}
