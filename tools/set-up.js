// Installs and builds everything. Arguments name further Debian packages to install.
import { setUp } from './setup/checkout.js'
import { installPackages } from './setup/debian.js'
import { runTool } from './setup/programs.js'

await runTool(() => {
  const packages = process.argv.slice(2)
  if (packages.length > 0) installPackages(packages, 'the checks')
  setUp()
  return 0
})
