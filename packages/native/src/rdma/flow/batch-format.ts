// The layout and the rules are in docs/protocol/rdma.md.

/** A byte of kind, a byte of flags, and two of returned credits. */
export const batchHeaderBytes = 4

export const Kind = { data: 1, credit: 2, goodbye: 3, notice: 4 } as const

/** A message from one link to the other about their paths. It needs a credit, and may pass frames that wait. */
export interface Notice {
  readonly type: number
  readonly id: number
  readonly value: bigint
}

/** The header, and a notice's three fields. */
export const noticeBatchBytes = batchHeaderBytes + 16

/** In place within the header's first 32 bits. */
export const Flag = {
  /** This batch had to wait for its credit. */
  starved: 1 << 8,
  /** Spend every credit now, since the buffers behind them are wanted back. */
  recall: 2 << 8,
} as const

/** Receives that no credit stands for: one for the goodbye, and one for a credit batch. */
export const spareReceives = 2

/** `at` is the start of the batch. */
export function writeNotice(view: DataView, at: number, { type, id, value }: Notice): void {
  view.setUint32(at + 4, type, true)
  view.setUint32(at + 8, id, true)
  view.setBigUint64(at + 12, value, true)
}

export function readNotice(view: DataView, at: number): Notice {
  return {
    type: view.getUint32(at + 4, true),
    id: view.getUint32(at + 8, true),
    value: view.getBigUint64(at + 12, true),
  }
}
