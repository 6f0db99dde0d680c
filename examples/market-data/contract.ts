import { method, service, stream, struct, value } from 'rdma-rpc'

/** `sequence` counts the whole feed, so a subscriber can tell what it has missed. */
const quote = struct({ sequence: 'f64', symbol: 'string', bid: 'f64', ask: 'f64' })
export type Quote = ReturnType<typeof quote.decode>

export const MarketData = service('MarketData', {
  /** Without a gap. A subscriber that falls too far behind gets RESOURCE_EXHAUSTED. */
  everyQuote: method(value(), stream(quote)),
  /** While the subscriber is behind, a symbol's new quote replaces its waiting one. */
  latestQuotes: method(value(), stream(quote)),
})
