import { expect, test } from 'vitest'
import { handlers, store } from '../grpc/shop.fixture.js'
import { localServer } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

async function call(method, ...inputs) {
  const { address } = (await localServer()).add(store, handlers)
  return rdmaRpc(['call', '--json', address, `shop.Store/${method}`, ...inputs.map((input) => JSON.stringify(input))])
}

test("a protobuf method takes and prints protobuf's JSON", async () => {
  const [name, count, soldAt] = ['tea', '9007199254740993', '2030-01-31T12:00:00Z']
  const { json } = await call('trade', { name, count, soldAt }, { count: 2, sold_at: soldAt })
  expect(json).toEqual([
    { name, count, soldAt },
    { count: '2', soldAt },
  ])
})

test('no JSON is an empty message', async () => {
  expect(await call('getItem')).toMatchObject({ code: 0, json: [{}] })
})

test('an unknown key is named', async () => {
  expect(await call('getItem', { nmae: 'tea' })).toMatchObject({ code: 67, stderr: expect.stringContaining('nmae') })
})
