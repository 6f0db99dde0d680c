import { parseAddress } from '@rdma-rpc/core'
import { AccessFlag, MemfdSlab, Operation, verbs } from '@rdma-rpc/native'
import { onTestFinished } from 'vitest'
import { host, until } from './links.fixture.js'

const slots = 32
const slotBytes = 16384

/** Written from docs/protocol/rdma.md, not with the link's own encoder. */
export function greeting({ version = 2, queueDepth = 4, atomicDepth = 0, bufferBytes = 1024, firstCredits = 4 } = {}) {
  const data = Buffer.alloc(18)
  data.write('RRPC')
  data.writeUInt16LE(version, 4)
  data.writeUInt16LE(queueDepth, 8)
  data.writeUInt16LE(atomicDepth, 10)
  data.writeUInt32LE(bufferBytes, 12)
  data.writeUInt16LE(firstCredits, 16)
  return data
}

export const batch = (kind, credits = 0, body = '') =>
  Buffer.concat([Buffer.of(kind, 0, credits, 0), Buffer.from(body)])

/** A program that speaks verbs, and of the link's protocol only what the test makes it say. It ends with the test. */
export class RawPeer {
  #channel = verbs().createEventChannel()
  #id = verbs().createId(this.#channel)
  #slab = MemfdSlab.createPrivate(2 * slots * slotBytes)
  #context
  #region
  #queuePair
  #sent = 0

  constructor() {
    onTestFinished(() => this.close())
  }

  /** Resolves to the event that answers. */
  async connect(address, privateData) {
    verbs().resolveAddress(this.#id, host, parseAddress(address).port, undefined, 30_000)
    await this.nextEvent()
    verbs().resolveRoute(this.#id, 30_000)
    await this.nextEvent()
    this.#createQueues()
    verbs().connect(this.#id, privateData, 1, 1, 7, 0)
    return this.nextEvent()
  }

  /** Returns its address. */
  listen() {
    verbs().bind(this.#id, host, 0)
    verbs().listen(this.#id, 1)
    return `rdma://${host}:${verbs().queryId(this.#id).source.port}`
  }

  async accept(privateData) {
    this.#id = (await this.nextEvent()).request
    this.#createQueues()
    verbs().accept(this.#id, privateData, 1, 1, 7, 0)
  }

  async reject(privateData) {
    verbs().reject((await this.nextEvent()).request, privateData)
  }

  send(bytes) {
    const offset = (slots + this.#sent++) * slotBytes
    this.#slab.bytes().set(bytes, offset)
    verbs().post(this.#queuePair, Operation.send, 0, this.#region, offset, bytes.length)
  }

  async nextEvent() {
    let event
    await until(() => {
      event = verbs().takeCmEvent(this.#channel)
      return event !== undefined
    })
    return event
  }

  close() {
    verbs().close(this.#channel)
    if (this.#context) verbs().close(this.#context)
    this.#slab.close()
  }

  #createQueues() {
    const native = verbs()
    const { mapping, byteLength } = this.#slab
    this.#context = native.openDevice(this.#id)
    const domain = native.createProtectionDomain(this.#context)
    const completions = native.createCompletionQueue(this.#context, 2 * slots).handle
    this.#region = native.registerNow(domain, mapping, 0, byteLength, AccessFlag.localWrite).handle
    this.#queuePair = native.createQueuePair(this.#id, domain, completions, completions, slots, slots, 0).handle
    for (let slot = 0; slot < slots; slot++) {
      native.post(this.#queuePair, Operation.receive, slot, this.#region, slot * slotBytes, slotBytes)
    }
  }
}
