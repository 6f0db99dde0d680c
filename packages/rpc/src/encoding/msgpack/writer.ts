// Walks a value once, and writes it as MessagePack or refuses it.
import { types } from 'node:util'
import { isSpan } from '@rdma-rpc/core'
import { TravelsByReference } from '../context.js'
import { className, describeValue } from '../faults.js'
import type { HeadWriter } from '../head-writer.js'
import { overLimit, unsendable, within } from '../path-fault.js'
import { Tensor } from '../tensor/tensor.js'
import {
  checkedTensor,
  kindOfView,
  writeArrayBuffer,
  writeRegion,
  writeSpan,
  writeTensor,
  writeView,
} from './binary-writer.js'
import { Constant } from './format.js'
import { type MapKey, rootKey } from './map-key.js'
import { leastRunLength, writeNumberRun } from './number-runs.js'
import { writeBigInt, writeConstant, writeDate, writeNumber, writeSized } from './scalar-writer.js'
import { writeString } from './strings.js'

const isOwn = Object.prototype.hasOwnProperty
/** The most that a header of one byte can announce. */
const maxFixedCount = 15
/** An object with more keys is a dictionary, whose keys are data and unlikely to recur. */
const maxPredictedKeys = 64

/** `key` is the nearest key above the value, which predicts the keys within it. */
export function writeValue(writer: HeadWriter, value: unknown, depthLeft: number, key: MapKey = rootKey): void {
  if (typeof value === 'string') writeString(writer, value)
  else if (typeof value === 'number') writeNumber(writer, value)
  else if (typeof value === 'object') {
    if (value === null) writer.byte(0xc0)
    // Reading `constructor` costs a fraction of `Object.getPrototypeOf`, which is a call into V8's runtime.
    else if (Array.isArray(value)) {
      if (value.constructor === Array) writeArray(writer, value, depthLeft, key)
      else writeInstance(writer, value, depthLeft)
    } else if (value.constructor === Object) writeObject(writer, value, depthLeft, key)
    else writeInstance(writer, value, depthLeft)
  } else if (typeof value === 'boolean') writer.byte(value ? 0xc3 : 0xc2)
  else if (value === undefined) writeConstant(writer, Constant.undefined)
  else if (typeof value === 'bigint') writeBigInt(writer, value)
  else throw unsendable(`it is ${describeValue(value)}, and only data can travel.`)
}

function writeArray(writer: HeadWriter, array: readonly unknown[], depthLeft: number, key: MapKey): void {
  if (depthLeft <= 0) throw tooDeep(writer, array)
  const { length } = array
  writer.count(length)
  if (length >= leastRunLength && writeNumberRun(writer, array)) return
  writeArrayHeader(writer, length)
  let index = 0
  try {
    for (; index < length; index++) {
      const item = array[index]
      if (item === undefined && !(index in array)) throw unsendable('it is a hole in an array. Fill the array first.')
      writeValue(writer, item, depthLeft - 1, key)
    }
  } catch (thrown) {
    throw within(thrown, index, array)
  }
}

function writeArrayHeader(writer: HeadWriter, length: number): void {
  if (length <= maxFixedCount) writer.byte(0x90 | length)
  else writeSized(writer, 0xdc, length)
}

function writeObject(writer: HeadWriter, object: object, depthLeft: number, parentKey: MapKey): void {
  if (depthLeft <= 0) throw tooDeep(writer, object)
  const start = writer.advance(1)
  let count = 0
  let key: MapKey | undefined = parentKey
  // In this form V8 reads keys and values straight from the object's shape, and drops the check for inherited keys.
  for (const name in object) {
    if (!isOwn.call(object, name)) {
      checkPrototype(object)
      break
    }
    if (count === maxFixedCount) widenHeader(writer, start)
    try {
      key =
        count >= maxPredictedKeys ? undefined : count === 0 ? parentKey.firstWithin(name) : (key ?? rootKey).next(name)
      if (key === undefined) writeString(writer, name)
      else key.write(writer)
      writeValue(writer, (object as Record<string, unknown>)[name], depthLeft - 1, key)
    } catch (thrown) {
      throw within(thrown, name, object)
    }
    count++
  }
  writer.count(2 * count)
  if (count <= maxFixedCount) writer.view.setUint8(start, 0x80 | count)
  else writer.view.setUint32(start + 1, count)
}

/** Counting the keys beforehand would cost every object a second pass. */
function widenHeader(writer: HeadWriter, start: number): void {
  const end = writer.advance(4)
  writer.memory.bytes.copyWithin(start + 5, start + 1, end)
  writer.view.setUint8(start, 0xdf)
}

/** An object inherits keys from a prototype of its own, or because a library has added some to Object.prototype. */
function checkPrototype(object: object): void {
  if (Object.getPrototypeOf(object) !== Object.prototype && !isForeignObject(object)) throw notData(object)
}

function isForeignObject(object: object): boolean {
  return className(object) === 'Object' && Object.getPrototypeOf(Object.getPrototypeOf(object) ?? {}) === null
}

/** Classes are told by name where need be, so that values from another realm pass. */
function writeInstance(writer: HeadWriter, value: object, depthLeft: number): void {
  if (ArrayBuffer.isView(value)) {
    const kind = kindOfView(value)
    if (kind === undefined) throw notData(value)
    writeView(writer, kind, value)
    return
  }
  const prototype: unknown = Object.getPrototypeOf(value)
  const name = prototype === Date.prototype ? 'Date' : className(value)
  if (name === 'Date' && types.isDate(value)) writeDate(writer, value.getTime())
  else if (prototype === null) writeTagged(writer, value, Constant.bareObject, Object.entries(value).flat(), depthLeft)
  else if (value instanceof Tensor) writeTensor(writer, checkedTensor(value))
  else if (value instanceof TravelsByReference) writeRegion(writer, value)
  else if (isSpan(value)) writeSpan(writer, value)
  else if (name === 'Map' && types.isMap(value)) writeTagged(writer, value, Constant.map, membersOf(value), depthLeft)
  else if (name === 'Set' && types.isSet(value)) writeTagged(writer, value, Constant.set, [...value], depthLeft)
  else if (name === 'ArrayBuffer' && types.isArrayBuffer(value)) writeArrayBuffer(writer, value)
  else if (name === 'Array' && Array.isArray(value)) writeArray(writer, value, depthLeft, rootKey)
  else if (isForeignObject(value) && !Array.isArray(value)) writeObject(writer, value, depthLeft, rootKey)
  else throw notData(value)
}

function membersOf(map: ReadonlyMap<unknown, unknown>): unknown[] {
  const members: unknown[] = []
  for (const [key, value] of map) members.push(key, value)
  return members
}

/** `members` are those of a Set, or else keys and values in turn. */
function writeTagged(writer: HeadWriter, container: object, tag: number, members: unknown[], depthLeft: number): void {
  if (depthLeft <= 0) throw tooDeep(writer, container)
  writer.count(1 + members.length)
  writeArrayHeader(writer, 1 + members.length)
  writeConstant(writer, tag)
  let index = 0
  try {
    for (; index < members.length; index++) writeValue(writer, members[index], depthLeft - 1)
  } catch (thrown) {
    throw within(thrown, tag === Constant.set ? index : entryStep(members, index), container)
  }
}

/** An entry is named by its key where that can be printed, and otherwise by its position. */
function entryStep(members: readonly unknown[], index: number): string | number {
  const key = members[index & ~1]
  return typeof key === 'string' || typeof key === 'number' ? key : index >> 1
}

function tooDeep({ destination }: HeadWriter, container: object): unknown {
  const why = `it nests more than ${destination.maxDepth} levels deep. Flatten it, or raise maxDepth on both ends.`
  return overLimit(why, 'RESOURCE_EXHAUSTED', container)
}

function notData(value: object): unknown {
  return unsendable(`it is ${describeValue(value)}, which would not arrive as one. Send plain data, or use a codec.`)
}
