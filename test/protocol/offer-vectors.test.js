// The probe and offer of docs/protocol/frames.md. A failure here is a break of the protocol.
import { expect, it, onTestFinished, vi } from 'vitest'
import { connect, createServer } from '../../packages/rpc/src/index.js'
import { endpointOptions } from '../support/link.js'
import { hex, literal, nextHex } from './literal.js'
import { rawClient, rawServer } from './raw-ends.js'
import { Type, welcome } from './raw-peer.js'

const { dialled, listened } = vi.hoisted(() => ({ dialled: [], listened: [] }))

// Only the addresses of the faster links matter here, so that a host without RDMA checks `rdmaPort` too.
vi.mock('../../packages/rpc/src/endpoints/links.js', async (original) => {
  const links = await original()
  const isFaster = ({ scheme }) => scheme === 'shm' || scheme === 'rdma'
  return {
    ...links,
    async dialLink(address, ...rest) {
      if (!isFaster(address)) return links.dialLink(address, ...rest)
      dialled.push(address)
      throw new Error('unreachable')
    },
    async listenLink(address, ...rest) {
      if (!isFaster(address)) return links.listenLink(address, ...rest)
      listened.push(address)
      return { address: address.scheme === 'shm' ? `shm://${address.name}` : 'rdma://127.0.0.1:4660', close() {} }
    },
  }
})

const probe = '00000000 23 00 0000 00000000'
const offerOf = (name) => `38000000 24 00 0000 00000000  82 a3'shm' d925'${name}' a8'rdmaPort' cd1234`

it('a server reads a probe and writes an offer', async () => {
  const server = createServer(endpointOptions({}, []))
  onTestFinished(() => server.close({ graceMs: 0 }))
  const address = await server.listen('auto://127.0.0.1:0')
  const peer = await rawClient({ address }, 'dial')
  await peer.send(literal(probe))
  const { name } = listened.find(({ scheme }) => scheme === 'shm')
  expect(name).toMatch(/^auto-[0-9a-f]{32}$/)
  expect(await nextHex(peer, Type.offer)).toBe(hex(offerOf(name)))
})

it('a client writes a probe and reads an offer', async () => {
  const name = 'auto-0123456789abcdef0123456789abcdef'
  let written
  const address = await rawServer('tcp', async (peer) => {
    if (written !== undefined) return peer.send(welcome())
    written = await nextHex(peer, Type.probe)
    await peer.send(literal(offerOf(name)))
  })
  const connection = await connect(address.replace('tcp', 'auto'), endpointOptions({ reconnect: false }, []))
  await connection.close({ graceMs: 0 })
  expect(written).toBe(hex(probe))
  expect(dialled).toEqual([
    { scheme: 'shm', name },
    { scheme: 'rdma', host: '127.0.0.1', port: 4660 },
  ])
})
