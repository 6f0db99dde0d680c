import { createEventChannel, devices } from 'rdma-rpc/verbs'

try {
  createEventChannel()
} catch ({ code, syscall, message }) {
  console.log(JSON.stringify({ devices: devices(), code, syscall, message }))
}
