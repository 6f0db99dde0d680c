import { bytes, method, service, struct, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import {
  deferred,
  failureOf,
  localPair,
  pattern,
  range,
  runProgram,
  sameBytes,
  useServer,
} from '../../support/index.js'
import { echo, everyFieldSample, json, oddNames } from './echo.fixture.js'

const shared = useServer(new URL('./echo.fixture.js', import.meta.url), { service: echo })

/** Serves one method, and returns its stub. */
async function serveOne(definition, handler) {
  const { client } = await localPair(service('one', { run: definition }), { run: handler })
  return client.run
}

function schema(validate) {
  return { '~standard': { version: 1, vendor: 'test', validate } }
}

describe('bytes()', () => {
  test('carries an empty array, a Buffer and part of an array', async () => {
    for (const sent of [new Uint8Array(0), Buffer.from('text'), pattern(100).subarray(3, 40)]) {
      expect(sameBytes(await shared.client.bytes(sent), sent)).toBe(true)
    }
  })

  test('refuses anything else', async () => {
    await expect(shared.client.bytes('text')).rejects.toThrow(/echo\/bytes.*takes a Uint8Array/)
  })
})

describe('struct()', () => {
  test('carries every type of field at the end of its range', async () => {
    expect(await shared.client.struct(everyFieldSample)).toStrictEqual(everyFieldSample)
    expect(await shared.client.struct(everyFieldSample, { timeoutMs: 600_000 })).toStrictEqual(everyFieldSample)
  })

  test('carries fields that are larger than a frame', async () => {
    const blob = pattern(300_001)
    const back = await shared.client.struct({ ...everyFieldSample, blob })
    expect(sameBytes(back.blob, blob)).toBe(true)
    expect({ ...back, blob: everyFieldSample.blob }).toStrictEqual(everyFieldSample)
  })

  test.each([
    ['u8', 256],
    ['i32', 0.5],
    ['u64', -1n],
    ['text', undefined],
    ['f32s', [1]],
  ])('refuses the field %s with %s', async (name, given) => {
    const error = await failureOf(shared.client.struct({ ...everyFieldSample, [name]: given }))
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(`value.${name}`) })
  })

  test('takes field names as data', async () => {
    const sent = Object.fromEntries(oddNames.map((name, index) => [name, index]))
    expect(await shared.client.oddlyNamed(sent)).toStrictEqual(sent)
  })

  test('works in a process that may not generate code', async () => {
    const program = new URL('./no-code-generation.fixture.js', import.meta.url)
    const execArgv = ['--disallow-code-generation-from-strings']
    const outcome = await runProgram(program, [shared.server.address], { execArgv })
    expect(outcome).toMatchObject({ code: 0, stdout: 'EvalError\nequal\n', stderr: '' })
  })
})

describe("a user's codec", () => {
  test('encodes and decodes on both ends', async () => {
    expect(await shared.client.json({ at: new Date(0) })).toEqual({ at: '1970-01-01T00:00:00.000Z' })
  })

  test('that throws while encoding fails the call with its message', async () => {
    const error = await failureOf(shared.client.json(1n))
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(/"json".*BigInt/) })
  })

  test('that throws while decoding blames the end that sent the bytes', async () => {
    const garbling = { ...json, encode: () => Buffer.from('{') }
    const badInput = await serveOne(method(garbling, value()), () => {})
    await expect(badInput(1)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' })
    const badOutput = await serveOne(method(value(), garbling), () => 1)
    await expect(badOutput()).rejects.toMatchObject({ code: 'INTERNAL' })
  })

  test.each([16, 200_000])('may reuse its buffer of %i bytes, and keep those that it decodes', async (length) => {
    const buffer = new Uint8Array(length)
    const reusing = { id: 'reusing', encode: (fill) => buffer.fill(fill), decode: (encoded) => encoded }
    const run = await serveOne(method(reusing, bytes()), (input) => input)
    const results = await Promise.all([run(1), run(2), run(3)])
    expect(results.map((result, index) => sameBytes(result, Buffer.alloc(length, index + 1)))).toEqual([
      true,
      true,
      true,
    ])
  })
})

describe('a Standard Schema', () => {
  test('refuses an invalid argument with its path', async () => {
    expect(await shared.client.checked({ count: 3 })).toBe(3)
    const error = await failureOf(shared.client.checked({ count: 'three' }))
    expect(error).toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: expect.stringMatching(/echo\/checked.*value\.count/),
    })
  })

  test('is applied once, by the receiver', async () => {
    const doubled = z.number().transform((number) => number * 2)
    const run = await serveOne(
      method(z.object({ n: doubled, step: z.number().default(1) }), doubled),
      ({ n, step }) => n + step,
    )
    expect(await run({ n: 5 })).toBe(22)
    expect(await run({ n: 5 }, {})).toBe(22)
  })

  test.each([undefined, {}])('refuses an invalid result, with options %o', async (options) => {
    const run = await serveOne(method(value(), z.object({ name: z.string() })), () => ({ name: 1 }))
    const error = await failureOf(run(undefined, options))
    expect(error).toMatchObject({ code: 'INTERNAL', message: expect.stringMatching(/output of one\/run.*value\.name/) })
  })

  test('may be asynchronous on either side', async () => {
    const positive = z.number().refine(async (number) => number > 0, 'must be positive')
    const run = await serveOne(method(positive, positive), (number) => number - 1)
    expect(await run(2)).toBe(1)
    await expect(run(1)).rejects.toThrow(/output .* must be positive/)
    await expect(run(0)).rejects.toThrow(/input .* must be positive/)
  })

  test('that throws or rejects fails that call alone', async () => {
    const fragile = schema((input) => {
      if (input === 'throw') throw new Error('a secret')
      return input === 'reject' ? Promise.reject(new Error('a secret')) : { value: input }
    })
    const run = await serveOne(method(fragile, value()), (input) => input)
    for (const input of ['throw', 'reject']) await expect(run(input)).rejects.toThrow(/its schema threw\.$/)
    expect(await run('fine')).toBe('fine')
  })
})

describe('with asynchronous validation', () => {
  async function setUp() {
    const verdicts = []
    const started = []
    const slow = schema(() => verdicts[verdicts.push(deferred()) - 1].promise)
    const ordered = service('ordered', { slow: method(slow, value()), plain: method(value(), value()) })
    const record = (input) => void started.push(input)
    return { verdicts, started, ...(await localPair(ordered, { slow: record, plain: record })) }
  }

  test('handlers start in the order in which their calls arrived', async () => {
    const { client, verdicts, started } = await setUp()
    const calls = Promise.allSettled([client.slow(), client.plain('b'), ...range(3).map(() => client.slow())])
    await expect.poll(() => verdicts.length).toBe(4)
    verdicts[3].resolve({ value: 'e' })
    verdicts[2].resolve({ issues: [{ message: 'invalid' }] })
    verdicts[1].resolve({ value: 'c' })
    await new Promise(setImmediate)
    expect(started).toEqual([])
    verdicts[0].resolve({ value: 'a' })
    await calls
    expect(started).toEqual(['a', 'b', 'c', 'e'])
  })

  test('a cancelled call never starts, and holds up no other', async () => {
    const { client, verdicts, started } = await setUp()
    const controller = new AbortController()
    const cancelled = failureOf(client.slow(undefined, { signal: controller.signal }))
    const next = client.plain('next')
    await expect.poll(() => verdicts.length).toBe(1)
    controller.abort()
    await Promise.all([cancelled, next])
    verdicts[0].resolve({ value: 'cancelled' })
    await client.plain('last')
    expect(started).toEqual(['next', 'last'])
  })
})

test('a struct codec encodes and decodes without a connection', () => {
  const point = struct({ x: 'i16', y: 'i16' })
  expect(point.decode(point.encode({ x: -1, y: 2 }))).toEqual({ x: -1, y: 2 })
})
