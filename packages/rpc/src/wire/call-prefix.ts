// The fields before the input of a `call` or `oneway` frame.

import { type Frame, FrameType } from '@rdma-rpc/core'
import { isMetadata } from '../messages/metadata.js'
import type { ReceivedOptions } from '../messages/received.js'
import { maxWindowBytes } from '../messages/sender.js'
import { checkInteger, takePrefixMap, wrongField } from './fields.js'

/** Leaves the frame at the input. */
export function readCallPrefix(frame: Frame, maxBytes: number): ReceivedOptions {
  const { start } = frame
  const { timeoutMs, streamWindowBytes: windowBytes, metadata } = takePrefixMap(frame, maxBytes)
  if (metadata !== undefined && !isMetadata(metadata)) throw wrongField('metadata')
  // The sender of a one-way message counts it as delivered, so no deadline may end it here.
  const hasDeadline = timeoutMs !== undefined && frame.type !== FrameType.oneway
  return {
    timeoutMs: !hasDeadline ? 0 : Math.max(1, checkInteger('timeoutMs', timeoutMs)),
    streamWindowBytes:
      windowBytes === undefined ? undefined : checkInteger('streamWindowBytes', windowBytes, 1, maxWindowBytes),
    metadata,
    byteLength: frame.start - start,
  }
}
