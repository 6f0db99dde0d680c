// Prints what the library makes of a process that can open no file, before and after it has loaded rdma-core.
import { closeSync, openSync } from 'node:fs'
import { loadAddon, rdmaProblem } from '@rdma-rpc/native'

function problemAtLimit() {
  const opened = []
  try {
    while (opened.length < 1024) opened.push(openSync('/dev/null'))
  } catch {
    // The limit is reached.
  }
  const { code, message } = rdmaProblem()
  for (const descriptor of opened) closeSync(descriptor)
  return `${code}: ${message}`
}

loadAddon()
const loading = problemAtLimit()
const recovered = rdmaProblem()?.message ?? ''
console.log(JSON.stringify({ loading, recovered, listing: problemAtLimit() }))
