import type { SendJob } from '../load/jobs.js'
import type { Model } from '../load/model.js'
import type { Row } from '../load/pages.js'
import type { Entry } from '../load/payloads.js'

/** A first connect also loads the addon, which under emulation can outlast the default. */
export const CONNECT_TIMEOUT_MS = 300_000

/** One library, set up to do the benchmark's work. Its two halves run in separate processes. */
export interface Contender {
  serve(host: string): Promise<Service>
  connect(address: string): Promise<Session>
}

export interface Service {
  readonly address: string
  /** Messages handed to the link so far. */
  sends?(): number
}

/** One connection. A library implements the operations that it is compared on. */
export interface Session {
  /** With `value()` or MessagePack, it also echoes any other value. */
  echo(entry: Entry): Promise<Entry>
  job?: SendJob
  model?: Model
  echoPage?(rows: Row[]): Promise<Row[]>
  echoBytes?(bytes: Uint8Array): Promise<Uint8Array>
  /** Resolves to the server's `digest` of the values. */
  upload?(values: Float32Array): Promise<number>
  /** The server streams `entry(0)` to `entry(count - 1)`. */
  stream?(count: number, onEntry: (entry: Entry) => void): Promise<void>
  /** The server pushes `count` numbered 64-byte messages. */
  feed?(count: number, onMessage: (message: Uint8Array) => void): Promise<void>
  /** A client in another process makes `count` calls or reads `count` items. Resolves to how many were right. */
  delegate?(task: string, count: number): Promise<number>
  memory?(bytes: number): Promise<MemoryPair>
  tensors?(bytes: number): Promise<Tensors>
  sends?(): number
  close(): Promise<void> | void
}

/** Two blocks of one size, one at each end. */
export interface MemoryPair {
  readonly local: Uint8Array
  read(): Promise<void>
  write(): Promise<void>
  /** Grants the local block, has the server write its own into it, and revokes the grant. */
  grantWriteRevoke(): Promise<void>
  /** Returns a read of these ranges of the remote block, as one list, into the local one. */
  listOf(offsets: number[], length: number): () => Promise<void>
  fillRemote(seed: number): Promise<void>
  remoteChecksum(): Promise<number>
}

/** Tensors of one size, with the values of `floatsOf`. */
export interface Tensors {
  download(): Promise<Float32Array>
  items(count: number): AsyncIterable<Float32Array>
  /** Both resolve to the server's `digest`. */
  sendSpan(): Promise<number>
  sendMoved(fill: (floats: Float32Array) => void): Promise<number>
}
