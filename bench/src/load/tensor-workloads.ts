import type { MemoryPair, Tensors } from '../contenders/contender.js'
import { digest, fillPattern, floatsOf, sampledIndexes } from './payloads.js'
import type { Workload } from './workload.js'

export const PAGE_BYTES = 4096

/** One operation of `items` moves about this much, so that opening its stream counts for little. */
export function itemsPerStream(bytes: number): number {
  return Math.max(2, Math.min(16, 2 ** 22 / bytes))
}

export function sendTensors(kind: 'download' | 'items' | 'span' | 'move', tensors: Tensors, bytes: number): Workload {
  const floats = floatsOf(bytes)
  const expected = digest(floats)
  const sampled = sampledIndexes(floats)
  const start = {
    download: async () => digest(await tensors.download()),
    async items() {
      let sum = 0
      for await (const item of tensors.items(itemsPerStream(bytes))) sum += digest(item) - expected
      return expected + sum
    },
    span: tensors.sendSpan,
    // Computing a tensor is not part of sending it, so only what the digest reads is written.
    move: () =>
      tensors.sendMoved((target) => {
        for (const index of sampled) target[index] = floats[index] as number
      }),
  }[kind]
  return { start, isRight: (reply) => reply === expected }
}

/** The least that an array costs which its receiver may keep. */
export function allocateAndCopy(bytes: number): Workload<Buffer> {
  const source = new Uint8Array(floatsOf(bytes).buffer)
  return {
    async start() {
      const copy = Buffer.allocUnsafeSlow(bytes)
      copy.set(source)
      return copy
    },
    isRight: (copy) => copy[bytes - 1] === source[bytes - 1],
  }
}

/** Reads every page of the remote block, in a scattered order, as one list. */
export async function readPages(memory: MemoryPair): Promise<Workload<void>> {
  const { local } = memory
  const count = local.length / PAGE_BYTES
  const pages = Array.from({ length: count }, (_, index) => (index * 389) % count)
  const remote = Buffer.alloc(local.length)
  fillPattern(remote, count)
  local.fill(0)
  await memory.fillRemote(count)
  const expected = Buffer.concat(pages.map((page) => remote.subarray(page * PAGE_BYTES, (page + 1) * PAGE_BYTES)))
  const start = memory.listOf(
    pages.map((page) => page * PAGE_BYTES),
    PAGE_BYTES,
  )
  return { start, isRight: () => true, verify: async () => expected.equals(local) }
}
