import { setTimeout as sleep } from 'node:timers/promises'
import { oneway, service, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { localPair, range } from '../../support/index.js'
import { work } from './work.fixture.js'

const audit = service('audit', { record: oneway(value()) })
const pausing = async (_, next) => {
  await sleep(5)
  await next()
}

async function slowAudit(options) {
  const handled = []
  const deadlines = new Set()
  const record = ([index], call) => {
    work(2)
    handled.push(index)
    deadlines.add(call.remainingMs)
  }
  const pair = await localPair(audit, { record }, options)
  /** Resolves to the indexes of the messages whose promise resolved. */
  async function send(count, { bytes = 0, ...options } = {}) {
    const sending = range(count).map((index) => pair.client.record([index, new Uint8Array(bytes)], options))
    const outcomes = await Promise.allSettled(sending)
    return range(count).filter((index) => outcomes[index].status === 'fulfilled')
  }
  return { ...pair, handled, deadlines, send }
}

describe('a one-way message whose promise has resolved', () => {
  test('is handled long after its timeout, and its handler has no deadline', async () => {
    const { send, handled, deadlines, server } = await slowAudit()
    expect(await send(100, { timeoutMs: 20 })).toEqual(range(100))
    await expect.poll(() => handled).toEqual(range(100))
    expect([[...deadlines], server.stats().failedCalls]).toEqual([[Infinity], 0])
  })

  test.each([
    ['connection', 'it waits for its turn', 0, []],
    ['server', 'it waits for its turn', 0, []],
    ['server', 'middleware delays it', 0, [pausing]],
    ['connection', 'others wait for credit', 1000, []],
    ['server', 'others wait for credit', 1000, [pausing]],
  ])('is handled if the grace of the %s runs out while %s', async (end, _, bytes, use) => {
    const pair = await slowAudit({ server: { use, streamWindowBytes: bytes > 0 ? 4000 : undefined } })
    await pair.send(1)
    await expect.poll(() => pair.handled.splice(0)).toEqual([0])
    const sending = pair.send(150, { bytes })
    await pair[end].close({ graceMs: 30 })
    await pair.server.close()
    const resolved = await sending
    expect(resolved.length).toBeGreaterThan(0)
    expect([pair.handled, pair.server.logs]).toEqual([resolved, []])
  })

  test('is counted in the log if a close without grace loses it', async () => {
    const { send, server } = await slowAudit({ server: { use: [() => new Promise(() => {})] } })
    await send(3)
    await expect.poll(() => server.stats().calls).toBe(3)
    await server.close({ graceMs: 0 })
    expect(server.logs).toMatchObject([{ message: expect.stringContaining('one-way') }])
  })
})
