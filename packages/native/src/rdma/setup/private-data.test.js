import fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodeGreeting, decodeRefusal, encodeGreeting, encodeRefusal, Refusal } from './private-data.js'

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex')
const padded = (bytes, length) => Buffer.concat([bytes], length)

test('a greeting has its recorded bytes, and is read through padding and later additions', () => {
  const greeting = { queueDepth: 24, atomicDepth: 16, bufferBytes: 8192, firstCredits: 2 }
  const recorded = hex('52525043 0200 0000 1800 1000 00200000 0200')
  expect(encodeGreeting(greeting)).toEqual(recorded)
  expect(decodeGreeting(padded(recorded, 56))).toEqual(greeting)
  expect(decodeGreeting(Buffer.concat([recorded, hex('ffff')]))).toEqual(greeting)
  expect(decodeGreeting(recorded.subarray(0, 17))).toMatch(/cut short/)
})

test('a refusal has its recorded bytes', () => {
  const recorded = padded(hex('52525043 0200 02 04 66756c6c'), 148)
  expect(encodeRefusal(Refusal.exhausted, 'full')).toEqual(recorded)
  expect(decodeRefusal(recorded)).toEqual({ refusal: Refusal.exhausted, reason: 'full' })
})

test('a long reason is cut between characters, and control characters do not reach a terminal', () => {
  expect(decodeRefusal(encodeRefusal(Refusal.failed, '€'.repeat(100))).reason).toBe('€'.repeat(46))
  expect(decodeRefusal(encodeRefusal(Refusal.failed, 'a\x1b[2J\nb')).reason).toBe('a [2J b')
})

test('any bytes decode to sizes in range or to a complaint', () => {
  const prefix = fc.constantFrom('', '52525043', '52525043 0200', '52525043 0200 0000 1800 1000')
  const check = (start, rest) => {
    const bytes = Buffer.concat([hex(start), rest])
    const [greeting, refusal] = [decodeGreeting(bytes), decodeRefusal(bytes)]
    expect(typeof (refusal.reason ?? refusal)).toBe('string')
    if (typeof greeting === 'string') return
    expect(greeting.queueDepth).toBeGreaterThan(0)
    expect(greeting.bufferBytes).toSatisfy((size) => size >= 1024 && size <= 2 ** 24)
  }
  const numRuns = 500 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
  fc.assert(fc.property(prefix, fc.uint8Array({ maxLength: 196 }), check), { seed: 1, numRuns })
})
