import type { Encoding, MessageSource } from '../../encoding/encoding.js'
import { type Encoded, tableEntryBytes } from '../../wire/encoded.js'

/** Whether decoding gives a value that can be sent in place of the original. */
export function canCopy({ spans, home }: Encoded, { runsUserCode }: Encoding): boolean {
  return spans === undefined && home === undefined && runsUserCode === undefined
}

/** The value as it was when it was captured. */
export function copyOf(captured: Encoded, encoding: Encoding, source: MessageSource): unknown {
  const { memory, headBytes, attachmentCount, arrays } = captured
  let end = 0
  const buffers = Array.from({ length: attachmentCount }, (_, index) => {
    const start = end
    end += memory.view.getUint32(headBytes + index * tableEntryBytes, true)
    return new Uint8Array((arrays[0] as Uint8Array).subarray(start, end)).buffer
  })
  const takeAttachment = (index: number): ArrayBuffer => buffers[index] as ArrayBuffer
  return encoding.decode(memory, 0, headBytes, { ...source, attachmentCount, takeAttachment })
}
