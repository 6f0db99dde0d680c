import { bytes, channel, isError, method, oneway, RpcError, service, stream, struct, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { collect, dial, drain, failureOf, localPair, useServer } from '../../support/index.js'
import { echo, json } from './echo.fixture.js'

const shared = useServer(new URL('./echo.fixture.js', import.meta.url), { service: echo })

const codes = `CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
  RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS
  UNAUTHENTICATED`.split(/\s+/)

describe.each([
  ['throws', false],
  ['rejects with', true],
])('what a handler %s', (_, isAsync) => {
  test('keeps its code and message if it is an RpcError, but not its cause', async () => {
    const errors = await Promise.all(codes.map((code) => failureOf(shared.client.fail({ code, isAsync }))))
    expect(errors.map((error) => [error instanceof RpcError, error.code, error.message, error.cause])).toEqual(
      codes.map((code) => [true, code, `It is ${code}.`, undefined]),
    )
  })

  test.each(['an Error', 'a secret', null, { code: 'NOT_FOUND', message: 'a secret' }])(
    'is logged, and reaches the caller as a bare INTERNAL, if it is %o',
    async (thrown) => {
      const before = (await shared.server.logs()).length
      const error = await failureOf(shared.client.fail({ thrown, isAsync }))
      expect(error.code).toBe('INTERNAL')
      expect(error.message).not.toContain('secret')
      expect((await shared.server.logs()).slice(before)).toMatchObject([{ level: 'error', method: 'echo/fail' }])
    },
  )
})

describe('the error of a nested call', () => {
  test.each([
    ['NOT_FOUND', 'INTERNAL'],
    ['UNAUTHENTICATED', 'INTERNAL'],
    ['CANCELLED', 'CANCELLED'],
    ['DEADLINE_EXCEEDED', 'DEADLINE_EXCEEDED'],
  ])('escapes from %s as %s', async (code, seen) => {
    const front = service('front', { run: method(value(), value()) })
    const { client } = await localPair(front, { run: () => shared.client.fail({ code }) })
    const error = await failureOf(client.run())
    expect(error.code).toBe(seen)
    expect(error.message).not.toContain('It is')
  })
})

describe('a declared error', () => {
  const errors = { overdrawn: z.object({ balance: z.bigint() }), frozen: struct({ until: 'u32' }) }
  const bank = service('bank', {
    pay: method(value(), value(), { errors }),
    history: method(value(), stream(value()), { errors }),
    other: method(value(), value(), { errors: { overdrawn: value() } }),
  })
  const raise = (args, call) => {
    throw call.error(...args)
  }
  const handlers = {
    pay: raise,
    other: raise,
    *history(args, call) {
      yield 'first'
      raise(args, call)
    },
  }

  test('arrives with its reason, data and code', async () => {
    const { client, server } = await localPair(bank, handlers)
    const overdrawn = await failureOf(client.pay(['overdrawn', { balance: -5n }]))
    expect(overdrawn).toMatchObject({ code: 'FAILED_PRECONDITION', reason: 'overdrawn', data: { balance: -5n } })
    const frozen = await failureOf(client.pay(['frozen', { until: 9 }, 'PERMISSION_DENIED'], {}))
    expect(frozen).toMatchObject({ code: 'PERMISSION_DENIED', reason: 'frozen', data: { until: 9 } })
    expect(server.logs).toEqual([])
  })

  test('is told apart by isError', async () => {
    const { client } = await localPair(bank, handlers)
    const error = await failureOf(client.pay(['overdrawn', { balance: 0n }]))
    expect(isError(error, bank.methods.pay, 'overdrawn')).toBe(true)
    expect(isError(error, bank.methods.pay, 'frozen')).toBe(false)
    expect(isError(error, bank.methods.other, 'overdrawn')).toBe(false)
    expect(isError({ ...error }, bank.methods.pay, 'overdrawn')).toBe(false)
    expect(isError(undefined, bank.methods.pay, 'overdrawn')).toBe(false)
  })

  test('ends a stream after its items', async () => {
    const { client } = await localPair(bank, handlers)
    const { items, error } = await drain(client.history(['frozen', { until: 1 }]))
    expect(items).toEqual(['first'])
    expect(isError(error, bank.methods.history, 'frozen')).toBe(true)
  })

  test.each([
    ['data that its schema refuses', ['overdrawn', { balance: 'none' }]],
    ['data that cannot travel', ['frozen', { until: -1 }]],
    ['a reason that is not declared', ['unheardOf', 1]],
  ])('becomes INTERNAL with %s', async (_, args) => {
    const { client } = await localPair(bank, handlers)
    const error = await failureOf(client.pay(args))
    expect(error.code).toBe('INTERNAL')
    expect(error.data).toBeUndefined()
  })

  test('is never misread by a build that declares it otherwise, or not at all', async () => {
    const { connection } = await localPair(bank, handlers)
    const older = service('bank', { pay: method(value(), value(), { errors: { frozen: struct({ until: 'f32' }) } }) })
    const { pay } = connection.client(older)
    await expect(pay(['frozen', { until: 1 }])).rejects.toThrow(/frozen of bank\/pay.*until is u32 .* but f32/)
    const unknown = await failureOf(pay(['overdrawn', { balance: 1n }]))
    expect([unknown.code, unknown.reason, unknown.data]).toEqual(['FAILED_PRECONDITION', 'overdrawn', undefined])
  })
})

describe('a build with another contract', () => {
  const clientOf = (methods) => shared.connection.client(service('echo', methods))

  test('is told which method the server lacks, whatever its kind', async () => {
    const client = clientOf({
      unary: method(value(), value()),
      streamed: method(stream(value()), stream(value())),
      opened: channel(value(), value()),
    })
    const attempts = { unary: client.unary(), streamed: collect(client.streamed([1, 2])), opened: client.opened() }
    const errors = await Promise.all(Object.values(attempts).map(failureOf))
    expect(errors).toMatchObject(
      Object.keys(attempts).map((name) => ({
        code: 'UNIMPLEMENTED',
        message: expect.stringContaining(`echo/${name}`),
      })),
    )
  })

  test.each([
    ['input', 'value', method(bytes(), value()), new Uint8Array(1)],
    ['output', 'value', method(value(), json), 1],
    ['input', 'json', method({ ...json, id: 'json-2' }, json), 1],
    ['input', 'struct', method(value(), value()), { flag: true }],
    ['shape', 'value', method(stream(value()), value()), [1]],
  ])('is told that the %s of %s differs', async (part, name, definition, input) => {
    const error = await failureOf(clientOf({ [name]: definition })[name](input))
    expect(error.code).toBe('FAILED_PRECONDITION')
    expect(error.message).toMatch(new RegExp(`${part} of echo/${name}.*one contract`))
    expect(await shared.client.value('unharmed')).toBe('unharmed')
  })

  test('calls the methods that agree, in whatever order it defines them', async () => {
    const client = clientOf({ added: method(bytes(), bytes()), length: method(bytes(), z.number()) })
    expect(await client.length(new Uint8Array(3))).toBe(3)
  })

  test('has its one-way messages dropped, with one warning on each end', async () => {
    const connection = await dial(shared.server.address)
    const before = (await shared.server.logs()).length
    const { missing } = connection.client(service('echo', { missing: oneway(bytes()) }))
    for (let count = 0; count < 40; count++) await missing(new Uint8Array(16 * 1024))
    await connection.client(echo).value()
    const warning = { level: 'warn', error: expect.stringContaining('echo/missing') }
    expect(connection.logs).toMatchObject([warning])
    expect((await shared.server.logs()).slice(before)).toMatchObject([warning])
  })
})
