import { expect, test } from 'vitest'
import { command } from './port.js'

const silent = (ended) => ({ post() {}, onMessage() {}, ended })

test('a command without an answer names the process and the command', async () => {
  const end = command(silent(new Promise(() => {})), 'the socket server', 10)
  await expect(end.serve()).rejects.toThrow('the socket server has not finished "serve"')
})

test('a process that ends fails its commands with the reason', async () => {
  const end = command(silent(Promise.resolve('it exited with code 1')), 'the socket server', 60_000)
  await expect(end.serve()).rejects.toThrow('Lost the socket server: it exited with code 1.')
})
