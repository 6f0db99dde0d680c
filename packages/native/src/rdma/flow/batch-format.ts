// The layout and the rules are in docs/protocol/rdma.md.

/** A byte of kind, a byte of flags, and two of returned credits. */
export const batchHeaderBytes = 4

export const Kind = { data: 1, credit: 2, goodbye: 3 } as const

/** Only between peers that both have elastic credits. In place within the header's first 32 bits. */
export const Flag = {
  /** This batch had to wait for its credit. */
  starved: 1 << 8,
  /** Spend every credit now, since the buffers behind them are wanted back. */
  recall: 2 << 8,
} as const

/** Receives that no credit stands for: one for the goodbye, and one for a credit batch. */
export const elasticSpareReceives = 2
/** A peer without elastic credits may have two credit batches under way. */
export const fixedSpareReceives = 3
