import { HELP, parseCommandLine } from './lab/command-line.js'
import { prepareLab, startGuest, startGuestPair } from './lab/index.js'
import { PROGRAMS, setUp } from './setup/checkout.js'
import { exitCodeOf, onInterrupt } from './setup/lifetime.js'
import { runTool, say } from './setup/programs.js'

/** As with `env` and `docker run`, a code that commands rarely use. */
const LAB_FAILED = 125

await runTool(async () => {
  const options = parseCommandLine(process.argv.slice(2))
  if (options.help) {
    process.stdout.write(HELP)
    return 0
  }
  prepareLab(options.guest)
  if (options.build) setUp(PROGRAMS)
  onInterrupt((signal) => process.exit(exitCodeOf(signal)))
  process.stdout.on('error', () => process.exit(exitCodeOf('SIGPIPE')))
  const { ratesMbit } = options
  const [guest, peer] = ratesMbit
    ? await startGuestPair({ ...options.guest, ratesMbit })
    : [await startGuest(options.guest)]
  try {
    // npm runs scripts in the package's root, and remembers where the user was.
    const cwd = process.env.npm_lifecycle_event === 'lab' ? process.env.INIT_CWD : undefined
    // Stopping its guest ends the peer's command, which is no failure.
    if (options.peer !== undefined) peer?.run(options.peer, { ...options.user, cwd, echo: true }).catch(() => {})
    const command = guest.start(options.command, { ...options.user, cwd, echo: true })
    process.stdin.pipe(command.stdin)
    const { code } = await command.result
    if (code !== 0 && guest.console()) say(`The guest's kernel said:\n${guest.console()}`)
    return code
  } finally {
    process.stdin.destroy()
    await Promise.all([guest.stop(), peer?.stop()])
  }
}, LAB_FAILED)
