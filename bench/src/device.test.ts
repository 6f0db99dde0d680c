import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { findDevice } from './device.js'

const interfaces = {
  eth0: [{ family: 'IPv4', internal: false, address: '192.0.2.1' }],
  eth1: [{ family: 'IPv4', internal: false, address: '192.0.2.2' }],
}
const deviceFiles = { 'dev/infiniband/rdma_cm': '' }
const card = (state) => ({
  'sys/class/infiniband/mlx5_0/ports/1/state': state,
  'sys/class/infiniband/mlx5_0/device/net/eth0': '',
})
const softRoce = {
  'sys/class/infiniband/rxe0/ports/1/state': '4: ACTIVE\n',
  'sys/class/infiniband/rxe0/parent': 'eth1\n',
}

function findAmong(files) {
  const root = mkdtempSync(join(tmpdir(), 'rdma-rpc-sysfs-'))
  onTestFinished(() => rmSync(root, { recursive: true }))
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), text)
  }
  return findDevice(root, interfaces)
}

test('a card is found with the address of its interface', () => {
  const found = findAmong({ ...deviceFiles, ...card('4: ACTIVE\n') })
  expect(found).toEqual({ name: 'mlx5_0', host: '192.0.2.1', softRoce: false })
})

test('a card whose port is down is passed over', () => {
  const found = findAmong({ ...deviceFiles, ...card('1: DOWN\n'), ...softRoce })
  expect(found).toEqual({ name: 'rxe0', host: '192.0.2.2', softRoce: true })
})

test('a container without the device files has no device', () => {
  expect(findAmong(card('4: ACTIVE\n'))).toBeUndefined()
})
