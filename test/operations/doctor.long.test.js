import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'
import { commandPath } from './command.fixture.js'

// The tests take the guest apart, step by step.
let guest
beforeAll(async () => {
  guest = await startGuest({ memoryMiB: 1024 })
})
afterAll(() => guest?.stop())

async function doctor(options) {
  const { code, stdout, stderr } = await guest.run([process.execPath, commandPath, 'doctor', '--json'], options)
  expect(stderr).toBe('')
  const report = JSON.parse(stdout)
  const faults = report.findings.filter(({ status }) => status !== 'ok')
  return { code, ...report, faults: Object.fromEntries(faults.map(({ check, detail }) => [check, detail])) }
}

async function shell(line) {
  expect(await guest.run(line)).toMatchObject({ code: 0 })
}

const withoutRdma = { code: 1, links: { tcp: true, shm: true, rdma: false } }

test('on Soft-RoCE, all is well', async () => {
  const report = await doctor()
  expect(report.faults).toEqual({})
  expect(report).toMatchObject({ code: 0, links: { tcp: true, shm: true, rdma: true } })
  const ports = [{ number: 1, state: 'active', protocol: 'roce', mtu: expect.any(Number) }]
  expect(report.devices).toEqual([{ name: guest.device, windows: true, atomics: true, numaNode: null, ports }])
  expect(report.addresses).toContainEqual({ address: guest.address, device: guest.device })
})

test('a low locked-memory limit is found, with its remedy', async () => {
  const report = await doctor({ unprivileged: true, memlockKiB: 40 })
  expect(report).toMatchObject({ ...withoutRdma, lockedMemoryLimit: 40_960 })
  const remedy = expect.stringMatching(/40 KiB.*ulimit -l/)
  expect(report.faults).toEqual({ 'locked memory': remedy, [`link rdma on ${guest.device}`]: remedy })
})

test('a management queue pair in the error state is found, and its remedy mends it', async () => {
  // With a neighbour entry, the connect's first packet is the management queue pair's and not ARP's.
  const absent = '192.0.2.9'
  await shell(`ip neigh add ${absent} lladdr 02:00:00:00:00:09 dev ${guest.interface}`)
  await shell(`tc qdisc add dev ${guest.interface} root pfifo limit 0`)
  await guest.run([process.execPath, commandPath, 'ping', `rdma://${absent}:7471`])
  await shell(`tc qdisc delete dev ${guest.interface} root`)
  expect((await guest.run('rdma resource show qp')).stdout).toContain('GSI state ERR')

  const report = await doctor()
  expect(report).toMatchObject(withoutRdma)
  const check = `link rdma on ${guest.device}`
  expect(report.faults).toEqual({ [check]: expect.stringMatching(/did not finish.*GSI state ERR/) })
  const remedy = report.faults[check].match(/rdma link [^`]+/g)
  expect(remedy).toEqual([
    `rdma link delete ${guest.device}`,
    `rdma link add ${guest.device} type rxe netdev ${guest.interface}`,
  ])
  await shell(remedy.join(' && '))
  expect(await doctor()).toMatchObject({ code: 0, links: { rdma: true } })
})

test('a device that rdma-core has no provider for is named, with the remedy', async () => {
  await shell('mv /etc/libibverbs.d/rxe.driver /tmp')
  const { stdout } = await guest.run([process.execPath, commandPath, 'doctor'])
  await shell('mv /tmp/rxe.driver /etc/libibverbs.d')
  expect(stdout).toMatch(new RegExp(`the kernel has the device ${guest.device}.*no provider.*newer rdma-core`))
})

test('a port that is down, and so has no address, is found', async () => {
  await shell(`ip link set ${guest.interface} down`)
  const faults = {
    [`port ${guest.device}/1`]: expect.stringContaining('ip link'),
    addresses: expect.stringContaining('rdma link'),
  }
  expect(await doctor()).toMatchObject({ ...withoutRdma, faults })
})

test('without a device, it says how to add one', async () => {
  await shell(`rdma link delete ${guest.device}`)
  const report = await doctor()
  expect(report).toMatchObject({ ...withoutRdma, devices: [] })
  expect(report.faults).toEqual({ devices: expect.stringContaining('rdma link add'), 'link rdma': expect.any(String) })
})

test('without rdma-core, it names the packages', async () => {
  await shell('rm /usr/lib/*/libibverbs.so* /usr/lib/*/librdmacm.so*')
  const report = await doctor()
  expect(report).toMatchObject(withoutRdma)
  expect(report.faults).toEqual({ libraries: expect.stringContaining('libibverbs1'), 'link rdma': expect.any(String) })
})
