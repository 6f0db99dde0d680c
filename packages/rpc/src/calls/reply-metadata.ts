import { isDeepStrictEqual } from 'node:util'
import { FrameType, keepOutOfLogs } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Session } from '../session/session.js'
import { copyMetadata, encodeWithinLimit } from './metadata.js'

/** Sends the whole of a reply's metadata whenever it has changed. */
export class ReplyMetadataSender {
  private last: Metadata = {}

  constructor(
    private readonly session: Session,
    private readonly callId: number,
    private readonly method: string,
  ) {}

  send(current: Metadata): void {
    if (isDeepStrictEqual(current, this.last)) return
    const { outbox, maxMetadataBytes } = this.session
    const what = `The reply metadata of ${this.method}`
    const metadata = copyMetadata(current, what)
    outbox.post(FrameType.metadata, this.callId, encodeWithinLimit({ metadata }, maxMetadataBytes, what))
    this.last = metadata
  }
}
keepOutOfLogs(ReplyMetadataSender)
