import { FrameFlag, FrameType } from '@rdma-rpc/core'
import { expect, test } from 'vitest'
import { valueEncoding } from '../encoding/index.js'
import { SendWindow } from './send-window.js'

test('a message that waits for credit counts its prefix by the bytes that it takes, not by its bound', () => {
  let parkedBytes = 0
  const outbox = { maxDepth: 1, check() {}, addParked: (bytes) => (parkedBytes += bytes) }
  const closedWindow = new SendWindow({ outbox }, FrameType.oneway, 0, 0)
  const prefix = { maxBytes: 15_000, write: (_memory, start) => start + 5000 }
  closedWindow.send(valueEncoding, 1, 0, FrameFlag.options, prefix)
  expect(parkedBytes).toBeGreaterThan(5000)
  expect(parkedBytes).toBeLessThan(5500)
})
