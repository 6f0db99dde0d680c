// The compiler leaves the outputs of a deleted source in dist, from where they would be packed.
import { existsSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { ROOT } from './setup/programs.js'

const OUTPUT_SUFFIX = /\.(js|d\.ts)$/

for (const name of readdirSync(join(ROOT, 'packages'))) {
  const folder = join(ROOT, 'packages', name)
  if (!existsSync(join(folder, 'dist'))) continue
  for (const output of readdirSync(join(folder, 'dist'), { recursive: true, encoding: 'utf8' })) {
    const source = join(folder, 'src', output.replace(OUTPUT_SUFFIX, '.ts'))
    if (OUTPUT_SUFFIX.test(output) && !existsSync(source)) rmSync(join(folder, 'dist', output))
  }
}
