import { crc32 } from 'node:zlib'
import { expect, test } from 'vitest'
import { kinds } from '../shapes/kinds.js'
import { digest, entry, fillPattern } from './payloads.js'
import { BURST_ITEMS, createWorkload } from './workloads.js'

async function passes(session, work) {
  const workload = await createWorkload(session, work)
  return workload.isRight(await workload.start(7), 7) && ((await workload.verify?.()) ?? true)
}

test('an echo must be the entry of its own call', async () => {
  const echoing = (change) => passes({ echo: async (sent) => ({ ...sent, ...change }) }, { kind: 'echo' })
  expect(await echoing({})).toBe(true)
  for (const change of [entry(8), { key: 'user:1234568' }, { score: 0 }]) expect(await echoing(change)).toBe(false)
})

test('one changed byte or member of a payload shows', async () => {
  const echoing = (shape, change) =>
    passes({ echo: async (sent) => change(structuredClone(sent)) }, { kind: 'shape', shape, size: 'small' })
  for (const shape of Object.keys(kinds)) expect(await echoing(shape, (same) => same)).toBe(true)
  expect(await echoing('vectors', (rows) => rows.with(3, { id: 3, vector: rows[3].vector.with(9, 1) }))).toBe(false)
  expect(await echoing('tokens', ({ tokens }) => ({ tokens: tokens.slice(1) }))).toBe(false)
})

test('a stream must be whole and in order', async () => {
  const streaming = (order) =>
    passes({ stream: async (_, onEntry) => order.map(entry).forEach(onEntry) }, { kind: 'stream' })
  const all = Array.from({ length: BURST_ITEMS }, (_, index) => index)
  expect(await streaming(all)).toBe(true)
  expect(await streaming(all.slice(0, -1))).toBe(false)
  expect(await streaming([1, 0, ...all.slice(2)])).toBe(false)
})

test('one changed value in an upload shows', async () => {
  const uploading = (change) =>
    passes({ upload: async (values) => digest(change(values)) }, { kind: 'upload', bytes: 4096 })
  expect(await uploading((values) => values)).toBe(true)
  expect(await uploading((values) => values.with(5, -1))).toBe(false)
})

test('a write must move every byte, in the right direction', async () => {
  function writing(move) {
    const [local, remote] = [new Uint8Array(16_384), new Uint8Array(16_384)]
    const memory = {
      local,
      write: async () => move(local, remote),
      fillRemote: async (seed) => fillPattern(remote, seed),
      remoteChecksum: async () => crc32(remote),
    }
    return passes({ memory: async () => memory }, { kind: 'write', bytes: local.length })
  }
  expect(await writing((local, remote) => remote.set(local))).toBe(true)
  expect(await writing((local, remote) => remote.set(local.subarray(0, 12_288)))).toBe(false)
  expect(await writing((local, remote) => local.set(remote))).toBe(false)
})
