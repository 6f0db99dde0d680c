import { deepStrictEqual } from 'node:assert'
import { connect } from 'rdma-rpc'
import { endpointOptions } from '../../support/link.js'
import { echo, everyFieldSample } from './echo.fixture.js'

try {
  new Function('')
} catch (error) {
  console.log(error.name)
}

const connection = await connect(process.argv[2], endpointOptions({}, []))
const client = connection.client(echo)
deepStrictEqual(await client.struct(everyFieldSample), everyFieldSample)
deepStrictEqual(await client.value(everyFieldSample), everyFieldSample)
console.log('equal')
await connection.close()
