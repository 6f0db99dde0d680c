import { createServer } from 'rdma-rpc'
import { Hello } from './contract.js'

const server = createServer().add(Hello, {
  greet: ({ name }) => `Hello, ${name}!`,
  add: ({ a, b }) => ({ sum: a + b }),
})
console.log('Listening on', await server.listen(process.argv[2] ?? 'shm://hello'))
