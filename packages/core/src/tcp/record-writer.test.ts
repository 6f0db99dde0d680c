import { Writable } from 'node:stream'
import { expect, test } from 'vitest'
import { RecordWriter } from './record-writer.js'

test('a transfer that keeps the socket full leaves segments their turns', async () => {
  const socket = new Writable({ write: (_chunk, _encoding, done) => void setImmediate(done) })
  let chunksLeft = 100
  const transfer = {
    get hasRecords() {
      return chunksLeft > 0
    },
    writeRecord(_memory, start) {
      chunksLeft--
      return start + 256 * 1024
    },
  }
  let wake = () => {}
  const writer = new RecordWriter(socket, [transfer], { sends: 0, bytesSent: 0, creditStalls: 0 }, () => wake())
  writer.pump()
  for (let sent = 0; sent < 10; ) {
    if (writer.sendSegment(0, new Uint8Array(20_000)) > 0) sent++
    else await new Promise((resolve) => (wake = resolve))
  }
  expect(100 - chunksLeft).toBe(11)
})
