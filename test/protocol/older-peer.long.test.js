import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { buildRelease, findBuiltRelease } from '../../tools/setup/last-release.js'
import { runProgram } from '../support/program.js'

const fixture = new URL('./older-peer.fixture.js', import.meta.url)
const entryOf = (version) => (version === 2 ? 'rdma-rpc' : join(findBuiltRelease(), 'entries/index.mjs'))

beforeAll(() => buildRelease({ withPython: false }), 900_000)

describe.each([
  ['tcp', 'tcp://127.0.0.1:0'],
  ['shm', `shm://test-${randomUUID()}`],
  ['auto', 'auto://127.0.0.1:0'],
])('over %s', (_, address) => {
  test.each([
    [1, 2],
    [2, 1],
  ])('a server of version %i refuses a client of version %i at once, with both versions', async (server, client) => {
    const { code, stdout } = await runProgram(fixture, [entryOf(server), entryOf(client), address])
    const message = expect.stringMatching(`version ${server} of the .+, and this end version ${client}`)
    expect([code, JSON.parse(stdout)]).toEqual([0, { code: 'FAILED_PRECONDITION', message }])
  })
})
