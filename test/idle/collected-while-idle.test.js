import { expect, test } from 'vitest'
import { runProgram } from '../support/program.js'

const program = new URL('collected-while-idle.fixture.js', import.meta.url)
const execArgv = ['--expose-gc', '--trace-deopt', '--no-concurrent-recompilation']

test.each(['tcp://127.0.0.1:0', `shm://idle-${process.pid}`])(
  'a full collection between calls leaves their code compiled, on %s',
  async (address) => {
    const { code, stdout: trace, stderr } = await runProgram(program, [address], { execArgv })
    expect(code, stderr).toBe(0)
    const dropped = [...trace.matchAll(/<SharedFunctionInfo (\w+)>.*weak objects/g)].map(([, name]) => name)
    expect(dropped).toContain('control')
    // Node's own functions are among them, and whatever V8 happens to have inlined those into.
    expect(dropped.length, dropped.join(' ')).toBeLessThan(20)
  },
  60_000,
)
