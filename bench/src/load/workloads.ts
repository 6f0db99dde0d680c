import { crc32 } from 'node:zlib'
import type { MemoryPair, Session } from '../contenders/contender.js'
import { echoShapes, type ShapeWork } from '../shapes/workload.js'
import { inference } from './model.js'
import { echoPages, type PageWork } from './pages.js'
import {
  digest,
  type Entry,
  entry,
  fillPattern,
  floatsOf,
  isEntry,
  isMessage,
  MESSAGE_BYTES,
  numberMessage,
} from './payloads.js'
import { allocateAndCopy, readPages, sendTensors } from './tensor-workloads.js'
import type { Workload } from './workload.js'

export type { Workload }

export type Work =
  | PageWork
  | ShapeWork
  | { kind: 'echo' | 'echoBytes' | 'stream' | 'feed' }
  | { kind: 'connect' }
  | { kind: 'infer'; isBatched: boolean }
  | { kind: 'delegated'; task: string }
  | { kind: 'upload' | 'copy' | 'allocate' | 'gather' | Transfer | TensorWork; bytes: number }
type TensorWork = 'download' | 'items' | 'span' | 'move'
type Transfer = 'read' | 'write' | 'grantWriteRevoke'

/** Items in one operation of a stream or a feed. */
export const BURST_ITEMS = 5000

export async function createWorkload(session: Session, work: Exclude<Work, { kind: 'connect' }>): Promise<Workload> {
  switch (work.kind) {
    case 'echo':
      return echo(session)
    case 'shape':
      return echoShapes((value) => session.echo(value as Entry), work)
    case 'delegated': {
      const delegate = need(session, 'delegate')
      return { start: () => delegate(work.task, BURST_ITEMS), isRight: (right) => right === BURST_ITEMS }
    }
    case 'infer':
      return inference(need(session, 'model'), work.isBatched)
    case 'page':
      return echoPages(need(session, 'echoPage'), work)
    case 'echoBytes':
      return echoBytes(need(session, 'echoBytes'))
    case 'stream':
      return burst(need(session, 'stream'), isEntry)
    case 'feed':
      return burst(need(session, 'feed'), isMessage)
    case 'upload':
      return upload(need(session, 'upload'), work.bytes)
    case 'copy':
      return copy(work.bytes)
    case 'allocate':
      return allocateAndCopy(work.bytes)
    case 'gather':
      return readPages(await memoryOf(session, work.bytes))
    case 'download':
    case 'items':
    case 'span':
    case 'move':
      return sendTensors(work.kind, await need(session, 'tensors')(work.bytes), work.bytes)
    default:
      return transfer(await memoryOf(session, work.bytes), work.kind)
  }
}

export function echo(session: Session): Workload<Entry> {
  return { start: (sequence) => session.echo(entry(sequence)), isRight: isEntry }
}

export function connectAndEcho(connect: () => Promise<Session>): Workload<Entry> {
  return {
    async start(sequence) {
      const session = await connect()
      const reply = await session.echo(entry(sequence))
      await session.close()
      return reply
    },
    isRight: isEntry,
  }
}

function echoBytes(call: NonNullable<Session['echoBytes']>): Workload<Uint8Array> {
  const message = new Uint8Array(MESSAGE_BYTES)
  return { start: (sequence) => call(numberMessage(message, sequence)), isRight: isMessage }
}

function burst<Item>(
  receive: (count: number, onItem: (item: Item) => void) => Promise<void>,
  isItem: (item: Item, index: number) => boolean,
): Workload<boolean> {
  return {
    async start() {
      let count = 0
      let right = true
      await receive(BURST_ITEMS, (item) => {
        if (!isItem(item, count++)) right = false
      })
      return right && count === BURST_ITEMS
    },
    isRight: (right) => right,
  }
}

function upload(call: NonNullable<Session['upload']>, bytes: number): Workload<number> {
  const values = floatsOf(bytes)
  const expected = digest(values)
  return {
    start: () => call(values),
    isRight: (reply) => reply === expected,
    async verify() {
      values[0] = 1
      return (await call(values)) === digest(values)
    },
  }
}

let seed = 0
let copied = { source: Buffer.alloc(0), target: Buffer.alloc(0) }

function copy(bytes: number): Workload<void> {
  if (copied.source.length !== bytes) copied = { source: Buffer.alloc(bytes), target: Buffer.alloc(bytes) }
  const { source, target } = copied
  fillPattern(source, ++seed)
  fillPattern(target, ++seed)
  return { start: async () => target.set(source), isRight: () => true, verify: async () => target.equals(source) }
}

/** The two blocks start out different, and must both end as the source was. */
async function transfer(memory: MemoryPair, kind: Transfer): Promise<Workload<void>> {
  const [sourceSeed, targetSeed] = [++seed, ++seed]
  const remoteFilled = memory.fillRemote(kind === 'write' ? targetSeed : sourceSeed)
  fillPattern(memory.local, kind === 'write' ? sourceSeed : targetSeed)
  await remoteFilled
  return {
    start: () => memory[kind](),
    isRight: () => true,
    async verify() {
      const [remote, local] = await Promise.all([memory.remoteChecksum(), crc32(memory.local)])
      return remote === local && Buffer.from(memory.local.subarray(0, 4)).readUInt32LE() === sourceSeed
    },
  }
}

const memories = new WeakMap<Session, Map<number, MemoryPair>>()

async function memoryOf(session: Session, bytes: number): Promise<MemoryPair> {
  const bySize = memories.get(session) ?? new Map<number, MemoryPair>()
  const memory = bySize.get(bytes) ?? (await need(session, 'memory')(bytes))
  memories.set(session, bySize.set(bytes, memory))
  return memory
}

function need<Name extends keyof Session>(session: Session, name: Name): NonNullable<Session[Name]> {
  const operation = session[name]
  if (!operation) throw new Error(`This contender does not implement ${name}.`)
  return operation
}
