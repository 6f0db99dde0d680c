// The kinds of payload that programs send. Each has a usual size, a tenth of that, and ten times as much.
import { page } from '../load/pages.js'
import type { Random } from './random.js'

export const SCALES = { small: 0.1, usual: 1, large: 10 }
export type Size = keyof typeof SCALES

export interface Kind {
  /** Describes the usual size. */
  readonly title: string
  /** The usual `count` of `make`, which the payload's bytes are proportional to. */
  readonly count: number
  readonly inFlight: number
  make(random: Random, count: number): unknown
}

const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index))

/** Gives flat strings and packed arrays, as a request body or a database driver does. */
const parsed = (value: unknown): unknown => JSON.parse(JSON.stringify(value))

function kind(title: string, count: number, make: Kind['make'], inFlight = 8): Kind {
  return { title, count, inFlight, make }
}

function jsonKind(title: string, count: number, make: Kind['make'], inFlight?: number): Kind {
  return kind(title, count, (random, scaled) => parsed(make(random, scaled)), inFlight)
}

const SMALL_FIELDS: [string, (random: Random) => unknown][] = [
  ['id', (random) => random.integer(1000, 9_999_999)],
  ['user', (random) => `user:${random.id()}`],
  ['score', (random) => random.fraction()],
  ['active', (random) => random.fraction() < 0.5],
]

function smallObject(random: Random, fields: number): unknown {
  const groups = times(Math.ceil(fields / SMALL_FIELDS.length), (group) =>
    SMALL_FIELDS.map(([name, make]) => [`${name}${group || ''}`, make(random)]),
  )
  return Object.fromEntries(groups.flat().slice(0, fields))
}

function chat(random: Random, turns: number): unknown {
  const messages = times(turns, (turn) =>
    turn % 2 === 0
      ? { role: 'user', content: random.text(random.integer(30, 300), 0.005) }
      : { role: 'assistant', content: random.text(random.integer(200, 900), 0.005) },
  )
  return { model: 'assistant-large', messages, temperature: 0.7, stream: false }
}

function leaf(random: Random): unknown {
  const roll = random.fraction()
  if (roll < 0.4) return random.text(random.integer(1, 24), 0.01)
  if (roll < 0.65) return random.skewed(100_000)
  if (roll < 0.8) return random.fraction() * 100
  return roll < 0.95 ? roll < 0.88 : null
}

/** Objects and arrays of one to seven members, with `leaves` leaves in all. Few objects have the same keys. */
function tree(random: Random, leaves: number): unknown {
  if (leaves === 1) return leaf(random)
  const shares = times(Math.min(leaves, random.integer(2, 7)), () => 1)
  for (let left = leaves - shares.length; left > 0; left--) (shares[random.skewed(shares.length)] as number)++
  const children = shares.map((share) => tree(random, share))
  if (random.fraction() < 0.25) return children
  const object: Record<string, unknown> = {}
  for (const child of children) {
    let key = random.word()
    while (key in object) key = random.word()
    object[key] = child
  }
  return object
}

function vectors(random: Random, count: number): unknown {
  return times(count, (id) => ({ id, vector: Float32Array.from({ length: 128 }, () => random.fraction() - 0.5) }))
}

export const kinds = {
  object: jsonKind('A small object, 64 in flight', 4, smallObject, 64),
  prompt: jsonKind('A prompt of 4 KB', 4000, (random, length) => ({
    prompt: random.text(length),
    maxTokens: 256,
    temperature: 0.7,
  })),
  chat: jsonKind('A chat history of 30 turns', 30, chat),
  text: jsonKind('300 KB of text with a few accents', 300_000, (random, length) => ({
    title: random.text(30),
    body: random.text(length, 0.005),
  })),
  tree: jsonKind('An irregular tree of 1,000 leaves', 1000, tree),
  floats: jsonKind('A plain array of 1,536 floats', 1536, (random, count) => ({
    embedding: times(count, () => random.fraction() - 0.5),
  })),
  tokens: jsonKind('30,000 token ids', 30_000, (random, count) => ({
    tokens: times(count, () => random.skewed(128_000)),
  })),
  keys: jsonKind('An object with 3,000 keys', 3000, (random, count) =>
    Object.fromEntries(times(count, () => [`${random.word()}_${random.id()}`, random.skewed(100_000)])),
  ),
  strings: jsonKind('5,000 short strings', 5000, (random, count) =>
    times(count, () => (random.fraction() < 0.5 ? random.word() : `${random.word()}-${random.id()}`)),
  ),
  rows: kind('300 rows', 300, (_, rows) => page({ rows })),
  vectors: kind('200 vectors of 128 floats', 200, vectors),
  buffers: kind('1,000 small Buffers', 1000, (random, count) =>
    times(count, () => random.fill(Buffer.allocUnsafe(random.integer(16, 112)))),
  ),
  image: kind('An image of 200 KB', 200_000, (random, bytes) => ({
    name: `${random.id()}.jpg`,
    data: random.fill(Buffer.alloc(bytes)),
  })),
  frame: kind(
    'A frame of 1280 × 720 pixels',
    720,
    (random, height) => ({ width: 1280, height, pixels: random.fill(new Uint8Array(1280 * height * 3)) }),
    4,
  ),
} satisfies Record<string, Kind>

export type KindName = keyof typeof kinds
