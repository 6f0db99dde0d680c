// A client that asks for far too much of one method, and prints the first error that it gets.
import { bytes, connect, method, service, value } from 'rdma-rpc'

export const busy = service('busy', { compute: method(bytes(), value()), hold: method(bytes(), value()) })

const [address, name] = process.argv.slice(2)
if (name in busy.methods) {
  const call = (await connect(address)).client(busy)[name]
  const input = new Uint8Array(name === 'hold' ? 200_000 : 0)
  if (name === 'compute') for (let warmUp = 0; warmUp < 3; warmUp++) await call(input)
  const { code, message } = await Promise.all(
    Array.from({ length: 700 }, () => call(input, { timeoutMs: 20_000 })),
  ).catch((error) => error)
  console.log(code, message)
  process.exit()
}
