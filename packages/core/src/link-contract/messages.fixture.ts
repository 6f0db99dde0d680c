import { describe, expect, test } from 'vitest'
import { connectPair, dialOptions, headerBytes, type LinkSubject, listen, pattern, until } from './harness.fixture.js'

export function describeMessages(subject: LinkSubject): void {
  describe('messages', () => {
    test('frames of every size arrive whole and in order, both ways at once', async () => {
      const { client, server } = await connectPair(subject)
      const largest = client.link.maxFrameBytes - headerBytes
      expect(largest).toBeGreaterThanOrEqual(1012)
      const sizes = [0, 1, 7, 64, 1000, largest - 1, largest]
      const frames = Array.from({ length: 140 }, (_, index) => pattern(sizes[index % sizes.length] as number, index))
      await Promise.all([client.send(...frames), server.send(...frames)])
      for (const end of [client, server]) {
        await until(() => end.frames.length >= frames.length)
        expect(end.frames.findIndex((frame, index) => !frames[index]?.equals(frame))).toBe(-1)
      }
      expect(client.link.stats().bytesSent).toBeGreaterThanOrEqual(20 * largest)
      expect(server.link.stats().bytesReceived).toBeGreaterThanOrEqual(20 * largest)
    })

    test('segments are captured at once, and arrive in order with the frames, both ways', async () => {
      const { client, server } = await connectPair(subject)
      // Together they go round any bounce buffer, and none of their ends meets its end.
      const sizes = [1, 20_000, 100_001, 2 ** 20 + 3, 70_000, 4_500_000, 50_000]
      const converse = async (from: typeof client, to: typeof client) => {
        const intact: boolean[] = []
        to.onFrame = (frame) => {
          const index = Number(frame)
          const joined = Buffer.concat(to.segments[index % 5]?.splice(0) ?? [])
          intact.push(joined.equals(pattern(sizes[index] as number, index)))
        }
        for (const [index, size] of sizes.entries()) {
          await from.sendSegments(index % 5, pattern(size, index))
          await from.send(String(index))
        }
        await until(() => intact.length === sizes.length)
        return intact
      }
      const all = sizes.map(() => true)
      expect(await Promise.all([converse(client, server), converse(server, client)])).toEqual([all, all])
    })

    test('frames committed together share a batch, and an abandoned reservation leaves no trace', async () => {
      const { client, server } = await connectPair(subject)
      client.link.flush()
      client.tryPut('one')
      const abandoned = client.link.reserve(500)
      client.link.sendMemory.bytes.fill(0xff, abandoned, abandoned + 500)
      await client.send('two', 'three')
      expect(await server.texts(3)).toEqual(['one', 'two', 'three'])
      expect(server.batches).toBe(1)
    })

    test('what arrives before start is reported after it', async () => {
      const { client, server } = await connectPair(subject, { start: false })
      await client.start().send('early')
      await new Promise((resolve) => setTimeout(resolve, 20))
      expect(server.start().frames).toEqual([])
      expect(await server.texts(1)).toEqual(['early'])
    })

    test('a sender that outruns its peer is stopped, then resumed, and loses nothing', async () => {
      const { client, server } = await connectPair(subject)
      const size = client.link.maxFrameBytes - headerBytes
      const most = (64 * 2 ** 20) / size
      let sent = 0
      while (sent < most && client.tryPut(pattern(size, sent))) sent++
      expect(sent).toBeLessThan(most)
      expect(client.link.stats().creditStalls).toBeGreaterThan(0)
      await client.writable()
      await client.send(pattern(size, sent++))
      await until(() => server.frames.length === sent)
      expect(server.frames.findIndex((frame, index) => !frame.equals(pattern(size, index)))).toBe(-1)
    })
  })

  describe('closing', () => {
    test('delivers what is committed, then tells only the peer, once', async () => {
      const { client, server } = await connectPair(subject)
      client.tryPut('last words')
      await Promise.all([client.link.close(30_000), client.link.close(30_000)])
      await until(() => server.errors.length > 0)
      await server.link.close(30_000)
      expect(server.frames.map(String)).toEqual(['last words'])
      expect(server.errors).toMatchObject([{ code: 'UNAVAILABLE' }])
      expect(client.errors).toEqual([])
      for (const { link } of [client, server]) expect(link.reserve(16)).toBe(-1)
    })

    test('from inside onBatch stops the reports at once', async () => {
      const { client, server } = await connectPair(subject)
      server.onFrame = () => void server.link.close(0)
      for (const text of ['a', 'b', 'c']) void client.send(text)
      await until(() => client.errors.length > 0)
      expect(server.batches).toBe(1)
      expect(server.errors).toEqual([])
    })

    test('before start reaches a peer that starts later', async () => {
      const { client, server } = await connectPair(subject, { start: false })
      await server.link.close(0)
      expect(client.start().errors).toEqual([])
      await until(() => client.errors.length === 1)
    })
  })

  describe('set-up', () => {
    test('a refusal reaches the dialler with its reason', async () => {
      const { listener } = await listen(subject, { admit: () => 'the house is full' })
      await expect(subject.dial(listener.address, dialOptions())).rejects.toMatchObject({
        code: 'RESOURCE_EXHAUSTED',
        message: expect.stringContaining('the house is full'),
      })
    })

    test('a closed listener takes nobody, and leaves its links open', async () => {
      const { client, server, listener } = await connectPair(subject)
      await listener.close()
      await expect(subject.dial(listener.address, dialOptions())).rejects.toMatchObject({ code: 'UNAVAILABLE' })
      await client.send('still here')
      expect(await server.texts(1)).toEqual(['still here'])
    })

    test("an aborted dial rejects with the signal's reason, and leaks no admission", async () => {
      const { listener, seen } = await listen(subject)
      const controller = new AbortController()
      const reason = new Error('no longer wanted')
      const dialling = subject.dial(listener.address, dialOptions(controller.signal))
      controller.abort(reason)
      await expect(dialling).rejects.toBe(reason)
      await expect(subject.dial(listener.address, dialOptions(controller.signal))).rejects.toBe(reason)
      await (await subject.dial(listener.address, dialOptions())).close(0)
      await until(() => seen.admitted > 0 && seen.admitted === seen.links.length + seen.givenUp)
    })
  })
}
