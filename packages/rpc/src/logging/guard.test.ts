import { inspect } from 'node:util'
import { RpcError } from '@rdma-rpc/core'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { defaultLogger } from './default-logger.js'
import { guardLogger } from './guard.js'

function recorder() {
  const lines = []
  const record = (fields, message) => lines.push({ message, ...fields })
  return { lines, logger: guardLogger({ debug: record, info: record, warn: record, error: record }) }
}

function logged(err) {
  const { lines, logger } = recorder()
  logger.error({ err }, 'It failed.')
  return lines[0].err
}

const inFull = (value) => inspect(value, { depth: null, maxStringLength: null, maxArrayLength: null })

describe('text', () => {
  const raw = 'a\x1b[2J\x9b2J\u202egnp\u2066\u2028\r\nforged\ud800 é🙂'
  const escaped = String.raw`a\u001b[2J\u009b2J\u202egnp\u2066\u2028\u000d\nforged\ud800 é🙂`

  test('is escaped in the message and in fields', () => {
    const { lines, logger } = recorder()
    logger.debug({ reason: raw, reasons: { shm: raw }, count: 1 }, raw)
    expect(lines).toEqual([{ message: escaped, reason: escaped, reasons: { shm: escaped }, count: 1 }])
  })

  test('is escaped throughout an error, which itself stays as it was', () => {
    const data = { [raw]: [raw], map: new Map([[raw, new Set([raw])]]) }
    const error = Object.assign(new RpcError('ABORTED', raw, { cause: new TypeError(raw) }), { data })
    const copy = logged(error)
    expect(copy).toBeInstanceOf(RpcError)
    expect(copy).toMatchObject({ code: 'ABORTED', message: escaped, cause: { name: 'TypeError', message: escaped } })
    expect(copy.data).toEqual({ [escaped]: [escaped], map: [[escaped, [escaped]]] })
    expect(copy.stack.split('\n').slice(0, 2)).toEqual([`RpcError: ${escaped}`, error.stack.split('\n')[2]])
    expect([error.message, error.data]).toEqual([raw, data])
  })

  test('is escaped in the cause of an error that is printable itself', () => {
    expect(logged(new Error('Outer.', { cause: raw }))).toMatchObject({ message: 'Outer.', cause: escaped })
  })

  test('that is printable keeps the very error', () => {
    class DiskError extends Error {}
    const error = Object.assign(new DiskError('No space.', { cause: new Error('ENOSPC') }), { paths: ['/é'] })
    expect(logged(error)).toBe(error)
  })
})

describe('size', () => {
  const cycle = new Error('Round.')
  cycle.cause = cycle
  test.each([
    ['a long message', new Error('\x9b'.repeat(1e6))],
    ['many lines', new Error('line\n'.repeat(1e5))],
    ['many strings', { rows: Array(1e5).fill('x'.repeat(5000)) }],
    ['many keys', Object.fromEntries(Array.from({ length: 1e5 }, (_, index) => [`key ${index}`, index]))],
    ['binary data', { blob: Buffer.alloc(1e6) }],
    ['a cycle', cycle],
  ])('is bounded for %s', (_, err) => {
    expect(logged(err)).not.toBe(err)
    expect(inFull(logged(err)).length).toBeLessThan(64 * 1024)
  })
})

describe('rate', () => {
  test('is bounded for each kind of line, and what was left out is counted', () => {
    vi.useFakeTimers()
    onTestFinished(() => void vi.useRealTimers())
    const { lines, logger } = recorder()
    for (let line = 0; line < 5000; line++) logger.error({ method: 'noisy' }, 'It failed.')
    logger.error({ method: 'rare' }, 'It failed.')
    expect(lines.map(({ method }) => method)).toEqual([...Array(100).fill('noisy'), 'rare'])

    vi.advanceTimersByTime(10_000)
    logger.error({ method: 'noisy' }, 'It failed.')
    expect(lines.slice(101)).toMatchObject([{ count: 4900, example: 'It failed.' }, { method: 'noisy' }])
  })

  test('is bounded when every line differs, except for debug', () => {
    const { lines, logger } = recorder()
    for (let line = 0; line < 3000; line++) logger.warn({}, `Line ${line}.`)
    expect(lines).toHaveLength(1000)
    for (let line = 0; line < 3000; line++) logger.debug({}, 'Again.')
    expect(lines).toHaveLength(4000)
  })
})

test('the default logger queues no more for a reader that is behind, and later says so', () => {
  onTestFinished(() => void vi.restoreAllMocks())
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true)
  const unread = vi.spyOn(process.stderr, 'writableLength', 'get').mockReturnValue(2 ** 21)
  for (const message of ['One.', 'Two.']) defaultLogger.warn({}, message)
  unread.mockReturnValue(0)
  defaultLogger.warn({}, 'Three.')
  expect(write.mock.calls.map(([line]) => JSON.parse(line))).toMatchObject([{ count: 2 }, { msg: 'Three.' }])
})
