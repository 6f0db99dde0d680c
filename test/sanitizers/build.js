import { execFileSync } from 'node:child_process'
import { rmSync, symlinkSync } from 'node:fs'
import { buildScript, sanitizedEnvironment } from './environment.js'

export default function build() {
  const env = { ...process.env, RDMA_RPC_SANITIZE: '1', CI: 'true' }
  execFileSync(process.execPath, [buildScript], { env, stdio: ['ignore', 'ignore', 'inherit'] })
  const runtime = execFileSync(process.env.CXX ?? 'g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).trim()
  rmSync(sanitizedEnvironment.LD_PRELOAD, { force: true })
  symlinkSync(runtime, sanitizedEnvironment.LD_PRELOAD)
}
