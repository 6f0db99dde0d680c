// What the two guests of the `cards` scenario share.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { method, service, value } from 'rdma-rpc'

export const CARDS = 4
export const RATE_MBIT = 4
export const SERVER_HOST = '192.0.2.2'
/** The server listens on every card at the first port, and on its first card alone at the second. */
export const PORTS = { everyCard: 7471, oneCard: 7472 } as const
export const MOST_BYTES = 4 * 2 ** 20

export interface Cable {
  readonly card: number
  readonly rateMbit: number
  readonly lossPercent: number
}

export const cardsService = service('bench.cards', {
  take: method(value<unknown>(), value<void>()),
  shape: method(value<Cable>(), value<void>()),
})

export const run = promisify(execFile)

/** Changes this guest's end of a cable. */
export async function shape({ card, rateMbit, lossPercent }: Cable): Promise<void> {
  const netem = ['limit', '100000', 'rate', `${rateMbit}mbit`, 'loss', `${lossPercent}%`]
  await run('tc', ['qdisc', 'change', 'dev', `eth${card}`, 'root', 'netem', ...netem])
}

export function devicesOf(cards: number): string[] {
  return Array.from({ length: cards }, (_, card) => `rxe${card}`)
}
