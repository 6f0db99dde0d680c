// A message may be encoded before its peer is chosen. For a peer that takes no tables, they become rows again.
import { ByteView } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import { paddingAfter } from '../binary.js'
import { Kind, type Patch, type PatchList, sideAlignment, sideHeaderBytes, sideTableMark } from './format.js'
import { readPlain } from './reader.js'
import { rowsOf } from './table.js'
import { packHead } from './value-encoding.js'

/**
 * Takes the first part of one of our own `value()` messages, which holds all of its MessagePack. The binaries stay as
 * they are, in their order and at their alignment, so the other parts can follow the result unchanged.
 */
export function withoutTables(first: Uint8Array): Uint8Array {
  if (first[0] !== sideTableMark) return first
  const memory = new ByteView(first)
  const headEnd = sideHeaderBytes + memory.view.getUint32(4, true)
  allowance.reset(first.length)
  const [body, patch] = readPlain(memory, sideHeaderBytes, headEnd, Infinity) as [unknown, Patch]
  const expansion = new Expansion()
  const head = packHead(expansion.expand(body, patch))
  if (!expansion.hasBinaries) return Buffer.from(head)
  const padding = new Uint8Array(paddingAfter(head.length, sideAlignment))
  return Buffer.concat([head, padding, first.subarray(headEnd + paddingAfter(headEnd, sideAlignment))])
}

/** The kinds of leaf whose stand-in is all there is to them. */
const withoutData: readonly number[] = [Kind.undefined, Kind.negativeZero, Kind.bigint, Kind.date]

class Expansion {
  hasBinaries = false

  expand(body: unknown, patch: Patch): { body: unknown; patch: Patch | undefined } {
    if (typeof patch === 'number') {
      this.hasBinaries ||= !withoutData.includes(patch)
      return { body, patch }
    }
    const isTable = patch[0] === Kind.table
    const container = body as Record<string | number, unknown>
    const expanded: PatchList = [isTable ? Kind.asItIs : (patch[0] as number)]
    for (let index = 1; index < patch.length; index += 2) {
      const key = patch[index] as string | number
      const child = this.expand(container[key], patch[index + 1] as Patch)
      container[key] = child.body
      if (child.patch === undefined) continue
      if (isTable) patchRows(expanded, key, child.patch as PatchList)
      else expanded.push(key, child.patch)
    }
    const isEmpty = expanded.length === 1 && expanded[0] === Kind.asItIs
    return { body: isTable ? rowsOf(body, () => {}) : body, patch: isEmpty ? undefined : expanded }
  }
}

/** A row is patched once for each of its columns, so that the binaries keep their order. */
function patchRows(rows: PatchList, key: string | number, column: PatchList): void {
  for (let index = 1; index < column.length; index += 2) {
    rows.push(column[index] as number, [Kind.asItIs, key, column[index + 1] as Patch])
  }
}
