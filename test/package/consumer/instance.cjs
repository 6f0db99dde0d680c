const { createServer, method, service, value } = require('rdma-rpc')

const server = createServer().add(service('Instance', { pid: method(value(), value()) }), { pid: () => process.pid })
process.once('SIGINT', () => server.close().then(() => process.exit()))
server.listen(process.argv[2]).then(() => process.send('ready'))
