// Before `npm pack`: builds the addon for the architectures that the tarball carries besides this machine's.
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { installIfPossible } from './setup/checkout.js'
import { hasProgram, ROOT, runQuietly, runTool, say } from './setup/programs.js'

const TOOLCHAINS = {
  x64: { prefix: 'x86_64-linux-gnu', debianPackage: 'g++-x86-64-linux-gnu' },
  arm64: { prefix: 'aarch64-linux-gnu', debianPackage: 'g++-aarch64-linux-gnu' },
}

await runTool(() => {
  if (process.platform !== 'linux') return 0
  const others = Object.entries(TOOLCHAINS).filter(([arch]) => arch !== process.arch)
  for (const [arch, { prefix, debianPackage }] of others) {
    const compiler = `${prefix}-g++`
    const loss = `the tarball has no addon for ${arch}`
    if (!hasProgram(compiler) && !installIfPossible([debianPackage], `the addon for ${arch}`, loss)) {
      // An addon of an earlier build must not be packed in its place.
      rmSync(join(ROOT, `packages/native/prebuilds/linux-${arch}`), { recursive: true, force: true })
      continue
    }
    say(`Building the addon for ${arch}`)
    const env = { CC: `${prefix}-gcc`, CXX: compiler, LINK: compiler, CI: 'true', RDMA_RPC_SANITIZE: '0' }
    runQuietly([process.execPath, 'packages/native/scripts/build-addon.js', arch], { env })
  }
  return 0
})
