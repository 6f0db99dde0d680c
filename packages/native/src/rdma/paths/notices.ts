// What the notices between two ends mean. The rules are in docs/protocol/rdma-paths.md.
import type { Notice } from '../flow/batch-format.js'

export const NoticeType = {
  // On the first path.
  wanted: 1,
  drop: 2,
  dropped: 3,
  // On a further path.
  flushWord: 4,
  askKey: 5,
  key: 6,
  noKey: 7,
} as const

export function notice(type: number, id = 0, value = 0n): Notice {
  return { type, id, value }
}
