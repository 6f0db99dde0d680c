import type { ArrayKind } from '../binary.js'

/** The typed array that holds each type of element. Floats of 8 and 16 bits are held as their bits. */
export interface TensorData {
  bool: Uint8Array
  uint8: Uint8Array
  int8: Int8Array
  uint16: Uint16Array
  int16: Int16Array
  uint32: Uint32Array
  int32: Int32Array
  uint64: BigUint64Array
  int64: BigInt64Array
  float16: Uint16Array
  float32: Float32Array
  float64: Float64Array
  bfloat16: Uint16Array
  float8_e4m3fn: Uint8Array
  float8_e5m2: Uint8Array
}

export type TensorType = keyof TensorData

export const elementArrays: { readonly [T in TensorType]: ArrayKind<TensorData[T]> } = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  bfloat16: Uint16Array,
  float8_e4m3fn: Uint8Array,
  float8_e5m2: Uint8Array,
}

/** In the order of their codes on the wire. */
export const tensorTypes = Object.keys(elementArrays) as readonly TensorType[]

export function isTensorType(name: unknown): name is TensorType {
  return tensorTypes.includes(name as TensorType)
}

/** The floats that JavaScript has no array for. An `fn` type has no infinity, and only its highest code is NaN. */
const smallFloats: Partial<Record<TensorType, { exponentBits: number; fractionBits: number }>> = {
  float16: { exponentBits: 5, fractionBits: 10 },
  bfloat16: { exponentBits: 8, fractionBits: 7 },
  float8_e4m3fn: { exponentBits: 4, fractionBits: 3 },
  float8_e5m2: { exponentBits: 5, fractionBits: 2 },
}

export const isSmallFloat = (type: TensorType): boolean => type in smallFloats

const tables = new Map<TensorType, Float32Array>()

/** The number that each bit pattern stands for. Undefined for a type whose elements are their own numbers. */
export function valueTableOf(type: TensorType): Float32Array | undefined {
  const layout = smallFloats[type]
  if (layout === undefined || tables.has(type)) return tables.get(type)
  const fractions = 2 ** layout.fractionBits
  const topExponent = 2 ** layout.exponentBits - 1
  const signBit = (topExponent + 1) * fractions
  const table = new Float32Array(2 * signBit)
  for (let bits = 0; bits < signBit; bits++) {
    const exponent = Math.floor(bits / fractions)
    const fraction = (bits % fractions) / fractions
    let value = (exponent === 0 ? 2 * fraction : 1 + fraction) * 2 ** (exponent - (topExponent >> 1))
    if (bits === signBit - 1) value = Number.NaN
    else if (exponent === topExponent && !type.endsWith('fn')) value = fraction === 0 ? Infinity : Number.NaN
    table[bits] = value
    table[signBit + bits] = -value
  }
  tables.set(type, table)
  return table
}
