// Compares the time to load the package with grpc-js's, in a project that has both installed.
// A checkout loads the compiler's many files, and so cannot show it.
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { runQuietly, runTool, ToolError } from './setup/programs.js'

const RUNS = 15
const PACKAGES = ['rdma-rpc', '@grpc/grpc-js']
const LOADERS = { import: ['mjs', 'await import'], require: ['cjs', 'require'] }

await runTool(() => {
  const [project] = process.argv.slice(2)
  if (project === undefined) throw new ToolError('Usage: node tools/import-time.js PROJECT')
  for (const [way, [extension, load]] of Object.entries(LOADERS)) {
    // A file, since --eval loads modules of Node's that a program would have to wait for.
    const program = join(project, `import-time.${extension}`)
    writeFileSync(
      program,
      `const t = performance.now(); ${load}(process.argv[2]); console.log('%s', performance.now() - t)`,
    )
    const runs = Array.from({ length: RUNS }, () =>
      PACKAGES.map((name) => runQuietly([process.execPath, program, name], { cwd: '.' })),
    )
    rmSync(program)
    const [ours = 0, theirs = 0] = PACKAGES.map((_, index) => median(runs.map((run) => Number(run[index]))))
    console.log(`${way}: ${ours.toFixed(1)} ms, grpc-js ${theirs.toFixed(1)} ms, ratio ${(ours / theirs).toFixed(2)}`)
  }
  return 0
})

/** @param {number[]} values */
function median(values) {
  return values.sort((first, second) => first - second)[values.length >> 1]
}
