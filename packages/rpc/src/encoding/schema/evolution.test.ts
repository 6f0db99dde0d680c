import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it, vi } from 'vitest'
import { encodingOf } from '../codec.js'
import { assertProportionate } from '../cost.fixture.js'
import { Program } from '../program.js'
import { decode, encode, outcome, roundTrip, runs } from '../wire.fixture.js'
import { schemaOf } from './builders.js'
import { checkCompatible } from './compatibility.js'
import { describeType, maxNameLength, maxTokens, maxTypeDepth, parseDescription } from './description.js'
import { leaves } from './leaves.js'
import { bytesToEarnCode } from './schema-encoding.js'
import { coders, dict, list, oneOf, optional, struct, typeOf, types, valuesOf } from './schemas.fixture.js'

const wider = { u8: 'i16', u16: 'f32', u32: 'u64', i8: 'i32', i16: 'i64', i32: 'f64', f32: 'f64' }

/** A later release of the type: fields reordered and added, numbers widened, and cases added. */
function evolve(type, added) {
  const inner = (members) => members.map(({ name, type }) => ({ name, type: evolve(type, added) })).reverse()
  if (type.kind === 'scalar') return leaves.get(wider[type.name]) ?? type
  if (type.kind === 'enum') return { ...type, names: ['the new case', ...type.names] }
  if (type.kind === 'union')
    return { ...type, members: [{ name: 'the new case', type: added }, ...inner(type.members)] }
  if (type.kind !== 'struct') return type.item ? { ...type, item: evolve(type.item, added) } : type
  return {
    ...type,
    members: [{ name: 'the new field', type: { kind: 'optional', item: added } }, ...inner(type.members)],
  }
}

/** The value as the evolved type has it, with `extra` in each new field. */
function upgrade(type, value, extra) {
  const entries = (pairs) => Object.fromEntries(pairs.map(([key, type]) => [key, upgrade(type, value[key], extra)]))
  if (type.kind === 'optional') return value === undefined ? value : upgrade(type.item, value, extra)
  if (type.kind === 'list') return value.map((item) => upgrade(type.item, item, extra))
  if (type.kind === 'dict') return entries(Object.keys(value).map((key) => [key, type.item]))
  if (type.kind === 'struct')
    return { 'the new field': extra, ...entries(type.members.map(({ name, type }) => [name, type])) }
  if (type.kind !== 'union') return /^[ui]64$/.test(wider[type.name]) ? BigInt(value) : value
  return { ...value, value: upgrade(type.members.find(({ name }) => name === value.case).type, value.value, extra) }
}

describe.each(Object.entries(coders))('the %s reader', (_, create) => {
  const send = (written, wanted, value) => roundTrip(create(typeOf(written), typeOf(wanted)), value)

  it('reads an older schema and a newer one', () => {
    const pairs = fc
      .tuple(types, types)
      .chain(([old, added]) => fc.tuple(fc.constant({ old, added }), valuesOf(old), valuesOf(added)))
    fc.assert(
      fc.property(pairs, ([{ old, added }, value, extra]) => {
        const evolved = evolve(old, added)
        checkCompatible(old, evolved)
        checkCompatible(evolved, old)
        assert.deepStrictEqual(roundTrip(create(old, evolved), value), upgrade(old, value, undefined))
        assert.deepStrictEqual(roundTrip(create(evolved, old), upgrade(old, value, extra)), value)
      }),
      runs(400),
    )
  })

  it('fills in its own default for a field that the writer lacks, or left out', () => {
    const wanted = struct({ id: 'u32', limit: optional('u8', 10) })
    expect(send(struct({ id: 'u8' }), wanted, { id: 1 })).toStrictEqual({ id: 1, limit: 10 })
    expect(send(struct({ id: 'u8', limit: optional('u8', 99) }), wanted, { id: 1 })).toStrictEqual({ id: 1, limit: 10 })
  })

  it('reads a struct in another order', () => {
    const value = { a: 'text', b: Float64Array.of(1), c: 7, d: Uint8Array.of(2) }
    const written = struct({ a: 'string', b: 'f64[]', c: 'u32', d: 'bytes' })
    expect(send(written, struct({ d: 'bytes', c: 'u8', b: 'f64[]', a: 'string' }), value)).toStrictEqual(value)
  })

  it.each([
    ['u16', 'u8', 256, 'is 256, but its receiver takes a whole number from 0 to 255'],
    ['i16', 'u8', -1, 'is -1'],
    ['u64', 'u32', 2n ** 32n, 'is 4294967296n'],
    ['f64', 'i32', 0.5, 'is 0.5'],
    ['f64', 'i32', Number.NaN, 'is NaN'],
    ['f64', 'f32', 1e39, 'is 1e+39'],
    [oneOf('a', 'b'), oneOf('a'), 'b', 'is the case "b", which its receiver lacks'],
    [oneOf({ a: 'u8', b: 'u8' }), oneOf({ a: 'u8' }), { case: 'b', value: 1 }, 'is the case "b"'],
  ])('fails a value that it cannot hold, with its path (%#)', (written, wanted, n, text) => {
    expect(() => send(struct({ n: written }), struct({ n: wanted }), { n })).toThrow(`value.n ${text}`)
    const [from, to] = [written, wanted].map((n) => list(dict(optional(struct({ n })))))
    expect(() => send(from, to, [{}, { a: undefined, b: { n } }])).toThrow(`value[1].b.n ${text}`)
  })

  it('steps over a field of a type that only a later release has', () => {
    const description = ['struct', 2, 'new', 'optional', 'f128[]', 'id', 'u8']
    const coder = create(parseDescription(description), typeOf(struct({ id: 'u8' })))
    expect(roundTrip(coder, { new: new Uint8Array(16), id: 1 })).toStrictEqual({ id: 1 })
  })
})

it.each([
  [{ a: 'u8' }, { a: 'string' }, 'value[].a is u8 for its sender, but string for its receiver'],
  [{ a: 'u32' }, { a: 'i32' }, 'is u32 for its sender, but i32'],
  [{ a: 'u64' }, { a: 'f64' }, 'is u64 for its sender, but f64'],
  [{ a: 'i32' }, { a: 'f32' }, 'is i32 for its sender, but f32'],
  [{ a: 'date' }, { a: 'f64' }, 'is date for its sender, but f64'],
  [{ a: 'f32[]' }, { a: 'f64[]' }, 'is f32[] for its sender, but f64[]'],
  [{ a: 'u8' }, { a: optional('u8') }, 'is u8 for its sender, but optional(u8)'],
  [{ a: list('u8') }, { a: dict('u8') }, 'is list(u8) for its sender, but dict(u8)'],
  [{ a: 'u8' }, {}, 'value[].a is u8 for its sender, but missing for its receiver. Only an optional() field'],
  [{ a: oneOf({ x: struct({ b: 'bool' }) }) }, { a: oneOf({ x: struct({ b: 'u8' }) }) }, 'value[].a.x.b is bool'],
])('any other difference names the field and both types, in either direction (%#)', (one, other, text) => {
  const [written, wanted] = [one, other].map((fields) => typeOf(list(struct(fields))))
  expect(() => checkCompatible(written, wanted)).toThrow(text)
  expect(outcome(() => checkCompatible(wanted, written))).toEqual({ code: 'FAILED_PRECONDITION' })
})

describe("a peer's description", () => {
  const row = encodingOf(list(struct({ id: 'u32' })))
  const withField = (name) => ['list', 'struct', 2, 'id', 'u8', name, 'optional', 'enum', 1, name]

  it('says what its type is', () => {
    fc.assert(
      fc.property(types, (type) =>
        assert.deepStrictEqual(describeType(parseDescription(describeType(type))), describeType(type)),
      ),
      runs(300),
    )
  })

  it.each([
    ['text', 'INVALID_ARGUMENT'],
    [[], 'INVALID_ARGUMENT'],
    [['u8', 'u8'], 'INVALID_ARGUMENT'],
    [['struct', 2 ** 40, 'a', 'u8'], 'INVALID_ARGUMENT'],
    [['struct', 2, 'a', 'u8', 'a', 'u8'], 'INVALID_ARGUMENT'],
    [['enum', 0], 'INVALID_ARGUMENT'],
    [[...Array(maxTypeDepth + 1).fill('list'), 'u8'], 'RESOURCE_EXHAUSTED'],
    [['enum', maxTokens, ...Array.from({ length: maxTokens }, (_, index) => `${index}`)], 'RESOURCE_EXHAUSTED'],
    [['enum', 300, ...Array.from({ length: 300 }, (_, index) => `${index}`.padEnd(250))], 'RESOURCE_EXHAUSTED'],
    [withField('x'.repeat(maxNameLength + 1)), 'RESOURCE_EXHAUSTED'],
  ])('is refused if it is malformed or too large (%#)', (description, code) => {
    expect(outcome(() => row.adaptTo(description))).toEqual({ code })
  })

  it('may be anything, and so may the messages that follow it', () => {
    const tokens = fc.oneof(
      fc.nat(3),
      fc.constantFrom('struct', 'list', 'dict', 'optional', 'enum', 'union', 'u8', 'value', null),
    )
    const edits = fc.array(fc.tuple(fc.nat(), fc.nat(1), tokens), { maxLength: 2 })
    fc.assert(
      fc.property(types, types, edits, fc.uint8Array({ max: 3, maxLength: 40 }), (own, added, changes, body) => {
        const description = [...describeType(evolve(own, added))]
        for (const [at, removed, token] of changes) description.splice(at % description.length, removed, token)
        const adapted = outcome(() => encodingOf(schemaOf(own)).adaptTo(description))
        if ('code' in adapted) return
        const message = Buffer.concat([Buffer.of(4 + body.length, 0, 0, 0), body])
        assertProportionate(adapted.value, message)
        const result = outcome(() => decode(adapted.value, message))
        // What it yields is a value of the reader's own type.
        if ('value' in result) encode(coders.interpreted(own), result.value)
      }),
      runs(500),
    )
  })

  it('is compiled only once its messages have paid for that, and none of its text is', () => {
    const name = '");throw new Error("injected");//'
    const description = withField(name)
    const message = encode(coders.interpreted(parseDescription(description)), Array(50).fill({ id: 1, [name]: name }))
    const sources = []
    const compile = vi.spyOn(Program.prototype, 'compile')
    vi.stubGlobal(
      'Function',
      new Proxy(Function, { construct: (real, parts) => sources.push(parts.join()) && new real(...parts) }),
    )
    try {
      const adapted = row.adaptTo(description)
      for (let bytes = message.length; bytes < 2 * bytesToEarnCode * description.length; bytes += message.length) {
        expect(decode(adapted, message)).toEqual(Array(50).fill({ id: 1 }))
        expect(compile).toHaveBeenCalledTimes(bytes > bytesToEarnCode * description.length ? 2 : 0)
      }
      expect(sources).toEqual(Array(2).fill(expect.not.stringContaining('injected')))
    } finally {
      vi.unstubAllGlobals()
      compile.mockRestore()
    }
  })

  it('is adapted to once for all connections, and only the latest few are kept', () => {
    const first = row.adaptTo(withField('first'))
    expect(row.adaptTo(withField('first'))).toBe(first)
    expect(row.adaptTo(row.description)).toBe(row)
    for (let index = 0; index < 20; index++) row.adaptTo(withField(`other ${index}`))
    expect(row.adaptTo(withField('first'))).not.toBe(first)
  })
})
