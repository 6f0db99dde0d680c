/** Makes a call and a one-sided read on each address, and prints what became of each as JSON. */
module.exports = async function roundTrips({ connect, createPool, createServer, method, service, value }) {
  const Echo = service('Echo', { echo: method(value(), value()) })
  const pool = await createPool({ bytes: 2 ** 16 })
  const [exposed, copy] = [await pool.alloc(3), await pool.alloc(3)]
  exposed.view(Uint8Array).set([1, 2, 3])

  async function roundTrip(address) {
    const server = createServer({ expose: { table: { span: exposed, access: 'r' } } })
    server.add(Echo, { echo: (input) => input })
    try {
      const connection = await connect(await server.listen(address))
      const echoed = await connection.client(Echo).echo(new Set(['hello']))
      copy.view(Uint8Array).fill(0)
      await connection.read(connection.region('table', 'r'), copy)
      const { transport } = connection
      await connection.close()
      return { transport, echoed: [...echoed], read: [...copy.view(Uint8Array)] }
    } catch ({ code, message }) {
      return { code, message }
    } finally {
      await server.close()
    }
  }

  const outcomes = []
  for (const address of process.argv.slice(2)) outcomes.push(await roundTrip(address))
  exposed.release()
  copy.release()
  await pool.close()
  console.log(JSON.stringify(outcomes))
}
