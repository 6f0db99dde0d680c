import { types } from 'node:util'
import { isSpan, RpcError } from '@rdma-rpc/core'
import { maxObjects, maxValues } from '../allowance.js'
import { detachedAdvice, isDetached } from '../binary.js'
import { BinaryWriter } from '../binary-section.js'
import { type MessageSink, TravelsByReference } from '../encoding.js'
import { cannotSend, className, describeValue, formatPath } from '../faults.js'
import {
  fitsIn64Bits,
  isPlainText,
  isReservedKey,
  Kind,
  type Patch,
  type PatchList,
  sideAlignment,
  typedArrayNames,
  viewKinds,
} from './format.js'
import { type Columns, columnsOf, minRows } from './table.js'

export interface SplitValue {
  /** A copy in which all is plain data, so that msgpackr runs no getter and meets nothing that it would change. */
  readonly body: unknown
  /** Undefined if the body is the whole value. */
  readonly patch: Patch | undefined
  /** In the order in which the patch names them. */
  readonly binaries: BinaryWriter
}

export type PathMapping = (path: readonly PropertyKey[]) => readonly PropertyKey[]

export interface SplitOptions {
  readonly maxDepth: number
  acceptTables?(): boolean
  /** For a value that stands for parts of another: gives the path that an error shows. */
  readonly locate?: PathMapping | undefined
}

/** The one walk that parts a value into plain data and the rest, or refuses it. */
export function split(value: unknown, sink: MessageSink, options: SplitOptions = sink): SplitValue {
  const walk = new Walk(sink, options)
  let body: unknown
  try {
    body = walk.visit(value)
  } catch (thrown) {
    // Within a table a path names the key before the row, so the error comes from a walk without tables.
    if (!walk.hasTables || !(thrown instanceof RpcError)) throw thrown
    return split(value, sink, { maxDepth: options.maxDepth })
  }
  return { body, patch: walk.patch, binaries: walk.binaries }
}

class Walk {
  /** Of the value that was visited last. */
  patch: Patch | undefined = undefined
  hasTables = false
  readonly binaries = new BinaryWriter()
  // The containers that are open, and the step taken in each.
  private readonly ancestors: object[] = []
  private readonly steps: (string | number)[] = []
  // These start with the array that pairs a body with its patch.
  private values = 3
  private objects = 1

  constructor(
    private readonly sink: MessageSink,
    private readonly options: SplitOptions,
  ) {}

  visit(value: unknown): unknown {
    this.patch = undefined
    if (typeof value === 'string') {
      return isPlainText(value) ? value : this.binary(Kind.utf16, Buffer.from(value, 'utf16le'))
    }
    if (typeof value === 'number') return Object.is(value, -0) ? this.standIn(Kind.negativeZero, null) : value
    if (typeof value === 'object') return value === null ? null : this.visitObject(value)
    if (typeof value === 'boolean') return value
    if (typeof value === 'bigint') return fitsIn64Bits(value) ? value : this.standIn(Kind.bigint, value.toString(16))
    if (value === undefined) return this.standIn(Kind.undefined, null)
    throw this.refuse(`it is ${describeValue(value)}, and only data can travel.`)
  }

  private visitObject(value: object): unknown {
    const prototype = Object.getPrototypeOf(value)
    if (prototype === Object.prototype && !Array.isArray(value)) return this.record(value)
    if (prototype === Array.prototype && Array.isArray(value)) return this.array(value, false)
    if (prototype === null) return this.list(value, Kind.bareObject, Object.entries(value).flat())
    if (value instanceof TravelsByReference || isSpan(value)) return this.reference(value)
    if (ArrayBuffer.isView(value)) {
      const kind = viewKinds.get(prototype) ?? viewKindByName(value)
      if (kind !== undefined) return this.view(kind, value)
    }
    const name = prototype === Date.prototype ? 'Date' : className(value)
    if (name === 'Date' && types.isDate(value)) return this.standIn(Kind.date, value.getTime())
    if (name === 'Map' && types.isMap(value)) return this.list(value, Kind.map, [...value].flat())
    if (name === 'Set' && types.isSet(value)) return this.list(value, Kind.set, [...value])
    if (name === 'ArrayBuffer' && types.isArrayBuffer(value)) {
      if (isDetached(value)) throw this.refuse(detachedAdvice)
      return this.binary(Kind.arrayBuffer, new Uint8Array(value, 0, value.byteLength))
    }
    if (name === 'Array' && Array.isArray(value)) return this.list(value, Kind.asItIs, value)
    if (name === 'Object' && Object.getPrototypeOf(prototype) === null) return this.record(value)
    throw this.refuse(`it is ${describeValue(value)}, which would not arrive as one. Send plain data, or use a codec.`)
  }

  private record(object: object): unknown {
    const copy: Record<string, unknown> = { ...object }
    const keys = Object.keys(copy)
    for (const key of keys) {
      if (isReservedKey(key) || !isPlainText(key)) return this.list(object, Kind.object, Object.entries(copy).flat())
    }
    const level = this.enter(object, 2 * keys.length)
    let patch: PatchList | undefined
    for (const key of keys) {
      this.steps[level] = key
      const child = copy[key]
      const plain = this.visit(child)
      if (plain !== child || this.patch !== undefined) copy[key] = plain
      if (this.patch === undefined) continue
      patch ??= [Kind.asItIs]
      patch.push(key, this.patch)
      this.values += 2
    }
    this.leave(patch)
    return copy
  }

  private array(items: unknown[], isOurs: boolean): unknown {
    const mayBeTable = items.length >= minRows && typeof items[0] === 'object' && this.options.acceptTables?.() === true
    const columns = mayBeTable ? columnsOf(items) : undefined
    if (columns !== undefined) return this.table(items, columns)
    return this.list(items, Kind.asItIs, items, isOurs ? items : undefined)
  }

  private table(rows: unknown[], columns: Columns): Columns {
    this.hasTables = true
    const keys = Object.keys(columns)
    // The limits are those of the rows, which the table becomes again for a peer that takes none.
    this.objects += rows.length
    this.enter(rows, (keys.length + 1) * (rows.length + 2))
    const patch: PatchList = [Kind.table]
    for (const key of keys) {
      columns[key] = this.array(columns[key] as unknown[], true) as unknown[]
      if (this.patch !== undefined) patch.push(key, this.patch)
    }
    this.leave(patch)
    return columns
  }

  /** `items` is what stands for the container: its members, or its keys and values in turn. */
  private list(container: object, kind: number, items: readonly unknown[], target?: unknown[]): unknown[] {
    const { length } = items
    const level = this.enter(container, length)
    const named = kind === Kind.object || kind === Kind.bareObject || kind === Kind.map
    const copy = target ?? new Array<unknown>(length)
    let patch: PatchList | undefined = kind === Kind.asItIs ? undefined : [kind]
    for (let index = 0; index < length; index++) {
      const item = items[index]
      if (isPlainScalar(item)) {
        copy[index] = item
        continue
      }
      this.steps[level] = named ? entryStep(items, index) : index
      if (item === undefined && !(index in items)) throw this.refuse('it is a hole in an array. Fill the array first.')
      copy[index] = this.visit(item)
      if (this.patch === undefined) continue
      patch ??= [kind]
      patch.push(index, this.patch)
      this.values += 2
    }
    this.leave(patch)
    return copy
  }

  private enter(container: object, values: number): number {
    const level = this.ancestors.length
    if (level >= this.options.maxDepth) throw this.tooDeep(container)
    this.count(values)
    this.ancestors.push(container)
    return level
  }

  private leave(patch: Patch | undefined): void {
    this.ancestors.pop()
    this.patch = patch
    // The receiver's limits apply to the side table too.
    if (patch !== undefined) this.count(1)
  }

  /** Counts one object with that many values in it. */
  private count(values: number): void {
    this.values += values
    if (++this.objects <= maxObjects && this.values <= maxValues) return
    throw (
      this.cycle(this.ancestors) ??
      this.refuse(
        `a message holds at most ${maxValues} values, and ${maxObjects} objects among them. ` +
          'Use typed arrays, or a stream.',
      )
    )
  }

  private standIn(kind: number, plain: unknown): unknown {
    this.count(0)
    this.patch = kind
    return plain
  }

  private binary(kind: number, bytes: Uint8Array): unknown {
    return this.standIn(kind, this.binaries.add(bytes, sideAlignment))
  }

  private view(kind: number, view: ArrayBufferView): unknown {
    const { buffer } = view
    if (isDetached(buffer)) throw this.refuse(detachedAdvice)
    return this.binary(kind, new Uint8Array(buffer, view.byteOffset, view.byteLength))
  }

  private reference(target: object): unknown {
    try {
      if (isSpan(target)) return this.standIn(Kind.span, this.binaries.addSpan(target))
      return this.standIn(Kind.region, this.binaries.addRegion(target, sideAlignment, this.sink))
    } catch (thrown) {
      if (!(thrown instanceof RpcError)) throw thrown
      throw new RpcError(thrown.code, this.refuse(thrown.message).message, { cause: thrown })
    }
  }

  // A cycle is looked for only once a limit is reached, so that a value without one pays nothing.
  private tooDeep(container: object): RpcError {
    const why = `it nests more than ${this.sink.maxDepth} levels deep. Flatten it, or raise maxDepth on both ends.`
    return this.cycle([...this.ancestors, container]) ?? new RpcError('RESOURCE_EXHAUSTED', this.refuse(why).message)
  }

  private cycle(chain: readonly object[]): RpcError | undefined {
    for (const [level, container] of chain.entries()) {
      const first = chain.indexOf(container)
      if (first === level) continue
      const target = formatPath(this.pathTo(first))
      return cannotSend(this.pathTo(level), `it refers back to ${target}, and a cycle cannot travel.`)
    }
    return undefined
  }

  private refuse(why: string): RpcError {
    return cannotSend(this.pathTo(this.ancestors.length), why)
  }

  private pathTo(level: number): readonly PropertyKey[] {
    const path = this.steps.slice(0, level)
    return this.options.locate?.(path) ?? path
  }
}

/** Most members of an array are, and need no visit. */
function isPlainScalar(item: unknown): boolean {
  if (typeof item === 'string') return isPlainText(item)
  return typeof item === 'number' ? !Object.is(item, -0) : typeof item === 'boolean'
}

/** An entry is named by its key where that can be printed, and otherwise by its position. */
function entryStep(items: readonly unknown[], index: number): string | number {
  const key = items[index & ~1]
  return typeof key === 'string' || typeof key === 'number' ? key : index >> 1
}

/** A view of another realm has another prototype. */
function viewKindByName(view: ArrayBufferView): number | undefined {
  const name = className(view)
  if (name !== Reflect.get(view, Symbol.toStringTag)) return undefined
  if (name === 'DataView') return Kind.dataView
  const index = typedArrayNames.indexOf(name)
  return index < 0 ? undefined : Kind.firstTypedArray + index
}
