import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { footprintOf, footprintOfAtomic, OverlapOrder } from './overlap-order.js'
import { Striper } from './striper.js'

vi.mock('@rdma-rpc/core', async (original) => ({ ...(await original()), performance: { now: () => Date.now() } }))
beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const MiB = 2 ** 20
const slab = {}
const extent = (offset, byteLength) => ({
  slab,
  offset,
  byteLength,
  slice: (at, length) => extent(offset + at, length),
})
const range = (offset, bytes, local = offset) => ({ key: { addr: 0n, rkey: 1 }, offset, extent: extent(local, bytes) })

/** Carries one slice after another, at `rate` bytes a millisecond. After `slices` of them it ends as `fail` does. */
function lane(rate, { slices = Infinity, fail, maxSliceBytes = MiB } = {}) {
  let freeAt = 0
  const carried = []
  async function carry(_, slice, onSent) {
    freeAt = Math.max(freeAt, Date.now()) + slice.extent.byteLength / rate
    await new Promise((resolve) => setTimeout(resolve, freeAt - Date.now()))
    if (slices-- <= 0) return fail()
    carried.push(slice)
    onSent()
    return true
  }
  return { maxSliceBytes, prepare: () => (slices >= 0 ? 'ready' : 'unable'), carry, carried }
}

/** Resolves to the simulated time that it took, once every byte has been carried exactly once. */
async function spread(lanes, bytes) {
  const striper = new Striper('write', lanes[0])
  for (const further of lanes.slice(1)) striper.addLane(further)
  const startedAt = Date.now()
  const ended = striper.run([range(0, bytes)]).then(Date.now)
  await Promise.all([vi.runAllTimersAsync(), ended])
  let end = 0
  for (const slice of lanes.flatMap(({ carried }) => carried).sort((one, other) => one.offset - other.offset)) {
    expect([slice.offset, slice.extent.offset]).toEqual([end, end])
    end += slice.extent.byteLength
  }
  expect(end).toBe(bytes)
  return (await ended) - startedAt
}

test.each([[[500, 500]], [[500, 500, 500, 500]], [[750, 250]], [[250, 750]], [[2000, 40]]])(
  'lanes of the rates %j finish together',
  async (rates) => {
    const ideal = (8 * MiB) / rates.reduce((sum, rate) => sum + rate)
    expect(
      await spread(
        rates.map((rate) => lane(rate)),
        8 * MiB,
      ),
    ).toBeLessThan(1.05 * ideal)
  },
)

test('the slices of a lane that fails are repeated on the others', async () => {
  const failing = lane(500, { slices: 3, fail: () => false })
  await spread([lane(500), failing], MiB + 1)
  expect(failing.carried).toHaveLength(3)
})

test('a lane that never gets ready holds nothing up', async () => {
  expect(await spread([lane(500), { ...lane(500), prepare: () => 'preparing' }], MiB)).toBeLessThan((1.05 * MiB) / 500)
})

test('no slice is longer than its lane allows', async () => {
  const small = lane(500, { maxSliceBytes: 5000 })
  await spread([lane(500), small], MiB)
  expect(Math.max(...small.carried.map((slice) => slice.extent.byteLength))).toBe(5000)
})

test('a transfer that fails settles only after its slices on other lanes', async () => {
  const slow = lane(10)
  const first = lane(5000, { slices: 0, fail: () => Promise.reject(new Error('ended')) })
  const striper = new Striper('read', { ...first, prepare: () => 'ready' })
  striper.addLane(slow)
  const outcome = striper.run([range(0, MiB)]).catch(({ message }) => [message, slow.carried.length])
  await vi.runAllTimersAsync()
  expect(slow.carried.length).toBeGreaterThan(0)
  expect(await outcome).toEqual(['ended', slow.carried.length])
})

const write = (...where) => footprintOf('write', [range(...where)])
const read = (...where) => footprintOf('read', [range(...where)])

test.each([
  ['a write to the same bytes', true, write(0, 100), write(99, 1, 500)],
  ['a read of written bytes', true, write(0, 100), read(50, 1, 500)],
  ['a read into the same span', true, read(0, 100), read(500, 100, 0)],
  ['an atomic on written bytes', true, write(0, 100), footprintOfAtomic({ addr: 96n })],
  ['a write to the next bytes', false, write(0, 100), write(100, 100)],
  ['a read of the same bytes into another span', false, read(0, 100), read(0, 100, 500)],
])('%s waits for a spread transfer: %s', async (_, waits, earlier, later) => {
  const order = new OverlapOrder()
  const start = vi.fn(async () => {})
  order.run(earlier, true, () => new Promise((_, reject) => setTimeout(reject, 10))).catch(() => {})
  order.run(later, false, start)
  expect(start).toHaveBeenCalledTimes(waits ? 0 : 1)
  await vi.runAllTimersAsync()
  expect(start).toHaveBeenCalledOnce()
})

test('many atomics behind a spread write start in order, and none waits for the end of another', async () => {
  const order = new OverlapOrder()
  const started = []
  order.run(write(0, 100), true, () => new Promise((resolve) => setTimeout(resolve, 10)))
  const indexes = Array.from({ length: 200 }, (_, index) => index)
  for (const index of indexes)
    order.run(footprintOfAtomic({ addr: 0n }), false, () => new Promise(() => started.push(index)))
  expect(started).toEqual([])
  await vi.runAllTimersAsync()
  expect(started).toEqual(indexes)
  order.run(footprintOfAtomic({ addr: 0n }), false, async () => started.push('at once'))
  expect(started.at(-1)).toBe('at once')
})
