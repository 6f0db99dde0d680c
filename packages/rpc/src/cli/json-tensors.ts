// A tensor in JSON is { type, dims, data }, with each element spelled as a field of that type would be.
import { invalid, isRecord, messageOf } from '@rdma-rpc/core'
import { elementArrays, type TensorType, valueTableOf } from '../encoding/tensor/element-types.js'
import { checkType, maxRank, Tensor } from '../encoding/tensor/tensor.js'
import { checkKeys, misfit, scalarFromJson } from './json-parts.js'

export function tensorToJson(tensor: Tensor): { type: TensorType; dims: readonly number[]; data: unknown[] } {
  const { type, dims } = tensor
  const elements: ArrayLike<unknown> = valueTableOf(type) ? tensor.toFloat32() : tensor.data
  return { type, dims, data: Array.from(elements, (element) => (type === 'bool' ? element !== 0 : element)) }
}

/** Nested arrays give the dims. Where the contract gives the type, the data alone will do. */
export function tensorFromJson(json: unknown, declaredType: TensorType | undefined, place: () => string): Tensor {
  if (json instanceof Tensor) return json
  const given = isRecord(json) ? json : { data: json }
  if (given.type === undefined && declaredType === undefined) {
    throw misfit(place(), 'a tensor with its type, such as {"type": "float32", "data": [[1, 2], [3, 4]]}')
  }
  checkKeys(given, ['type', 'dims', 'data'], ['data'], place)
  const explained = <T>(make: () => T): T => {
    try {
      return make()
    } catch (cause) {
      throw invalid(`${place()}: ${messageOf(cause)}`)
    }
  }
  const type = explained(() => checkType(given.type ?? declaredType))
  const { items, dims } = flatten(given.data, place)
  if (given.dims !== undefined && dims.length > 1 && String(given.dims) !== String(dims)) {
    throw misfit(
      place(),
      `a tensor whose data is flat, or nested as its dims say. It is nested as [${dims.join(', ')}]`,
    )
  }
  const data = new elementArrays[type](items.length)
  items.forEach((item, index) => {
    const where = () => `${place()}: element ${index}`
    if (!store(type, data, index, item, where)) throw misfit(where(), `a value that fits ${type}`)
  })
  return explained(() => new Tensor(type, data, (given.dims ?? dims) as number[]))
}

function flatten(data: unknown, place: () => string): { items: unknown[]; dims: number[] } {
  const dims: number[] = []
  let items = [data]
  while (Array.isArray(items[0]) && dims.length <= maxRank) {
    const { length } = items[0]
    if (!items.every((item) => Array.isArray(item) && item.length === length)) {
      throw misfit(place(), `a tensor whose arrays on one level all have the same length, here ${length}`)
    }
    dims.push(length)
    items = items.flat()
  }
  return { items, dims }
}

/** Returns whether the item fits. Floats are rounded, but never to infinity. */
function store(
  type: TensorType,
  data: Record<number, unknown>,
  index: number,
  item: unknown,
  place: () => string,
): boolean {
  const isFloat = type.includes('float')
  const element = scalarFromJson(isFloat ? 'f64' : type, item, place)
  if (type === 'bool') {
    data[index] = Number(element)
    return typeof element === 'boolean' || element === 0 || element === 1
  }
  if (typeof element !== typeof data[index]) return false
  const table = valueTableOf(type)
  if (table !== undefined) {
    const bits = nearestBits(element as number, table)
    data[index] = bits
    return bits >= 0
  }
  data[index] = element
  return isFloat ? Number.isFinite(data[index]) === Number.isFinite(element) : data[index] === element
}

/** The bits of the nearest small float, with ties to even, or -1 if the number is out of its range. */
function nearestBits(number: number, table: Float32Array): number {
  const signBit = table.length / 2
  const valueAt = (bits: number) => table[bits] as number
  if (Number.isNaN(number)) return signBit - 1
  const magnitude = Math.abs(number)
  // The values rise with their bits up to infinity, and NaN compares as greater than all.
  let below = 0
  for (let step = signBit / 2; step >= 1; step /= 2) if (valueAt(below + step) <= magnitude) below += step
  let bits = below
  if (valueAt(below) !== magnitude) {
    const isLargest = !Number.isFinite(valueAt(below + 1))
    const gap = isLargest ? valueAt(below) - valueAt(below - 1) : valueAt(below + 1) - valueAt(below)
    const excess = magnitude - valueAt(below)
    if (excess > gap / 2 || (excess === gap / 2 && below % 2 === 1)) bits++
    if (isLargest && bits > below) return -1
  }
  return number < 0 || Object.is(number, -0) ? signBit + bits : bits
}
