// Two subscribers to one feed: a recorder that needs every quote, and a display that cannot keep up.
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, type Stream } from 'rdma-rpc'
import { MarketData, type Quote } from './contract.js'

const QUOTES_TO_SHOW = 60
const REDRAW_MS = 20

const address = process.argv[2] ?? 'shm://market-data'
const connection = await connect(address)
console.log('Transport:', connection.transport)

let isShowing = true

async function record(quotes: Stream<Quote>): Promise<void> {
  let count = 0
  let first: number | undefined
  for await (const batch of quotes.batches()) {
    for (const { sequence } of batch) {
      first ??= sequence
      if (sequence !== first + count++) throw new Error(`The recorder missed a quote before number ${sequence}.`)
    }
    if (!isShowing) break
  }
  console.log(`The recorder got ${count} quotes without a gap`)
}

async function show(quotes: Stream<Quote>): Promise<void> {
  const shown: number[] = []
  for await (const { sequence, symbol, bid, ask } of quotes) {
    console.log(`#${sequence} ${symbol} ${bid.toFixed(2)} / ${ask.toFixed(2)}`)
    if (shown.push(sequence) === QUOTES_TO_SHOW) break
    await sleep(REDRAW_MS)
  }
  isShowing = false
  const published = Math.max(...shown) - Math.min(...shown) + 1
  console.log(`The display showed ${shown.length} quotes and skipped ${published - shown.length}`)
}

const market = connection.client(MarketData)
// Quotes inside a stream's window are already sent and cannot be replaced, so a small window keeps the display fresh.
await Promise.all([record(market.everyQuote()), show(market.latestQuotes(undefined, { streamWindowBytes: 1024 }))])
await connection.close()
