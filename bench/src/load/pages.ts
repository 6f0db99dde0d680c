import { isDeepStrictEqual } from 'node:util'

export interface Row {
  id: number
  visits: number
  balance: number
  rating: number
  active: boolean
  name: string
  email: string
  address: { city: string; zip: number }
  tags: string[]
}

export interface PageWork {
  kind: 'page'
  rows: number
  /** Whether each row also has a `Date` and an `undefined`. */
  isDated?: boolean
}

// A quarter of the names and cities are not ASCII, and half of those not Latin-1 either.
const GIVEN_NAMES = ['Amara', 'Jonathan', 'José', 'Priya', 'Oliver', '陽菜', 'Katherine', 'Tom']
const CITIES = ['London', 'New York', 'Zürich', 'San Francisco', 'Lagos', 'Mumbai', 'Łódź', 'Rio de Janeiro']
const TAGS = ['new', 'priority', 'newsletter', 'trial', 'wholesale']

const pick = (choices: readonly string[], index: number) => choices[index % choices.length] as string

function row(index: number): Row {
  return {
    id: 100_000 + index,
    visits: (index * 7) % 500,
    balance: index * 1.37 + 0.01,
    rating: (index % 50) / 10 + 0.05,
    active: index % 3 > 0,
    name: `${pick(GIVEN_NAMES, index)} ${(1e7 + index * 7919).toString(36)}`,
    email: `user${index}@example.com`,
    address: { city: pick(CITIES, index * 3 + (index >> 3)), zip: 10_000 + index },
    tags: Array.from({ length: index % 4 }, (_, tag) => pick(TAGS, index + tag)),
  }
}

/** Parsed from JSON, so that its strings are flat, as those from a database driver are. */
export function page({ rows, isDated }: Omit<PageWork, 'kind'>): Row[] {
  const parsed: Row[] = JSON.parse(JSON.stringify(Array.from({ length: rows }, (_, index) => row(index))))
  if (!isDated) return parsed
  return parsed.map((plain) => ({ ...plain, seenAt: new Date(1.7e12 + plain.id), note: undefined }))
}

/** The timed loop checks the length and the last row's text. `verify` compares everything. */
export function echoPages(echo: (rows: Row[]) => Promise<Row[]>, work: PageWork) {
  const rows = page(work)
  return {
    start: () => echo(rows),
    isRight: (reply: Row[]) => reply.length === rows.length && reply.at(-1)?.email === rows.at(-1)?.email,
    verify: async () => isDeepStrictEqual(await echo(rows), rows),
  }
}
