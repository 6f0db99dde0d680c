/** The length of the fewest equal pieces of at most `mostBytes`. A short last one would cost as much to send as any. */
export function equalPieceBytes(totalBytes: number, mostBytes: number): number {
  return Math.ceil(totalBytes / Math.ceil(totalBytes / mostBytes))
}
