import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { quickStart } from '../support/quick-start.js'

const manifestUrl = new URL('../../package.json', import.meta.url)
export const manifest = JSON.parse(readFileSync(manifestUrl, 'utf8'))
export const commandPath = fileURLToPath(new URL(manifest.bin['rdma-rpc'], manifestUrl))

/** Runs the `rdma-rpc` command. Without `input`, its standard input stays open. `json` has the lines that it printed. */
export async function rdmaRpc(args, { input, env } = {}) {
  const result = await new Promise((resolve) => {
    const options = { env: { ...process.env, ...env }, timeout: 50_000 }
    const child = execFile(
      process.execPath,
      [...quickStart, commandPath, ...args],
      options,
      (error, stdout, stderr) => {
        resolve({ code: error === null ? 0 : (error.code ?? error.signal), stdout, stderr })
      },
    )
    if (input !== undefined) child.stdin.end(input)
  })
  const json = args.includes('--json') ? result.stdout.split('\n').slice(0, -1).map(JSON.parse) : undefined
  return { ...result, json }
}
