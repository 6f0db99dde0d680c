// This process's end of layer/panel.cc. The panel exists from the first verb on.
import { closeSync, existsSync, openSync, readFileSync, rmSync, writeSync } from 'node:fs'
import { join } from 'node:path'

const inFolder = (name) => join(process.env.RDMA_RPC_CARD_PANEL, String(name))

export function readPanel() {
  const panel = readFileSync(inFolder(process.pid))
  return {
    objects: panel.readInt32LE(0),
    countdown: panel.readInt32LE(4),
    lockedBytes: Number(panel.readBigUInt64LE(8)),
    accessFlags: panel.readInt32LE(64),
    rnrTimer: panel.readInt32LE(68),
  }
}

/** Makes the `nth` call of `verb` from now fail with ENOMEM, or none if it is 0. */
export function failCall(verb, nth) {
  // Just these two fields: the thread pool may be changing the counts.
  const file = openSync(inFolder(process.pid), 'r+')
  writeSync(file, `${verb}\0`, 16)
  writeSync(file, Int32Array.of(nth), 0, 4, 4)
  closeSync(file)
}

/** The rules that any process has broken since the last call. */
export function takeViolations() {
  const file = inFolder('violations')
  if (!existsSync(file)) return []
  const lines = readFileSync(file, 'utf8').trimEnd().split('\n')
  rmSync(file)
  return [...new Set(lines)]
}
