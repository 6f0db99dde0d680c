import { parseArgs } from 'node:util'
import { catalogue } from './contenders/catalogue.js'
import { scenarios } from './scenarios/index.js'
import { type KindName, kinds, SCALES, type Size } from './shapes/kinds.js'

const scenarioNames = scenarios.map(({ name }) => name)
const contenderIds = catalogue.map(({ id }) => id)
const kindNames = Object.keys(kinds) as KindName[]
const sizeNames = Object.keys(SCALES) as Size[]

export const help = `Usage: npm run bench -- [options]

  --only NAME,...     Run only these scenarios
  --with ID,...       Run only these contenders
  --kinds KIND,...    In the shapes scenarios, time only these kinds of payload
  --sizes SIZE,...    In the shapes scenarios, time only these of ${sizeNames.join(', ')}
  --release           Measure the last release in place of this checkout
  --runs N            Number of runs (default 3, and 5 on Soft-RoCE)
  --scale X           Multiply the length of every measurement (default 1)
  --json              Print the report as JSON, with the figures of every run
  --markdown          Print the tables as Markdown
  --record            Measure what the README and docs/performance.md show, and rewrite their figures and charts
  --serve ADDRESS     Host the servers for another machine, as in rdma://192.0.2.1:7471
  --connect ADDRESS   Run against the machine that serves on ADDRESS
  --help              Print this

Scenarios:
${scenarios.map(({ name, title }) => `  ${name.padEnd(20)}${title}`).join('\n')}

Contenders:
  ${contenderIds.join(', ')}

Kinds:
  ${kindNames.join(', ')}

Progress goes to standard error. The exit code is 1 if a scenario fails; a missed target is only reported.
`

export type Options = ReturnType<typeof parseOptions>

export function parseOptions(args: string[]) {
  const text = { type: 'string' } as const
  const flag = { type: 'boolean' } as const
  const { values } = parseArgs({
    args,
    options: {
      only: text,
      with: text,
      kinds: text,
      sizes: text,
      release: flag,
      runs: text,
      scale: text,
      json: flag,
      markdown: flag,
      record: flag,
      serve: text,
      connect: text,
      help: flag,
    },
  })
  if (values.json && values.markdown) throw new Error('Give --json or --markdown, not both.')
  if (values.serve !== undefined && Object.keys(values).length > 1) {
    throw new Error('--serve takes no other option: give those to the side that runs --connect.')
  }
  if (values.record && Object.keys(values).some((name) => !['record', 'runs', 'scale'].includes(name))) {
    throw new Error('--record chooses its own scenarios, and takes only --runs and --scale.')
  }
  return {
    ...values,
    only: names('--only', values.only, scenarioNames),
    with: names('--with', values.with, contenderIds),
    kinds: names('--kinds', values.kinds, kindNames) ?? kindNames,
    sizes: names('--sizes', values.sizes, sizeNames) ?? sizeNames,
    runs: number('--runs', values.runs, 'a whole number from 1', (runs) => Number.isInteger(runs) && runs >= 1),
    scale: number('--scale', values.scale, 'a number above 0, up to 1000', (scale) => scale > 0 && scale <= 1000) ?? 1,
  }
}

function names<Name extends string>(option: string, list: string | undefined, known: Name[]): Name[] | undefined {
  const given = list?.split(',').map((name) => name.trim() as Name)
  const unknown = given?.find((name) => !known.includes(name))
  if (unknown === undefined) return given
  throw new Error(`${option} does not know ${JSON.stringify(unknown)}. Choose from ${known.join(', ')}.`)
}

function number(option: string, given: string | undefined, wanted: string, isValid: (value: number) => boolean) {
  if (given === undefined) return undefined
  if (isValid(Number(given))) return Number(given)
  throw new Error(`${option} takes ${wanted}, not ${JSON.stringify(given)}.`)
}
