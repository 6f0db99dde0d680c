import { createReadStream, readFileSync } from 'node:fs'
import { PassThrough, Readable } from 'node:stream'
import { method, service, stream, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, deferred, drain, failureOf, localPair, range } from '../../support/index.js'

const pipes = service('pipes', {
  upload: method(stream(value()), value()),
  download: method(value(), stream(value())),
})

/** Sends the source from that end. Resolves to what the other end reads, and how the call is cancelled. */
async function sendFrom(end, createSource, options) {
  const received = deferred()
  const controller = new AbortController()
  const upload = (input) => new Promise((resolve) => received.resolve(tap(input, resolve)))
  const { client, server, connection } = await localPair(pipes, { upload, download: createSource }, options)
  const { signal } = controller
  if (end === 'handler') received.resolve(client.download(undefined, { signal }))
  else client.upload(createSource(), { signal }).catch(() => {})
  return {
    items: await received.promise,
    cancel: () => controller.abort(),
    logs: () => [...server.logs, ...connection.logs],
  }
}

async function* tap(input, onEnd) {
  yield* input
  onEnd()
}

function webStream(items, error) {
  const pull = (controller) => {
    if (items.length > 0) controller.enqueue(items.shift())
    else if (error) controller.error(error)
    else controller.close()
  }
  return new ReadableStream({ pull }, { highWaterMark: 0 })
}

describe.each(['caller', 'handler'])("a %s's source", (end) => {
  test.each([
    ['a Set', () => new Set(range(3))],
    ['an iterator without return', () => range(3).values()],
    ['a Node stream', () => Readable.from(range(3))],
    ['a Web stream', () => webStream(range(3))],
  ])('can be %s', async (_, createSource) => {
    expect(await collect((await sendFrom(end, createSource)).items)).toEqual(range(3))
  })

  test('can be a file', async () => {
    const file = new URL(import.meta.url)
    const { items } = await sendFrom(end, () => createReadStream(file, { highWaterMark: 500 }))
    expect(Buffer.concat(await collect(items)).toString()).toBe(readFileSync(file, 'utf8'))
  })

  test.each([
    ['a Web stream', () => webStream([1], new Error('Broken.')), [1]],
    ['a missing file', () => createReadStream(new URL('./missing', import.meta.url)), []],
    ['a Node stream that is destroyed', () => new PassThrough().destroy(), []],
  ])('never looks complete if it fails: %s', async (_, createSource, expected) => {
    const { items, error } = await drain((await sendFrom(end, createSource)).items)
    expect([items, error?.code]).toEqual([expected, end === 'caller' ? 'CANCELLED' : 'INTERNAL'])
  })

  test('is closed on cancellation while it waits for data, if it is a Node stream', async () => {
    const source = new PassThrough({ objectMode: true })
    source.write('only')
    const { items, cancel, logs } = await sendFrom(end, () => source)
    await items[Symbol.asyncIterator]().next()
    const closed = new Promise((resolve) => source.on('close', resolve))
    cancel()
    await closed
    await new Promise(setImmediate)
    expect(logs()).toEqual([])
  })

  test('is closed on cancellation while it waits for data, if it is a Web stream', async () => {
    const closed = deferred()
    const source = new ReadableStream({ start: (controller) => controller.enqueue('only'), cancel: closed.resolve })
    const { items, cancel, logs } = await sendFrom(end, () => source)
    await items[Symbol.asyncIterator]().next()
    cancel()
    await closed.promise
    expect(logs()).toEqual([])
  })

  test('that throws while it is closed is logged', async () => {
    const source = {
      [Symbol.asyncIterator]: () => source,
      next: async () => ({ value: 'x'.repeat(9999) }),
      return: () => Promise.reject(new Error('Stuck.')),
    }
    const { items, cancel, logs } = await sendFrom(end, () => source)
    await items[Symbol.asyncIterator]().next()
    cancel()
    await expect.poll(logs).toMatchObject([{ level: 'error', error: 'Stuck.' }])
  })
})

describe("a caller's Node stream", () => {
  const handlers = { upload: collect, download: () => [] }

  test('is destroyed if its call never starts', async () => {
    const { client } = await localPair(pipes, handlers)
    const source = new PassThrough()
    await failureOf(client.upload(source, { signal: AbortSignal.abort() }))
    expect(source.destroyed).toBe(true)
  })

  test('that fails before its call has started fails the call, not the process', async () => {
    const source = new PassThrough()
    const waiting = (_, next) => new Promise((resolve) => source.on('close', resolve)).then(next)
    const { client } = await localPair(pipes, handlers, { connect: { use: [waiting] } })
    const failure = failureOf(client.upload(source))
    source.destroy(new Error('The disk is gone.'))
    expect((await failure).message).toContain('The disk is gone.')
  })
})

test('a stream can be read as a Node stream, whose destruction cancels the call', async () => {
  const closed = deferred()
  function* download() {
    try {
      for (;;) yield 'x'.repeat(9999)
    } finally {
      closed.resolve()
    }
  }
  const { client } = await localPair(pipes, { upload() {}, download })
  for await (const item of Readable.from(client.download())) {
    expect(item).toHaveLength(9999)
    break
  }
  await closed.promise
})
