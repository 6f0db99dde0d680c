import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

const program = fileURLToPath(new URL('collected-while-idle.fixture.js', import.meta.url))
const flags = ['--expose-gc', '--trace-deopt', '--no-concurrent-recompilation']

test.each(['tcp://127.0.0.1:0', `shm://idle-${process.pid}`])(
  'a full collection between calls leaves their code compiled, on %s',
  (address) => {
    const trace = execFileSync(process.execPath, [...flags, program, address], { encoding: 'utf8', maxBuffer: 2 ** 26 })
    const dropped = [...trace.matchAll(/<SharedFunctionInfo (\w+)>.*weak objects/g)].map(([, name]) => name)
    expect(dropped).toContain('control')
    // Node's own functions are among them, and whatever V8 happens to have inlined those into.
    expect(dropped.length, dropped.join(' ')).toBeLessThan(20)
  },
  60_000,
)
