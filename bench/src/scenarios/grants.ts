import { everyValue, withoutCodec } from '../contenders/catalogue.js'
import { perSecond } from '../statistics.js'
import { figures, MiB, type Scenario } from './scenario.js'

const COLUMNS = [
  { kind: 'write', column: 'bare write' },
  { kind: 'grantWriteRevoke', column: 'grant, write, revoke' },
] as const

export const grants: Scenario = {
  name: 'grants',
  title: 'A grant, a 1 MiB write by the peer and the revoke, beside a bare write',
  emulated: true,
  async run(stage) {
    const trials = (await stage.pairs(everyValue, 'data')).flatMap((pair) =>
      COLUMNS.map(
        ({ kind, column }) => ({ pair, column, work: { kind, bytes: MiB }, loop: { kind: 'closed' } }) as const,
      ),
    )
    // On a real processor the cycle takes about 200 ms to settle after a change of size.
    const totalMs = stage.setting.emulated ? 150 : 750
    return (await stage.compare(trials, totalMs)).flatMap((result) =>
      figures(withoutCodec(result.pair.subject), 'B/s', { [result.column]: perSecond(result) * MiB }),
    )
  },
}
