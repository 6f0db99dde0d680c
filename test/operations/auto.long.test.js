import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGuestPair } from '../../tools/lab/index.js'
import { commandPath } from './command.fixture.js'

const serverPath = fileURLToPath(new URL('./auto-server.fixture.js', import.meta.url))
let here
let there
beforeAll(async () => {
  ;[there, here] = await startGuestPair({ cpus: 1, memoryMiB: 1024 })
  await there.start([process.execPath, serverPath, 'auto://0.0.0.0:7000', 'auto://127.0.0.1:7001']).waitFor(/listening/)
})
afterAll(() => Promise.all([here?.stop(), there?.stop()]))

async function ping(guest, host, options) {
  const args = ['ping', '--json', '--count', '3', '--timeout', '100000', `auto://${host}:7000`]
  const { code, stdout, stderr } = await guest.run([process.execPath, commandPath, ...args], options)
  expect({ code, stderr }).toMatchObject({ code: 0 })
  return { ...JSON.parse(stdout), stderr }
}

test('a loopback listener opens nothing on the fabric', async () => {
  const { stdout } = await there.run('rdma resource show cm_id')
  expect(stdout.match(/LISTEN/g)).toHaveLength(1)
})

test('from another host it moves to RDMA, at the address of the server that answered', async () => {
  // The first of the name's addresses is one where no server listens.
  await here.run(
    `printf '%s servers.invalid\\n' ${here.address} ${there.address} > /etc/hosts; echo 'multi on' > /etc/host.conf`,
  )
  const address = expect.stringContaining(`rdma://${there.address}:`)
  expect(await ping(here, 'servers.invalid')).toMatchObject({ transport: 'rdma', address, stderr: '' })
})

test('on one host it prefers shared memory, but another user gets RDMA', async () => {
  expect((await ping(there, there.address)).transport).toBe('shm')
  expect((await ping(there, there.address, { unprivileged: true })).transport).toBe('rdma')
})

test('a client without a device falls back to TCP, and says why', async () => {
  await here.run(`rdma link delete ${here.device}`)
  expect(await ping(here, there.address)).toMatchObject({
    transport: 'tcp',
    stderr: expect.stringContaining('no RDMA device'),
  })
})
