import { expect } from 'vitest'
import { runProgram } from '../support/program.js'
import { cardEnvironment } from './profiles.js'

/** Runs a function of `file` under that profile, and resolves to its result. */
export async function runAs(profile, name, argument = {}, file = './program.fixture.js') {
  const program = new URL(file, import.meta.url)
  const env = cardEnvironment(profile)
  const { code, stdout, stderr } = await runProgram(program, [name, JSON.stringify(argument)], { env })
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  return JSON.parse(stdout)
}
