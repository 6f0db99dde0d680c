import { method, RpcError, service, stream, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { collect, drain, localPair } from '../../support/index.js'
import { json } from '../calls/echo.fixture.js'

function numbersOnly(error) {
  const decode = (encoded) => {
    if (typeof json.decode(encoded) !== 'number') throw error
    return json.decode(encoded)
  }
  return { ...json, decode }
}

async function* neverEnding() {
  yield* [1, 2, 'three', 4]
  await new Promise(() => {})
}

describe.each([
  ['a synchronous schema', z.number(), undefined],
  ['an asynchronous schema', z.unknown().refine(async (item) => typeof item === 'number'), undefined],
  ['a codec', numbersOnly(new Error('No number.')), undefined],
  ["a codec's limit", numbersOnly(new RpcError('RESOURCE_EXHAUSTED', 'Too long.')), 'RESOURCE_EXHAUSTED'],
])('an item that %s refuses', (_, number, ownCode) => {
  const checked = service('checked', {
    input: method(stream(number), stream(value())),
    output: method(stream(value()), stream(number)),
  })

  test.each([
    ['input', ownCode ?? 'INVALID_ARGUMENT', ownCode ?? 'INVALID_ARGUMENT'],
    ['output', ownCode ?? 'INTERNAL', 'CANCELLED'],
  ])('in the %s ends the call with %s, after the items before it', async (side, code, signalCode) => {
    const signals = []
    const echo = (input, { signal }) => {
      signals.push(signal)
      return input
    }
    const { client, server } = await localPair(checked, { input: echo, output: echo })
    const message = expect.stringContaining(`${side} of checked/${side}`)
    expect(await drain(client[side](neverEnding()))).toMatchObject({ items: [1, 2], error: { code, message } })
    await expect.poll(() => [server.stats().activeCalls, signals[0].reason?.code]).toEqual([0, signalCode])
    expect(await collect(client[side]([5]))).toEqual([5])
  })
})

test("a handler's item that cannot travel, or is too large, ends its stream after the items before it", async () => {
  const odd = service('odd', { run: method(value(), stream(value())) })
  const run = (length) => [1, length ? new Uint8Array(length) : { bad: Symbol() }, 2]
  const { client } = await localPair(odd, { run }, { both: { maxMessageBytes: 4096 } })
  expect(await drain(client.run(0))).toMatchObject({
    items: [1],
    error: { message: expect.stringContaining('value.bad') },
  })
  expect(await drain(client.run(5000))).toMatchObject({ items: [1], error: { code: 'RESOURCE_EXHAUSTED' } })
})
