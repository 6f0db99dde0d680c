import { randomFillSync } from 'node:crypto'
import { crc32 } from 'node:zlib'
import { expect, test } from 'vitest'
import { dial, startServer } from '../../support/index.js'
import { watchMemory } from './extra-memory.fixture.js'
import { Filler } from './filler.fixture.js'
import { bytesOf, MiB, openPool } from './pair.fixture.js'

/** Its period is no multiple of any chunk size, so a chunk in the wrong place changes the checksum. */
const noise = () => randomFillSync(Buffer.alloc(MiB + 1))

export function testBulkTransfer(name, address, bytes, options) {
  test(`${bytes / MiB} MiB move both ways over ${name}, beside calls and in little memory`, async () => {
    const { alloc } = await openPool(bytes)
    const fixture = new URL('./filler.fixture.js', import.meta.url)
    const server = await startServer(fixture, { address, options, args: [bytes], ownProcess: true })
    const connection = await dial(server.address, options)
    const client = connection.client(Filler)
    const block = await alloc(bytes)
    const expected = crc32(block.view(Buffer).fill(noise()))
    const [grant, region] = [await connection.grant(block, 'rw'), await client.lend('rw')]

    async function besideCalls(transfer) {
      let [running, answered] = [true, 0]
      const calling = async () => {
        while (running) expect(await client.echo(answered)).toBe(answered++)
      }
      await Promise.all([transfer.finally(() => (running = false)), calling()])
      expect(answered).toBeGreaterThan(10)
    }

    await server.watchMemory()
    const stopWatching = watchMemory()
    for (const [there, back] of [
      [() => connection.write(region, block), () => connection.read(region, block)],
      [() => client.pull(grant), () => client.fill({ into: grant })],
    ]) {
      await server.clear()
      await besideCalls(there())
      expect(await server.checksum()).toBe(expected)
      bytesOf(block).fill(0)
      await besideCalls(back())
      expect(crc32(bytesOf(block))).toBe(expected)
    }

    const poolBytes = connection.transport === 'shm' ? 2 * bytes : bytes
    for (const { privateGrowth, shared } of [stopWatching(), await server.memoryUsed()]) {
      expect(privateGrowth + Math.max(0, shared - poolBytes)).toBeLessThan(64 * MiB)
    }
  })
}
