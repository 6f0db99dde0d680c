import { expect, test } from 'vitest'
import { valueEncoding } from '../encoding/index.js'
import { encodeCallPrefix } from '../wire/call-prefix.js'
import { SendWindow } from './send-window.js'

test('a message that waits for credit counts its options by the bytes that they take, not by their bound', () => {
  let parkedBytes = 0
  const sender = { maxDepth: 1, check() {}, addParked: (bytes) => (parkedBytes += bytes) }
  const closedWindow = new SendWindow({ sender }, 0, 0)
  const options = encodeCallPrefix('The metadata', 32_768, Infinity, undefined, { note: 'x'.repeat(5000) })
  closedWindow.send(valueEncoding, 1, 0, options)
  expect(parkedBytes).toBeGreaterThan(5000)
  expect(parkedBytes).toBeLessThan(5500)
})
