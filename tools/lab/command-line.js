import { parseArgs } from 'node:util'
import { ToolError } from '../setup/programs.js'

/** So slow that four cables, and not the emulated processor, are the bottleneck. */
const DEFAULT_RATE_MBIT = 4
const MOST_CARDS = 8

export const HELP = `Usage: npm run lab -- [options] <command> [arguments]

Runs a command in an emulated Linux guest that has a real RDMA device, and exits with the command's code.
The guest sees this machine's files, working directory and environment. What it writes is discarded, and it
has no network. Its device's address is in RDMA_RPC_TEST_HOST.

  --driver <name>   rxe (Soft-RoCE, the default) or siw (Soft-iWARP, compiled on first use)
  --kernel <series> Linux 6.12 (the default) or 6.1, whose Soft-RoCE is faster
  --share <folder>  Keep what the guest writes in this folder; may be repeated
  --unprivileged    Run as the user nobody, for whom the locked-memory limit holds
  --memlock <KiB>   The locked-memory limit; implies --unprivileged (default 8192)
  --cards <n>       Boot two guests with up to 8 cards each, joined by a cable for each card
  --rate <Mbit,...> The rate limit of every cable, or of each (default ${DEFAULT_RATE_MBIT})
  --peer <line>     A line of shell for the second guest, 192.0.2.2, which runs until the command ends
  --numa-nodes <n>  Divide the guest into NUMA nodes (default 1)
  --cpus <n>        Processors (default 2, or 1 with --cards)
  --memory <MiB>    Memory (default 3072)
  --no-build        Do not build the project first
  -h, --help        Show this text

Examples:
  npm run lab -- npm start
  npm run lab -- ibv_devinfo
  npm run lab -- --cards 2 --peer 'node server.js' node client.js
  npm run lab -- sh -c 'rping -s -C 3 & sleep 1; rping -c -v -C 3 -a $RDMA_RPC_TEST_HOST'

The exit code is 125 if the lab itself fails. See docs/lab.md.
`

const OPTIONS = /** @type {const} */ ({
  driver: { type: 'string', default: 'rxe' },
  kernel: { type: 'string', default: '6.12' },
  share: { type: 'string', multiple: true },
  unprivileged: { type: 'boolean' },
  memlock: { type: 'string' },
  cards: { type: 'string' },
  rate: { type: 'string' },
  peer: { type: 'string' },
  'numa-nodes': { type: 'string' },
  cpus: { type: 'string' },
  memory: { type: 'string' },
  'no-build': { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
})

/**
 * The lab's own options end at the first word that is none, so that the command keeps all of its own.
 * @param {string[]} args
 */
export function parseCommandLine(args) {
  const { tokens } = parseArgs({ args, options: OPTIONS, strict: false, tokens: true })
  const end = tokens.find((token) => token.kind !== 'option')?.index ?? args.length
  const values = parseOptions(args.slice(0, end))
  const command = args.slice(args[end] === '--' ? end + 1 : end)
  if (command.length === 0 && values.cards !== undefined) command.push('sh', '-i')
  if (command.length === 0 && !values.help) throw usageError('Name a command to run, as in `npm run lab -- npm start`.')
  const { driver, kernel } = values
  if (driver !== 'rxe' && driver !== 'siw') throw usageError(`--driver takes rxe or siw, not "${driver}".`)
  if (kernel !== '6.12' && kernel !== '6.1') throw usageError(`--kernel takes 6.12 or 6.1, not "${kernel}".`)

  /**
   * @param {'cards' | 'cpus' | 'memory' | 'numa-nodes' | 'memlock'} name
   * @param {number} least
   */
  const wholeNumber = (name, least) => {
    const text = values[name]
    if (text === undefined) return undefined
    if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text)
    throw usageError(`--${name} takes a whole number of at least ${least}, not "${text}".`)
  }
  const memlockKiB = wholeNumber('memlock', 0)
  const cards = wholeNumber('cards', 1)
  if (cards === undefined && (values.rate ?? values.peer) !== undefined)
    throw usageError('--rate and --peer need --cards.')
  return {
    command,
    peer: values.peer,
    ratesMbit: cards === undefined ? undefined : parseRates(cards, values.rate),
    help: values.help === true,
    build: !values['no-build'],
    /** @type {import('./index.js').GuestOptions} */
    guest: {
      driver,
      kernel,
      shares: values.share,
      cpus: wholeNumber('cpus', 1) ?? (cards === undefined ? 2 : 1),
      memoryMiB: wholeNumber('memory', 256),
      numaNodes: wholeNumber('numa-nodes', 1),
    },
    user: { unprivileged: values.unprivileged || memlockKiB !== undefined, memlockKiB },
  }
}

/**
 * @param {number} cards
 * @param {string} [text]
 */
function parseRates(cards, text = `${DEFAULT_RATE_MBIT}`) {
  if (cards > MOST_CARDS) throw usageError(`--cards takes at most ${MOST_CARDS}, not ${cards}.`)
  const rates = text.split(',').map(Number)
  if (!rates.every((rate) => rate >= 0.1 && rate <= 100_000) || (rates.length !== 1 && rates.length !== cards)) {
    throw usageError(
      `--rate takes one number of Mbit/s from 0.1 to 100000, or one for each of the ${cards} cards, not "${text}".`,
    )
  }
  return rates.length === 1 ? Array(cards).fill(rates[0]) : rates
}

/** @param {string[]} args */
function parseOptions(args) {
  try {
    return parseArgs({ args, options: OPTIONS }).values
  } catch (error) {
    throw usageError(`${/** @type {Error} */ (error).message}.`)
  }
}

/** @param {string} problem */
function usageError(problem) {
  return new ToolError(`${problem} \`npm run lab -- --help\` lists the options.`)
}
