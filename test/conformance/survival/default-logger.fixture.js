// Prints the code that a caller gets from a failing handler, on a server whose logger is missing or broken.
import { once } from 'node:events'
import { createServer } from 'rdma-rpc'
import { takeAllDescriptors } from '../../support/descriptors.js'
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
const codeOfCall = () => echo().catch(({ code }) => code)
const giveBack = scenario === 'descriptors' ? takeAllDescriptors() : undefined
const codes = [await codeOfCall()]
giveBack?.()
codes.push(await codeOfCall())
await connection.close()
await server.close()
console.log(...codes)
