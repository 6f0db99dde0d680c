import { inspect } from 'node:util'
import { pino } from 'pino'
import { channel, createPool, method, service, stream, topic, value } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { localPair } from '../../support/index.js'

const secret = 'hunter2'
const printed = service('printed', {
  ask: method(value(), value()),
  upload: method(stream(value()), value()),
  talk: channel(value(), value()),
})

/** The ways in which a program may write an object to its log. */
function printsOf(object) {
  const lines = [inspect(object, { depth: null }), JSON.stringify(object)]
  const logger = pino({ base: null }, { write: (line) => lines.push(line) })
  logger.info({ object })
  logger.info(object)
  return lines
}

function expectDiscreet(prints) {
  for (const text of prints) {
    expect(text).not.toMatch(new RegExp(`${secret}|Buffer|Uint8Array|Circular|unable to serialize`))
    expect(text.length).toBeLessThan(600)
  }
}

function pair(handlers, use = []) {
  return localPair(
    printed,
    { ask() {}, upload() {}, talk() {}, ...handlers },
    { server: { authenticate: (given) => given }, connect: { credentials: { token: secret }, use } },
  )
}

test.each([undefined, { metadata: { token: secret } }])('a handler prints its call: %j', async (options) => {
  const { client } = await pair({ ask: (_, call) => printsOf(call) })
  const prints = await client.ask(secret, options)
  expectDiscreet(prints)
  expect(prints[0]).toMatch(/^Call \{\s+method: 'printed\/ask'/)
  expect(JSON.parse(prints[1])).toEqual({ method: 'printed/ask', side: 'handler', peer: expect.any(String) })
})

test("a caller's middleware prints its call", async () => {
  const prints = []
  const print = async (call, next) => {
    prints.push(...printsOf(call))
    await next()
    prints.push(...printsOf(call))
  }
  const { client } = await pair({ ask: () => secret }, [print])
  await client.ask(secret, { metadata: { token: secret } })
  await client.upload([secret])
  expect(prints).toHaveLength(16)
  expectDiscreet(prints)
})

test('a channel prints without its messages, on either end', async () => {
  const prints = []
  const { client } = await pair({
    async talk(messages, call) {
      call.replyMetadata.token = secret
      await messages.send(secret)
      await expect.poll(() => messages.toJSON().buffered).toBe(1)
      prints.push(...printsOf(messages), ...printsOf(call))
    },
  })
  const messages = await client.talk()
  await messages.send(secret)
  await expect.poll(() => inspect(messages)).toBe('Stream { buffered: 1, ended: true }')
  expect(prints).toHaveLength(8)
  expectDiscreet([...prints, ...printsOf(messages)])
})

test('subscriptions, peers, blocks and regions print without what they hold', async () => {
  const { server, connection } = await pair()
  const news = topic()
  const subscription = news.subscribe({ onLag: 'conflate', key: (message) => message })
  news.publish(secret)
  const pool = await createPool({ bytes: 4096 })
  onTestFinished(() => pool.close())
  const block = await pool.alloc(64)
  const region = await connection.grant(block, 'r')
  expectDiscreet([subscription, server, connection, region.peer, pool, block, region].flatMap(printsOf))
})
