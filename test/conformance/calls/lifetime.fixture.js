import { connect, createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'
import { answeredKinds, everyKind, handlersOf, invoke, kinds } from './kinds.fixture.js'

const [scenario, address] = process.argv.slice(2)
const options = endpointOptions({}, [])

if (scenario === 'die') {
  const client = (await connect(address, options)).client(kinds)
  for (const kind of answeredKinds) invoke(client, kind)
  while ((await client.unary(0, { metadata: { count: 'yes' } })) < answeredKinds.length);
  process.kill(process.pid, 'SIGKILL')
} else {
  const server = createServer(options)
  server.add(
    kinds,
    handlersOf(({ metadata }) => metadata.hang && new Promise(() => {})),
  )
  const connection = await connect(await server.listen(freeAddress()), options)
  const client = connection.client(kinds)
  const timeoutMs = 3_600_000
  for (const kind of everyKind) invoke(client, kind, { timeoutMs, metadata: { hang: 'yes' } }).catch(() => {})
  for (const kind of everyKind) await invoke(client, kind, { timeoutMs })
  // Never read.
  client.serverStream(0, { timeoutMs })
  await connection.close({ graceMs: 0 })
  await server.close({ graceMs: 0 })
  console.log('closed')
}
