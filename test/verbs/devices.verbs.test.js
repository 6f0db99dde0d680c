import { readFileSync } from 'node:fs'
import { devices } from 'rdma-rpc/verbs'
import { expect, test } from 'vitest'
import { failureOf } from '../support/observe.js'
import { closedAfterTest, thrownBy, verbsError } from './checks.fixture.js'
import { quietPool } from './connections.fixture.js'

const open = () => closedAfterTest(devices()[0].open())

test('describes a device as sysfs does', () => {
  const [device] = devices()
  const sysfs = (file) => readFileSync(`/sys/class/infiniband/${device.name}/${file}`, 'utf8').trim()
  const context = closedAfterTest(device.open())
  const [port] = context.ports()

  expect(device.guid).toBe(sysfs('node_guid'))
  expect(context.device).toBe(device)
  expect(port.number).toBe(1)
  expect(sysfs('ports/1/state')).toContain(port.state.toUpperCase())
  expect(port.protocol === 'infiniband').toBe(sysfs('ports/1/link_layer') === 'InfiniBand')
  expect([256, 512, 1024, 2048, 4096]).toContain(port.mtu)
  const canonical = (address) => new URL(`http://[${address}]`).host
  expect(canonical(port.gids[0])).toBe(canonical(sysfs('ports/1/gids/0')))
})

test('takes queues up to its limit, and names the limit beyond', () => {
  const context = open()
  const { maxCompletions } = context.limits
  expect(context.createCompletionQueue(1).poll()).toEqual([])
  for (const entries of [0, 1.5, '8', undefined, maxCompletions + 1]) {
    expect(thrownBy(() => context.createCompletionQueue(entries))).toEqual(
      verbsError('EINVAL', 'ibv_create_cq', `entries must be a whole number from 1 to ${maxCompletions}`),
    )
  }
})

test('closing one context leaves the objects of another alone', () => {
  const [one, other] = [open(), open()]
  const [lost, kept] = [one.createCompletionQueue(1), other.createCompletionQueue(1)]
  one[Symbol.dispose]()
  expect(thrownBy(() => lost.poll())).toEqual(verbsError('EBADF', 'ibv_poll_cq', 'CompletionQueue is closed'))
  expect(kept.poll()).toEqual([])
})

test('registers just the span, with just the rights given', async () => {
  const block = await closedAfterTest(await quietPool()).alloc(256)
  const domain = open().createProtectionDomain()
  const whole = await domain.register(block)
  const part = await domain.register(block.subspan(24, 100), { remoteRead: true })

  expect(part).toMatchObject({ addr: whole.addr + 24n, length: 100, registration: 'standard' })
  expect(part.protectionDomain).toBe(domain)
  expect(Object.values(whole.access)).toEqual(Array(5).fill(false))
  expect(part.access).toEqual({ ...whole.access, remoteRead: true })
  for (const key of ['handle', 'lkey', 'rkey']) expect(part[key]).not.toBe(whole[key])
})

test('refuses what cannot be registered, and holds nothing afterwards', async () => {
  const pool = closedAfterTest(await quietPool())
  const [block, released] = [await pool.alloc(64), await pool.alloc(64)]
  released.release()
  const domain = open().createProtectionDomain()
  const refusals = [
    [new Uint8Array(8), {}, 'must be a block from pool.alloc'],
    [undefined, {}, 'must be a block from pool.alloc'],
    [released, {}, 'that was released'],
    [block.subspan(0, 0), {}, 'the span is empty'],
    [block, { remoteWrite: true }, 'Add localWrite'],
    [block, { remoteAtomic: true }, 'Add localWrite'],
    [block, { remoteReads: true }, 'no right named "remoteReads"'],
    [block, { localWrite: 1 }, 'must be true or false'],
    [block, 'rw', 'must be an object'],
  ]
  for (const [span, access, message] of refusals) {
    expect(await failureOf(domain.register(span, access))).toEqual(verbsError('EINVAL', 'ibv_reg_mr', message))
  }
  block.release()
  expect(pool.stats().usedBytes).toBe(0)
})
