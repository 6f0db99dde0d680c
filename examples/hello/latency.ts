// Runs the client, and then times one of its calls.
import './client.js'
import { connect } from 'rdma-rpc'
import { Hello } from './contract.js'
import { describeLatency } from './timing.js'

const connection = await connect(process.argv[2] ?? 'shm://hello')
const hello = connection.client(Hello)
console.log('Latency:', await describeLatency(() => hello.add({ a: 2, b: 3 })))
await connection.close()
