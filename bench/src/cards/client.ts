// The first guest's program in the `cards` scenario. It prints its figures as JSON.
import { performance } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createPool, type Peer, type RpcConnection } from 'rdma-rpc'
import { type Figure, figures, KiB, MiB } from '../scenarios/scenario.js'
import { median } from '../statistics.js'
import {
  CARDS,
  type Cable,
  cardsService,
  devicesOf,
  MOST_BYTES,
  PORTS,
  RATE_MBIT,
  SERVER_HOST,
  shape,
} from './contract.js'

type Connection = RpcConnection & Peer

const KINDS = ['read', 'write', 'span', 'array'] as const
type Kind = (typeof KINDS)[number]

const pool = await createPool({ bytes: MOST_BYTES })
const block = await pool.alloc(MOST_BYTES)
const subject = (id: string, name: string) => ({ id, name, link: 'rdma' }) as const

/** The other guest may still be starting its server. */
async function open(cards: number, port: number = PORTS.everyCard): Promise<Connection> {
  const options = { rdma: { devices: devicesOf(cards) }, keepalive: false, reconnect: false } as const
  for (let attempt = 1; ; attempt++) {
    try {
      return await connect(`rdma://${SERVER_HOST}:${port}`, options)
    } catch (error) {
      if (attempt === 120) throw error
      await sleep(500)
    }
  }
}

async function timeMs(step: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  await step()
  return performance.now() - start
}

function move(connection: Connection, kind: Kind, bytes: number): Promise<void> {
  const span = block.subspan(0, bytes)
  if (kind === 'span') return connection.client(cardsService).take(span)
  if (kind === 'array') return connection.client(cardsService).take(new Uint8Array(bytes))
  return connection[kind](connection.region('data', 'rw').subspan(0, bytes), span)
}

/** Each figure takes about two seconds, after a short transfer that opens the paths and shows their rates. */
async function bandwidths(connection: Connection, cables: number): Promise<Record<Kind, number>> {
  const rates: Partial<Record<Kind, number>> = {}
  for (const kind of KINDS) {
    await move(connection, kind, cables * 256 * KiB)
    rates[kind] = (1000 * cables * MiB) / (await timeMs(() => move(connection, kind, cables * MiB)))
  }
  return rates as Record<Kind, number>
}

async function shapeBothEnds(connection: Connection, cable: Cable): Promise<void> {
  await Promise.all([connection.client(cardsService).shape(cable), shape(cable)])
}

async function smallCalls(): Promise<Figure[]> {
  const ends = [
    { row: subject('paths-1', 'one path'), connection: await open(1, PORTS.oneCard), times: [] as number[] },
    { row: subject('paths-2', 'two equal paths'), connection: await open(2), times: [] as number[] },
  ]
  for (let round = 0; round < 600; round++) {
    for (const { connection, times } of ends)
      times.push(await timeMs(() => connection.client(cardsService).take(round)))
  }
  const all = ends.flatMap(({ row, connection, times }) => [
    ...figures(row, 'µs', { 'small call': 1000 * (median(times) as number) }),
    ...figures(row, 'B', { pinned: connection.stats().pinnedBytes }),
  ])
  await Promise.all(ends.map(({ connection }) => connection.close()))
  return all
}

async function equalPaths(cards: number, name: string): Promise<Figure[]> {
  await using connection = await open(cards)
  return figures(subject(`paths-${cards}`, name), 'B/s', await bandwidths(connection, cards))
}

/** The two cables have twice the rate of one between them. */
async function unequalPaths(): Promise<Figure[]> {
  await using connection = await open(2)
  const setRates = async (rates: number[]): Promise<void> => {
    for (const [card, rateMbit] of rates.entries()) await shapeBothEnds(connection, { card, rateMbit, lossPercent: 0 })
  }
  await setRates([1.5 * RATE_MBIT, 0.5 * RATE_MBIT])
  const rates = await bandwidths(connection, 2)
  await setRates([RATE_MBIT, RATE_MBIT])
  return figures(subject('paths-3-1', 'paths of 3 : 1, as fast as two'), 'B/s', rates)
}

/** The whole time of the longest of some short writes, during which the second cable goes silent. */
async function stall(): Promise<Figure[]> {
  await using connection = await open(2)
  await move(connection, 'write', MiB)
  const cut = shapeBothEnds(connection, { card: 1, rateMbit: RATE_MBIT, lossPercent: 100 })
  const times: number[] = []
  while (connection.stats().paths?.[1]?.state === 'up' && times.length < 100) {
    times.push(await timeMs(() => move(connection, 'write', 64 * KiB)))
  }
  await cut
  await shapeBothEnds(connection, { card: 1, rateMbit: RATE_MBIT, lossPercent: 0 })
  return figures(subject('paths-2', 'two equal paths'), 'µs', { stall: 1000 * Math.max(...times) })
}

const all = [
  ...(await smallCalls()),
  ...(await equalPaths(1, 'one path')),
  ...(await equalPaths(2, 'two equal paths')),
  ...(await equalPaths(CARDS, 'four equal paths')),
  ...(await unequalPaths()),
  ...(await stall()),
]
console.log(JSON.stringify(all))
await pool.close()
