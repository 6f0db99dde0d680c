import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'

const native = fileURLToPath(new URL('..', import.meta.url))

test('a build after the headers of rdma-core were installed has verbs', { timeout: 120_000 }, async () => {
  // The copy lies inside the package, where the script finds node-gyp.
  fs.mkdirSync(path.join(native, 'build'), { recursive: true })
  const copy = fs.mkdtempSync(path.join(native, 'build', 'copy-'))
  onTestFinished(() => fs.rmSync(copy, { recursive: true }))
  for (const name of ['binding.gyp', 'scripts/build-addon.js', 'addon/core/verbs/availability.h']) {
    fs.cpSync(path.join(native, name), path.join(copy, name))
  }
  fs.writeFileSync(
    path.join(copy, 'addon/probe.cc'),
    `#include "core/verbs/availability.h"
     [[gnu::visibility("default")]] const char* probe = RDMA_RPC_HAS_VERBS ? "has verbs" : "lacks verbs";`,
  )
  const compiler = path.join(copy, 'compiler')

  async function buildWith(flags) {
    fs.writeFileSync(compiler, `#!/bin/sh\nexec g++ ${flags} "$@"\n`, { mode: 0o755 })
    const env = { PATH: process.env.PATH, HOME: process.env.HOME, CXX: compiler, CI: 'true' }
    await promisify(execFile)(process.execPath, [path.join(copy, 'scripts/build-addon.js')], { env })
    const addon = fs.readFileSync(path.join(copy, `prebuilds/linux-${process.arch}/rdma_rpc.node`), 'latin1')
    return addon.match(/\w+ verbs/)[0]
  }

  expect(await buildWith('-DRDMA_RPC_WITHOUT_VERBS')).toBe('lacks verbs')
  expect(await buildWith('')).toBe('has verbs')
})
