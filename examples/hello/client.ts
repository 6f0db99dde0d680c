import { connect } from 'rdma-rpc'
import { Hello } from './contract.js'

const connection = await connect(process.argv[2] ?? 'shm://hello')
const hello = connection.client(Hello)
console.log('Transport:', connection.transport)
console.log('greet:', await hello.greet({ name: 'world' }))
console.log('add:', await hello.add({ a: 2, b: 3 }))
await connection.close()
