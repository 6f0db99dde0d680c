// Prints the link and the worker of each of four connections.
import { connect } from 'rdma-rpc'
import { workers } from './contract.fixture.js'

const logger = { debug() {}, info() {}, warn() {}, error() {} }
for (let count = 0; count < 4; count++) {
  const connection = await connect(process.argv[2], { logger })
  console.log(connection.transport, await connection.client(workers).id())
  await connection.close()
}
