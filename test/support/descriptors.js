import { execFileSync } from 'node:child_process'
import { closeSync, openSync } from 'node:fs'

const limit = 256

/** Leaves this process no free descriptor, until the result is called. The lower limit stays. */
export function takeAllDescriptors() {
  execFileSync('prlimit', [`--nofile=${limit}`, `--pid=${process.pid}`])
  const taken = []
  try {
    while (taken.length < limit) taken.push(openSync('/dev/null'))
  } catch (error) {
    if (error.code !== 'EMFILE') throw error
  }
  return () => {
    for (const descriptor of taken) closeSync(descriptor)
  }
}
