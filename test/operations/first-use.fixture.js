// Prints the outcome of the first use of the addon without a free descriptor, and of the next use with some.
import { createPool } from 'rdma-rpc'
import { takeAllDescriptors } from '../support/descriptors.js'

const use =
  process.argv[2] === 'pool'
    ? () => createPool({ bytes: 4096 })
    : await import('@rdma-rpc/native').then((native) => async () => native.loadAddon())
const outcome = () =>
  use().then(
    () => 'works',
    ({ code, message }) => `${code}: ${message}`,
  )

const giveBack = takeAllDescriptors()
const during = await outcome()
giveBack()
console.log(JSON.stringify([during, await outcome()]))
