import { readFileSync } from 'node:fs'
import { codes, RpcError } from '@rdma-rpc/core'
import { call } from './call.js'
import { Arguments, type Command, exitCodes, helpOf, UsageError } from './command.js'
import { doctor } from './doctor.js'
import { generate } from './generate/generate.js'
import { list } from './list.js'
import { Output } from './output.js'
import { ping } from './ping.js'
import { top } from './top.js'

const commands = [doctor, list, call, ping, top, generate]

const overview = `Usage: rdma-rpc COMMAND [options]

${commands.map(({ name, operands, summary }) => `  ${`${name} ${operands.usage}`.padEnd(39)} ${summary}`).join('\n')}

An ADDRESS is rdma://host:port, tcp://host:port, auto://host:port or shm://name.
Every command takes --json and --help. \`rdma-rpc --version\` prints the version.

Exit codes:
  0       Success
  1       doctor found a link that does not work, or ping a server that is not serving
  2       The command line is wrong
  65-80   64 plus the gRPC number of the error's code, such as 78 for UNAVAILABLE and 80 for UNAUTHENTICATED`

/** Resolves to the exit code. */
export async function run(args: string[]): Promise<number> {
  const output = new Output(args.includes('--json'))
  try {
    return await dispatch(args, output)
  } catch (error) {
    if (error instanceof UsageError) {
      output.failure('USAGE', `${error.message} See \`rdma-rpc --help\`.`)
      return exitCodes.usage
    }
    const code = error instanceof RpcError ? error.code : 'UNKNOWN'
    output.failure(code, error)
    return exitCodes.statusBase + codes.indexOf(code) + 1
  }
}

async function dispatch(args: string[], output: Output): Promise<number> {
  const at = args.findIndex((arg) => arg !== '--json')
  const name = args[at]
  const rest = args.slice(at + 1)
  const others = rest.filter((arg) => arg !== '--json')
  if (name === '--version') {
    refuseAny(others, name)
    return show('version', version(), output)
  }
  if (name === '--help' || name === '-h' || name === 'help') {
    const [topic, ...extra] = others.filter((arg) => arg !== '--help' && arg !== '-h')
    const text = topic === undefined ? overview : helpOf(commandNamed(topic))
    refuseAny(extra, `${name} ${topic}`)
    return show('help', text, output)
  }
  const command = commandNamed(name)
  const given = new Arguments(command, rest)
  return given.has('help') ? show('help', helpOf(command), output) : command.run(given, output)
}

function commandNamed(name: string | undefined): Command {
  const command = commands.find((candidate) => candidate.name === name)
  if (command !== undefined) return command
  const fault = name === undefined ? 'A command is missing' : `${JSON.stringify(name)} is no command`
  throw new UsageError(`${fault}. Begin with one of ${commands.map((known) => known.name).join(', ')}.`)
}

function refuseAny([extra]: string[], after: string): void {
  if (extra !== undefined) throw new UsageError(`${after} takes only --json, not ${JSON.stringify(extra)}.`)
}

async function show(key: 'help' | 'version', text: string, output: Output): Promise<number> {
  await output.report({ [key]: text }, text.split('\n'))
  return exitCodes.ok
}

function version(): string {
  return JSON.parse(readFileSync(new URL('../../../../package.json', import.meta.url), 'utf8')).version
}
