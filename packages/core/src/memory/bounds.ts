import { checkInteger, RpcError } from '../errors.js'

type Whole = 'span' | 'region'

/** Checks a user's arguments to `subspan`, and returns its length. */
export function subspanLength(whole: Whole, available: number, offset: number, length: number | undefined): number {
  checkInteger('The offset of a subspan', offset, Number.MIN_SAFE_INTEGER)
  const byteLength = length === undefined ? Math.max(0, available - offset) : length
  checkInteger('The length of a subspan', byteLength, Number.MIN_SAFE_INTEGER)
  checkBounds(whole, available, offset, byteLength)
  return byteLength
}

export function checkBounds(whole: Whole, available: number, offset: number, length: number): void {
  if (offset >= 0 && length >= 0 && offset + length <= available) return
  throw new RpcError(
    'OUT_OF_RANGE',
    `Cannot take ${length} bytes at offset ${offset} of a ${whole} of ${available} bytes. Stay within its byteLength.`,
  )
}
