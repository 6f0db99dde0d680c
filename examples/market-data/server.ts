import { createServer, topic } from 'rdma-rpc'
import { MarketData, type Quote } from './contract.js'

const TICK_MS = 10
const QUOTES_A_SYMBOL = 25

const quotes = topic<Quote>()
const prices = new Map(['AAA', 'BBB', 'CCC', 'DDD'].map((symbol) => [symbol, 100]))
let sequence = 0

// No subscriber has the policy 'wait', so none can hold the feed up and `publish` always succeeds.
const server = createServer().add(MarketData, {
  everyQuote: () => quotes.subscribe({ onLag: 'disconnect', capacity: 100_000 }),
  latestQuotes: () => quotes.subscribe({ onLag: 'conflate', key: (quote) => quote.symbol }),
})
console.log('Listening on', await server.listen(process.argv[2] ?? 'shm://market-data'))

function publishRandomWalk(): void {
  for (let step = 0; step < QUOTES_A_SYMBOL; step++) {
    for (const [symbol, previous] of prices) {
      const bid = previous * (1 + (Math.random() - 0.5) / 10_000)
      prices.set(symbol, bid)
      quotes.publish({ sequence: sequence++, symbol, bid, ask: bid + 0.01 })
    }
  }
}
const ticker = setInterval(publishRandomWalk, TICK_MS)

process.once('SIGINT', async () => {
  clearInterval(ticker)
  quotes.close()
  await server.close()
})
