// Offsets and lengths are numbers, and two halves cost far less than a bigint.

/** For a safe integer that is not negative. */
export function writeU64(view: DataView, at: number, value: number): void {
  view.setUint32(at, value, true)
  view.setUint32(at + 4, value / 2 ** 32, true)
}

/** The result is inexact past 2^53, which the caller must refuse. */
export function readU64(view: DataView, at: number): number {
  return view.getUint32(at, true) + view.getUint32(at + 4, true) * 2 ** 32
}
