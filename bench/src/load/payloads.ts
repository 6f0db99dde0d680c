export interface Entry {
  id: number
  key: string
  score: number
}

export const MESSAGE_BYTES = 64
export const SUBSCRIBERS = 50

const KEY = 'user:1234567'
const SCORE = 0.5

/** The id varies, so that a reply to the wrong call shows, but always takes three bytes of MessagePack. */
const idOf = (sequence: number) => 12345 + (sequence & 0x7fff)

export function entry(sequence: number): Entry {
  return { id: idOf(sequence), key: KEY, score: SCORE }
}

export function isEntry(received: Entry, sequence: number): boolean {
  return received.id === idOf(sequence) && received.key === KEY && received.score === SCORE
}

/** Writes the sequence number's low bytes at the two ends of the message. */
export function numberMessage<Bytes extends Uint8Array>(message: Bytes, sequence: number): Bytes {
  message[0] = sequence
  message[MESSAGE_BYTES - 1] = sequence >> 8
  return message
}

export function isMessage(received: Uint8Array, sequence: number): boolean {
  return (
    received.length === MESSAGE_BYTES &&
    received[0] === (sequence & 0xff) &&
    received[MESSAGE_BYTES - 1] === ((sequence >> 8) & 0xff)
  )
}

export function asBytes(view: ArrayBufferView): Buffer {
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength)
}

/** Sums every nth float, where n is the first one: 1 checks every value, and a long stride costs nothing to time. */
export function digest(floats: ArrayBufferView): number {
  const view = new DataView(floats.buffer, floats.byteOffset, floats.byteLength)
  const strideBytes = 4 * Math.max(1, view.getFloat32(0, true))
  let sum = view.byteLength
  for (let at = view.byteLength - 4; at > 0; at -= strideBytes) sum += view.getFloat32(at, true) * ((at % 251) + 1)
  return sum
}

let floats = new Float32Array(0)

/** The same array for as long as one size is asked for. Its digest reads eight of its values. */
export function floatsOf(bytes: number): Float32Array {
  if (floats.byteLength !== bytes) {
    floats = new Float32Array(bytes / 4)
    for (let index = 0; index < floats.length; index++) floats[index] = index & 0xffff
  }
  floats[0] = Math.ceil(floats.length / 8)
  return floats
}

/** What `digest` reads. */
export function sampledIndexes(values: Float32Array): number[] {
  const indexes = [0]
  for (let index = values.length - 1; index > 0; index -= values[0] as number) indexes.push(index)
  return indexes
}

/** The pattern's length is prime, so a chunk that lands in the wrong place changes the checksum. */
export function fillPattern(bytes: Uint8Array, seed: number): void {
  const pattern = Buffer.alloc(4099)
  for (let at = 0; at < pattern.length; at++) pattern[at] = Math.imul(at + 1, 0x9e3779b1 + 2 * seed) >>> 24
  pattern.writeUInt32LE(seed)
  asBytes(bytes).fill(pattern)
}
