import { spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { PACKAGE, preparePython, prepareRuff, pythonProgram } from '../../../../tools/setup/python.js'
import { fetchFromNpm } from '../../../../tools/setup/registries.js'
import { prepareNode } from '../../../../tools/setup/runtimes.js'
import { commandPath } from '../../../operations/command.fixture.js'
import { generate, here, useProject } from './generated.fixture.js'

const FILES = ['shop.py', 'shop_rpc.py', 'names_rpc.py']
const SOURCES = join(PACKAGE, 'src')

const project = useProject()
const run = (program, args, env) =>
  spawnSync(program, args, { cwd: project.folder, env: { ...process.env, ...env }, encoding: 'utf8' })
const mistakes = readFileSync(here('shop.py'), 'utf8')
  .split('\n')
  .flatMap((line, index) => (line.endsWith('# wrong') ? `shop.py:${index + 1}` : []))

beforeAll(async () => {
  preparePython(['checks'])
  await Promise.all(['shop', 'names'].map(project.generate))
})

function expectMistakes(report, pattern) {
  expect([...new Set(report.match(pattern))].sort(), report).toEqual(mistakes.toSorted())
}

test('mypy --strict finds every mistake, and nothing else', () => {
  const { stdout } = run(pythonProgram(), ['-m', 'mypy', '--strict', '--follow-imports=silent', ...FILES], {
    MYPYPATH: SOURCES,
  })
  expectMistakes(stdout, /\w+\.py:\d+(?=: error)/g)
})

test('pyright finds every mistake, and nothing else', () => {
  project.write('pyrightconfig.json', JSON.stringify({ extraPaths: [SOURCES], strict: ['*_rpc.py'] }))
  const pyright = join(fetchFromNpm('pyright', '1.1.414'), 'index.js')
  const { stdout } = run(process.execPath, [pyright, '--pythonpath', pythonProgram(), ...FILES])
  expectMistakes(stdout, /\w+\.py:\d+(?=:\d+ - (error|warning))/g)
})

test.each([
  [88, ['shop_rpc.py', 'names_rpc.py']],
  [120, ['shop_rpc.py']],
])('ruff has nothing to change in lines of %i', (width, files) => {
  const format = run(prepareRuff(), ['format', '--isolated', '--diff', `--line-length=${width}`, ...files])
  expect(format).toMatchObject({ status: 0, stdout: '' })
})

test('a contract in TypeScript works where Node.js can import it', async () => {
  project.write('contract.mts', `export * from ${JSON.stringify(here('shop.fixture.js'))}\nexport type Id = number\n`)
  const { stdout } = run(prepareNode(24), [commandPath, 'generate', 'python', 'contract.mts'])
  expect(stdout).toBe(await generate(here('shop.fixture.js')))
})
