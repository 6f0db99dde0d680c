import { expect, onTestFinished, test } from 'vitest'
import { startGuest, startGuestPair } from './index.js'

async function ping(server, client) {
  server.start(['rping', '-s', '-C', '1'])
  await server.run('until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done')
  const result = await client.run(['rping', '-c', '-C', '1', '-V', '-v', '-a', server.address])
  expect(result).toMatchObject({ code: 0, stdout: expect.stringContaining('rdma-ping-0') })
}

test('a Soft-iWARP guest has a working iWARP device', async () => {
  const guest = await startGuest({ driver: 'siw' })
  onTestFinished(() => guest.stop())

  expect((await guest.run(['ibv_devinfo', '-d', guest.device])).stdout).toMatch(/transport:\s+iWARP/)
  await ping(guest, guest)
})

test('two guests reach each other over a cable that netem can cut', async () => {
  const [first, second] = await startGuestPair({ memoryMiB: 1024 })
  onTestFinished(() => Promise.all([first.stop(), second.stop()]))

  await ping(first, second)

  expect(await second.run(`tc qdisc add dev ${second.interface} root netem loss 100%`)).toMatchObject({ code: 0 })
  expect(await second.run(`busybox ping -c 1 -W 1 ${first.address}`)).toMatchObject({ code: 1 })
})
