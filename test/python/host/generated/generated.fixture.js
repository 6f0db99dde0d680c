import { spawn } from 'node:child_process'
import { cpSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { afterAll, expect, onTestFinished } from 'vitest'
import { pythonEnvironment, pythonProgram } from '../../../../tools/setup/python.js'
import { rdmaRpc } from '../../../operations/command.fixture.js'

export const here = (name) => fileURLToPath(new URL(name, import.meta.url))

export async function generate(...args) {
  const { code, stdout, stderr } = await rdmaRpc(['generate', 'python', ...args])
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  return stdout
}

/** A folder with this folder's Python programs, for the tests of one file. */
export function useProject() {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-generated-'))
  afterAll(() => rmSync(folder, { recursive: true }))
  cpSync(here('.'), folder, { recursive: true, filter: (path) => !path.endsWith('.js') })
  const write = (name, text) => writeFileSync(join(folder, name), text)
  return {
    folder,
    write,
    generate: async (name) => write(`${name}_rpc.py`, await generate(here(`${name}.fixture.js`))),

    /** Resolves to the first line that Python prints. The process ends with the test. */
    async start(args, python = pythonProgram()) {
      const env = { ...process.env, ...pythonEnvironment() }
      const child = spawn(python, args, { cwd: folder, env, stdio: ['pipe', 'pipe', 'inherit'] })
      onTestFinished(() => void child.kill('SIGKILL'))
      const { value: line } = await createInterface(child.stdout)[Symbol.asyncIterator]().next()
      expect(line, 'Python ended without a word').toBeDefined()
      return line
    },
  }
}
