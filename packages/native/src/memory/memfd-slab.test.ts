import { execFileSync } from 'node:child_process'
import { fstatSync, ftruncateSync, openSync, readFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { afterCollection, failure } from '../../../core/src/memory/pool-contract.fixture.js'
import { MemfdSlab } from './memfd-slab.js'

function create(bytes, placement?) {
  const slab = MemfdSlab.create(bytes, placement)
  onTestFinished(() => slab.close())
  return slab
}

const reopen = (slab) => openSync(`/proc/self/fd/${slab.fd}`, 'r+')

/** The entry of /proc/self/smaps for a slab whose descriptor is open. */
function entryOf(slab) {
  const entries = readFileSync('/proc/self/smaps', 'utf8').split(/^(?=[\da-f]+-)/m)
  return entries.find((entry) => entry.includes(` ${fstatSync(slab.fd).ino} `) && entry.includes('memfd:rdma-rpc'))
}

test('a second mapping shares the bytes, also without its descriptor', () => {
  const slab = create(5000)
  const fd = reopen(slab)
  const adopted = MemfdSlab.adopt(fd, 5000)
  adopted.closeDescriptor()
  expect(() => fstatSync(fd)).toThrow('EBADF')
  slab.bytes(4990, 10).fill(7)
  expect([...adopted.bytes(4989, 2)]).toEqual([0, 7])
  adopted.close()
  expect(slab.bytes()[4999]).toBe(7)
})

test('its size is sealed, and a child process gets none of it', () => {
  const slab = create(8192)
  for (const size of [0, 16384]) expect(() => ftruncateSync(slab.fd, size)).toThrow('EPERM')
  expect(entryOf(slab)).toMatch(/^VmFlags:.* dc/m)
  expect(execFileSync('ls', ['-l', '/proc/self/fd'], { encoding: 'utf8' })).not.toContain('memfd')
})

test('a descriptor that could fault is refused and closed', () => {
  const cases = [
    [() => openSync(new URL(import.meta.url), 'r'), 'not a memfd'],
    [() => reopen(create(4096)), 'smaller than announced'],
  ]
  for (const [open, text] of cases) {
    const fd = open()
    expect(() => MemfdSlab.adopt(fd, 4097)).toThrow(failure('INTERNAL', text))
    expect(() => fstatSync(fd)).toThrow('EBADF')
  }
})

test.each(['create', 'createPrivate'])('a view that outlives a slab from %s shows private zeros', (factory) => {
  const slab = MemfdSlab[factory](10_000)
  const view = slab.bytes().fill(5)
  slab.close()
  slab.close()
  expect(view).toEqual(new Uint8Array(10_000))
  expect(view.fill(6)[9999]).toBe(6)
  expect(() => slab.bytes()).toThrow('closed')
})

test('no buffer reaches outside the slab', () => {
  const slab = create(100)
  for (const [offset, bytes] of [
    [96, 5],
    [-1, 1],
    [0.5, 1],
    [2 ** 64, 1],
  ]) {
    expect(() => slab.memoryFor(offset, bytes).createUserBuffer(() => {})).toThrow(RangeError)
  }
})

test('a slab that is forgotten is unmapped', async () => {
  const inode = (() => {
    const slab = MemfdSlab.create(4096)
    slab.bytes().fill(1)
    return fstatSync(slab.fd).ino
  })()
  const mapped = () => new RegExp(` ${inode} .*memfd:rdma-rpc`).test(readFileSync('/proc/self/maps', 'utf8'))
  expect(mapped()).toBe(true)
  await afterCollection(() => !mapped())
})

test('huge pages are reserved ones, or else asked for', () => {
  const slab = create(3 * 2 ** 20 + 1, { hugePages: true })
  expect(slab.bytes().fill(1)).toHaveLength(3 * 2 ** 20 + 1)
  expect(entryOf(slab)).toMatch(/^VmFlags:.* (ht|hg)/m)
})

test('offsets past 4 GiB work', () => {
  const slab = create(5 * 2 ** 30)
  slab.bytes(2 ** 32 + 8, 8).fill(3)
  expect([slab.bytes(2 ** 32 + 8, 1)[0], slab.bytes(8, 1)[0]]).toEqual([3, 0])
})
