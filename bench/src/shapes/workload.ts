import { asBytes } from '../load/payloads.js'
import type { Workload } from '../load/workload.js'
import { type KindName, kinds, SCALES, type Size } from './kinds.js'
import { Random } from './random.js'

export interface ShapeWork {
  kind: 'shape'
  shape: KindName
  size: Size
}

/** Payloads take turns, so that no cache of the last message's keys or strings answers for the next. */
const VARIANTS = 3

/** The timed loop checks only that an object came back. `verify` compares everything. */
export function echoShapes(echo: (value: unknown) => Promise<unknown>, { shape, size }: ShapeWork): Workload {
  const { make, count } = kinds[shape]
  const values = Array.from({ length: VARIANTS }, (_, seed) => make(new Random(seed), Math.ceil(count * SCALES[size])))
  return {
    start: (sequence) => echo(values[sequence % VARIANTS]),
    isRight: (reply) => typeof reply === 'object',
    verify: async () => isSameData(await Promise.all(values.map((value) => echo(value))), values),
  }
}

/** Binary values are compared by their bytes, since the peers do not keep a Buffer and a Uint8Array apart. */
function isSameData(received: unknown, sent: unknown): boolean {
  if (ArrayBuffer.isView(sent)) return ArrayBuffer.isView(received) && asBytes(received).equals(asBytes(sent))
  if (typeof sent !== 'object' || sent === null || typeof received !== 'object' || received === null) {
    return received === sent
  }
  const entries = Object.entries(sent)
  return (
    entries.length === Object.keys(received).length &&
    entries.every(([key, member]) => isSameData(Reflect.get(received, key), member))
  )
}
