import { connect, type Middleware } from 'rdma-rpc'
import { describeLatency } from '../hello/timing.js'
import { Prices } from './contract.js'

const addresses = process.argv.length > 2 ? process.argv.slice(2) : ['shm://prices']
for (const address of addresses) {
  let answered = 0
  const countAnswers: Middleware = async (_call, next) => {
    await next()
    answered++
  }

  const connection = await connect(address, { use: [countAnswers] })
  const prices = connection.client(Prices)
  const quote = () =>
    prices.quote({ item: 'anvil' }, { timeoutMs: 30_000, metadata: { tenant: 'acme', 'request-id': `r-${answered}` } })

  console.log('Transport:', connection.transport)
  console.log('quote:', await quote())
  console.log('Latency:', await describeLatency(quote))
  console.log(`The middleware saw ${answered} answers`)
  await connection.close()
}
