import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'
import { prepareNode } from '../../tools/setup/runtimes.js'
import { localAddresses, succeededOn, useProject } from './project.fixture.js'

const project = useProject()
let guest

beforeAll(async () => {
  await project.installTarball()
  guest = await startGuest()
})
afterAll(() => guest?.stop())

async function roundTripsInGuest(node, addresses) {
  const result = await guest.run([node, 'import.mjs', ...addresses], { cwd: project.folder, unprivileged: true })
  expect(result).toMatchObject({ code: 0 })
  return JSON.parse(result.stdout)
}

describe.each([20, 22, 24, 26])('on Node.js %i', (major) => {
  let node
  beforeAll(() => {
    node = prepareNode(major)
  })

  test.each(['import.mjs', 'require.cjs'])('%s calls and reads on every local link', async (program) => {
    expect(await project.run(node, ['--version'])).toMatch(`v${major}.`)
    expect(await project.roundTrips(program, localAddresses(), node)).toEqual(['tcp', 'shm', 'shm'].map(succeededOn))
  })

  test('the command reaches a server', async () => {
    const address = await project.serve(localAddresses()[1], node)
    const output = await project.run(node, [project.command, 'call', address, 'Greeter/greet', '"world"'])
    expect(output).toContain('Hello, world!')
  })

  test('an ordinary user calls and reads over RDMA', async () => {
    expect(await roundTripsInGuest(node, [`rdma://${guest.address}:0`])).toEqual([succeededOn('rdma')])
  })
})

// Last, because it takes the libraries from the guest's scratch copy of the files.
test('without rdma-core, shm and tcp work and rdma says what to install', async () => {
  expect(await guest.run('rm /usr/lib/*/libibverbs.so* /usr/lib/*/librdmacm.so*')).toMatchObject({ code: 0 })

  const outcomes = await roundTripsInGuest(process.execPath, [...localAddresses(), `rdma://${guest.address}:0`])

  const refusal = { code: 'UNAVAILABLE', message: expect.stringMatching(/libibverbs.*install/is) }
  expect(outcomes).toEqual([...['tcp', 'shm', 'shm'].map(succeededOn), refusal])
})
