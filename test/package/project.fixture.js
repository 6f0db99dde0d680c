import { execFile, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { cpSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { afterAll, onTestFinished } from 'vitest'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))
export const NPM_INSTALL = ['install', '--prefer-offline', '--no-audit', '--no-fund']

/** Without what `npm test` tells its scripts about this checkout, and without a test run's choice of addon. */
const USERS_ENV = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(package|lifecycle|config_local)|RDMA_RPC_|NODE_PATH)/.test(name),
  ),
)

export const succeededOn = (transport) => ({ transport, echoed: ['hello'], read: [1, 2, 3] })
export const localAddresses = () => ['tcp://127.0.0.1:0', `shm://package-${randomUUID()}`, 'auto://127.0.0.1:0']

/** Resolves to the standard output. A failure shows it too, as that is where compilers and linters complain. */
export function run(program, args, cwd, env) {
  return new Promise((resolve, reject) => {
    execFile(program, args, { cwd, env: { ...USERS_ENV, ...env } }, (error, stdout) =>
      error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout),
    )
  })
}

/** Starts a program that runs until the test ends. Resolves to its first line, or undefined if it exits without one. */
export async function start(program, args, cwd, env) {
  const child = spawn(program, args, { cwd, env: { ...USERS_ENV, ...env }, stdio: ['ignore', 'pipe', 2] })
  onTestFinished(() => void child.kill())
  const lines = createInterface({ input: child.stdout })
  const [line] = await Promise.race([once(lines, 'line'), once(lines, 'close')])
  return line
}

/** An empty project outside the checkout, with the programs of ./consumer, for the tests of one file. */
export function useProject() {
  const scratch = mkdtempSync(join(tmpdir(), 'rdma-rpc package '))
  afterAll(() => rmSync(scratch, { recursive: true, force: true }))
  const folder = join(scratch, 'project')
  mkdirSync(folder)
  writeFileSync(join(folder, 'package.json'), '{ "private": true }\n')
  cpSync(new URL('consumer', import.meta.url), folder, { recursive: true })

  const project = {
    folder,
    installed: join(folder, 'node_modules/rdma-rpc'),
    command: join(folder, 'node_modules/.bin/rdma-rpc'),
    run: (program, args, env) => run(program, args, folder, env),

    /** Packs what is built: the build that `npm pack` would start rewrites files under the other tests. */
    async installTarball(...otherPackages) {
      await run('npm', ['pack', '--ignore-scripts', '--pack-destination', scratch], ROOT)
      project.tarball = join(
        scratch,
        readdirSync(scratch).find((name) => name.endsWith('.tgz')),
      )
      await project.run('npm', [...NPM_INSTALL, '--ignore-scripts', project.tarball, ...otherPackages])
    },

    /** Until the test ends. */
    moveAside(path) {
      renameSync(path, `${path}.aside`)
      onTestFinished(() => renameSync(`${path}.aside`, path))
    },

    async roundTrips(program, addresses, node = process.execPath) {
      return JSON.parse(await project.run(node, [program, ...addresses]))
    },

    /** Resolves to the address of a server that runs until the test ends. */
    serve: (address, node = process.execPath, flags = []) => start(node, [...flags, 'serve.mjs', address], folder),
  }
  return project
}
