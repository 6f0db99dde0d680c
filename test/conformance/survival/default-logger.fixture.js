// Prints the code that a caller gets from a failing handler, on a server whose logger is missing or broken.
import { once } from 'node:events'
import { createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'
import { contract, dial, handlers } from './pair.fixture.js'

const [scenario] = process.argv.slice(2)
const thrown = new Error('The disk is gone.')
if (scenario === 'frozen') Object.freeze(thrown)
if (scenario === 'getter') Object.defineProperty(thrown, 'detail', { enumerable: true, get: () => thrown.no.such })
if (scenario === 'unread') await once(process.stdin.resume(), 'end')

const rejecting = { debug() {}, info() {}, warn() {}, error: () => Promise.reject(new Error('The log is full.')) }
const server = createServer(endpointOptions({ logger: scenario === 'rejecting' ? rejecting : undefined }))
server.add(contract(), { ...handlers(), echo: () => Promise.reject(thrown) })
const connection = await dial(await server.listen(freeAddress()))
const { echo } = connection.client(contract())
const codes = [await echo().catch(({ code }) => code), await echo().catch(({ code }) => code)]
await connection.close()
await server.close()
console.log(...codes)
