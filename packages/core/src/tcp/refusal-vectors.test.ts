// The refusals of docs/protocol/tcp.md. A failure here is a break of the protocol. Mend the code, not the bytes.
import { expect, test, vi } from 'vitest'
import { openMemory, until } from '../link-contract/harness.fixture.js'
import { rawPeer, record, tcpSubject, u32, u64 } from './tcp.fixture.js'

const read = (rkey, addr) => record(2, u32(rkey), u64(addr), u32(8))
const fetchAdd = (rkey, addr) => record(4, u32(rkey), u64(addr), u64(1n))

function readAfterMove(rkey, addr, extent) {
  vi.spyOn(extent, 'slice').mockImplementation(() => {
    throw new TypeError('detached')
  })
  return read(rkey, addr)
}

test.each([
  ['an unknown key', '07010000 01', 'rw', (rkey, addr) => read(rkey + 1, addr)],
  ['a range outside the grant', '07010000 02', 'rw', (rkey, addr) => read(rkey, addr + 57n)],
  ['a missing right', '07010000 03', 'r', fetchAdd],
  ['a misaligned atomic', '07010000 04', 'rw', (rkey, addr) => fetchAdd(rkey, addr + 4n)],
  ['memory that has moved', '07010000 05', 'rw', readAfterMove],
])('%s is refused with %s', async (_, hex, access, request) => {
  const { extent } = await (await openMemory(tcpSubject(), 4096))(64)
  const { socket, received, end } = await rawPeer()
  const { rkey, addr } = await end.link.grant(extent, access)
  socket.write(request(rkey, addr, extent))
  await until(() => received().length >= 5)
  expect(received().toString('hex')).toBe(hex.replace(' ', ''))
})

test.each([
  ['07010000 01', 'PERMISSION_DENIED', 'revoked'],
  ['07010000 02', 'OUT_OF_RANGE', 'outside'],
  ['07010000 03', 'PERMISSION_DENIED', 'does not allow'],
  ['07010000 04', 'INVALID_ARGUMENT', 'multiple of 8'],
  ['07010000 05', 'FAILED_PRECONDITION', 'transferred'],
  ['07010000 06', 'UNKNOWN', 'unknown reason 6'],
])('the refusal %s reads as %s, and leaves the link open', async (hex, code, why) => {
  const { socket, received, end } = await rawPeer()
  const refused = end.link.fetchAdd({ rkey: 1, addr: 0n }, 1n).catch((error) => error)
  await until(() => received().length > 0)
  socket.write(Buffer.from(hex.replace(' ', ''), 'hex'))
  expect(await refused).toMatchObject({ code, message: expect.stringContaining(why) })
  expect(end.errors).toEqual([])
})
