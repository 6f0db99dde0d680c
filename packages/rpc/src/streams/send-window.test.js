import { expect, test } from 'vitest'
import { valueEncoding } from '../encoding/index.js'
import { MemoryAccount, MemoryBudget } from '../load/memory-budget.js'
import { Outbox } from '../wire/outbox.js'
import { SendWindow } from './send-window.js'

function closedWindow() {
  const sender = new Outbox({}, {}, Infinity, new MemoryAccount(new MemoryBudget(Infinity, Infinity)))
  Object.assign(sender, { maxMessageBytes: 100, maxMetadataBytes: 8192, maxDepth: 1 })
  const window = new SendWindow({ sender }, 0, 0)
  return { sender, send: (note) => window.send(valueEncoding.write, 1, 0, { metadata: { note } }) }
}

test('a message that waits for credit counts its options by the bytes that they take', () => {
  const { sender, send } = closedWindow()
  send('x'.repeat(5000))
  expect(sender.unsentBytes).toBeGreaterThan(5000)
  expect(sender.unsentBytes).toBeLessThan(5500)
})

test('metadata over the limit is refused before its message waits for credit', () => {
  const { sender, send } = closedWindow()
  expect(() => send('x'.repeat(9000))).toThrow(/maxMetadataBytes/)
  expect(sender.unsentBytes).toBe(0)
})
