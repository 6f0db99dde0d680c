// Makes many calls and a stream, large and small, to a server of its own on the address that it is given.
import { deepStrictEqual, rejects } from 'node:assert'
import { bytes, connect, createServer, method, service, stream, value } from 'rdma-rpc'

const Mirror = service('Mirror', {
  echo: method(bytes(), bytes()),
  pass: method(stream(value()), stream(value())),
  hang: method(value(), value()),
})
const server = createServer().add(Mirror, {
  echo: (input) => input,
  pass: (items) => items,
  hang: () => new Promise(() => {}),
})
const connection = await connect(await server.listen(process.argv[2]))
const client = connection.client(Mirror)

const inputs = Array.from({ length: 2000 }, (_, index) => Buffer.alloc(index % 200 === 0 ? 3e6 : index, index))
const replies = await Promise.all(inputs.map((input) => client.echo(input)))
const intact = replies.filter((reply, index) => inputs[index].equals(reply)).length

const items = Array.from({ length: 20_000 }, (_, index) => ({ index, text: 'é'.repeat(index % 50) }))
const passed = []
for await (const item of client.pass(items)) passed.push(item)
deepStrictEqual(passed, items)
await rejects(client.hang(undefined, { timeoutMs: 10 }), { code: 'DEADLINE_EXCEEDED' })

await connection.close()
await server.close()
console.log(JSON.stringify({ intact }))
