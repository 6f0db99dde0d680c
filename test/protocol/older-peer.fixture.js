// Listens with one build of the package and dials with another, and prints how the dial has failed.
const [serverEntry, clientEntry, address] = process.argv.slice(2)
const { createServer } = await import(serverEntry)
const { connect } = await import(clientEntry)

const server = createServer()
const { code, message } = await connect(await server.listen(address), { timeoutMs: 600_000 }).catch((error) => error)
console.log(JSON.stringify({ code, message }))
await server.close()
