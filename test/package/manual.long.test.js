// Runs the manual's examples against the installed tarball. test/README.md has the conventions that they follow.
import { randomUUID } from 'node:crypto'
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { installPackages } from '../../tools/setup/debian.js'
import { preparePython, pythonEnvironment, pythonProgram } from '../../tools/setup/python.js'
import { prepareNode, prepareTorch } from '../../tools/setup/runtimes.js'
import { blocksOf } from '../manual/blocks.fixture.js'
import { ROOT, run, start, useProject } from './project.fixture.js'

const LIBRARIES = [
  '@types/node@20',
  'zod@4',
  '@bufbuild/protobuf@2',
  '@bufbuild/protoc-gen-es@2',
  '@connectrpc/connect@2.1.2',
  '@connectrpc/connect-node@2.1.2',
]
const LAB_ADDRESS = '192.0.2.1'

const userPages = readdirSync(join(ROOT, 'docs')).filter((name) => name.endsWith('.md'))
const pages = ['README.md', ...userPages.map((name) => `docs/${name}`)]
  .map((page) => [page, blocksOf(readFileSync(join(ROOT, page), 'utf8'))])
  .filter(([, blocks]) => blocks.length > 0)

const project = useProject()

beforeAll(async () => {
  installPackages(['protobuf-compiler'], 'compiling a .proto file')
  preparePython()
  await project.installTarball(...LIBRARIES)
})

/** Saves a page's blocks as an ES module project, with shared-memory names that no other test has. */
async function saveAndCompile(folder, blocks) {
  mkdirSync(folder, { recursive: true })
  symlinkSync(join(project.folder, 'node_modules'), join(folder, 'node_modules'))
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }')
  const prefix = `shm://${randomUUID()}-`
  for (const { file, code } of blocks) writeFileSync(join(folder, file), code.replaceAll('shm://', prefix))

  const typeScript = blocks.filter(({ language }) => language === 'ts').map(({ file }) => file)
  const options = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node']
  if (typeScript.length > 0) await run(join(ROOT, 'node_modules/.bin/tsc'), [...options, ...typeScript], folder)
}

function commandOf({ language, file, code }) {
  if (language === 'sh setup') {
    // protoc-gen-es needs a later Node.js than the package does.
    const env = code.includes('protoc') ? { PATH: `${dirname(prepareNode(22))}:${process.env.PATH}` } : {}
    return { program: 'sh', args: ['-e', file], env }
  }
  if (language === 'python') {
    const program = /^import .*\btorch\b/m.test(code) ? prepareTorch() : pythonProgram()
    return { program, args: ['-u', file], env: pythonEnvironment() }
  }
  const lab = code.includes(LAB_ADDRESS) ? [join(ROOT, 'tools/lab.js'), '--no-build', process.execPath] : []
  return { program: process.execPath, args: [...lab, file.replace(/\.ts$/, '.js')] }
}

const promisedLines = (code) =>
  [...code.matchAll(/(?:console\.log|print)\(.*\) +(?:\/\/|#) (.*)/g)].map(([, line]) => line)

test.each(pages)('the examples of %s run', async (page, blocks) => {
  const folder = join(project.folder, page)
  await saveAndCompile(folder, blocks)
  for (const block of blocks.filter(({ isProgram }) => isProgram)) {
    const { program, args, env } = commandOf(block)
    if (block.code.includes('Listening on')) {
      expect(await start(program, args, folder, env), block.code).toContain('Listening on')
    } else {
      const printed = await run(program, args, folder, env)
      expect(printed.split('\n'), block.code).toEqual(expect.arrayContaining(promisedLines(block.code)))
    }
  }
})
