// Two subscribers to one feed: a recorder that needs every quote, and a display that cannot keep up.
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, type Stream } from 'rdma-rpc'
import { MarketData, type Quote } from './contract.js'

const QUOTES_TO_SHOW = 60
const REDRAW_MS = 20

const address = process.argv[2] ?? 'shm://market-data'
const recorder = await connect(address)
// Quotes inside a stream's window are already sent and cannot be replaced, so a small window keeps the display fresh.
const display = await connect(address, { streamWindowBytes: 1024 })
console.log('Transport:', recorder.transport)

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

await Promise.all([record(recorder.client(MarketData).everyQuote()), show(display.client(MarketData).latestQuotes())])
await Promise.all([recorder.close(), display.close()])
