import { createServer, method, service, value } from 'rdma-rpc'

const Greeter = service('Greeter', { greet: method(value(), value()) })
const server = createServer({ reflection: true }).add(Greeter, { greet: (name) => `Hello, ${name}!` })
console.log(await server.listen(process.argv[2]))
