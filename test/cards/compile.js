import { execFile } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { BUILD, LAYER, OFFENDER } from './profiles.js'

const FLAGS = ['-std=c++20', '-O1', '-Wall', '-Wextra', '-Wl,--no-as-needed', '-libverbs', '-lrdmacm', '-ldl']

/** A global set-up of vitest, which runs on the host, where the compiler is many times faster than in a guest. */
export default async function compileLayerAndOffender() {
  mkdirSync(BUILD, { recursive: true })
  await Promise.all([
    compile('layer', LAYER, ['-shared', '-fPIC', '-fvisibility=hidden']),
    compile('offender', OFFENDER, []),
  ])
}

async function compile(name, output, flags) {
  const folder = fileURLToPath(new URL(name, import.meta.url))
  const files = readdirSync(folder).map((file) => join(folder, file))
  const inputs = JSON.stringify([FLAGS, flags, files.map((file) => readFileSync(file, 'utf8'))])
  const digest = createHash('sha256').update(inputs).digest('hex')
  const stamp = `${output}.sha256`
  if (existsSync(output) && existsSync(stamp) && readFileSync(stamp, 'utf8') === digest) return
  // As one unit, which parses the headers once.
  const [first, ...others] = files.filter((file) => file.endsWith('.cc'))
  const sources = [...others.flatMap((file) => ['-include', file]), first]
  const staged = `${output}.${process.pid}`
  await promisify(execFile)('g++', [...sources, ...flags, ...FLAGS, '-o', staged])
  renameSync(staged, output)
  writeFileSync(stamp, digest)
}
